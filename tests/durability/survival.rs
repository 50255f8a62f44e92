//! What is still there after a power cut.

use culex::codec::AckKind::*;
use culex::codec::Property::*;
use culex::codec::RetainHandling;

use crate::support::*;
use crate::*;

const DAY: i64 = 24 * 3600;

#[test]
fn retained_messages_and_their_deletion() {
    let (_, net) = fresh();
    let values = [("a", "old"), ("b", "gone"), ("a", "new"), ("b", "")];
    net.connect("writer")
        .publish_all(values.map(|(topic, text)| msg(topic, text).qos(1).retained()));
    net.restart(Stop::PowerCut);
    assert_eq!(retained(&net), ["new"]);
    net.compact();
    net.restart(Stop::PowerCut);
    assert_eq!(retained(&net), ["new"]);
}

#[test]
fn a_session_with_its_subscriptions_queue_and_messages_in_flight() {
    let (_, net) = fresh();
    let reader = net.connect(hello("reader").persistent().manual().with(ReceiveMaximum(1)));
    reader.subscribe([filter("a", 1).id(7)]);
    reader.subscribe([filter("b", 1)]);
    reader.unsubscribe(&["b"]);
    let first = msg("a", 1).qos(1).with(ContentType("text/plain"));
    net.connect("writer").publish_all([first, msg("a", 2).qos(1)]);
    let sent = reader.message();
    net.restart(Stop::PowerCut);

    net.connect("writer").publish_all([msg("b", 0).qos(1), msg("a", 3).qos(1)]);
    let reader = resume(&net, "reader");
    let messages = reader.messages();
    assert!(reader.session_present);
    assert_eq!(messages.iter().map(Message::text).collect::<Vec<_>>(), ["1", "2", "3"]);
    assert_eq!(messages[0], sent.repeated());
    assert_eq!(messages[2].properties(), [SubscriptionId(7)]);
}

#[test]
fn retained_messages_that_are_still_owed_though_it_has_subscribed_again() {
    let (_, net) = fresh();
    net.connect("writer").publish_all([msg("a", 0), msg("b", 1)].map(|it| it.qos(1).retained()));
    let reader = net
        .connect(hello("reader").persistent().manual().with(ReceiveMaximum(1)))
        .subscribed("#", 1);
    reader.subscribe([filter("#", 1).retain_handling(RetainHandling::IfNew)]);
    assert_eq!(reader.numbers().len(), 1);
    net.restart(Stop::PowerCut);
    let numbers = resume(&net, "reader").numbers();
    assert!(numbers.contains(&0) && numbers.contains(&1), "{numbers:?}");
}

#[test]
fn a_replay_that_is_owed_still_comes_before_newer_messages() {
    let (_, net) = fresh();
    let writer = net.connect("writer");
    let reader = net
        .connect(hello("reader").persistent().manual().with(ReceiveMaximum(1)))
        .subscribed("w", 1);
    writer.publish_all([msg("w", 0).qos(1), msg("t", 1).qos(1).retained()]);
    // These are given sequence numbers that the store never sees.
    writer.publish_all((0..10).map(|number| msg("other", number).with(MessageExpiry(9))));
    reader.subscribe([filter("t", 1)]);
    net.restart(Stop::PowerCut);
    net.connect("writer").publish(msg("t", 2).qos(1));
    assert_eq!(resume(&net, "reader").numbers(), [0, 1, 2]);
}

#[test]
fn a_group_goes_on_when_what_it_was_reading_back_expires() {
    let (_, net) = fresh();
    subscribe_and_leave(&net, "member", "$share/g/a");
    net.connect("writer").publish(msg("a", 0).qos(1).with(MessageExpiry(5)));
    net.restart(Stop::Orderly);
    net.set_storing(false);
    let member = net.attempt(hello("member").persistent());
    [Chore::Commit, Chore::Report].into_iter().for_each(|chore| net.run(chore));
    net.wait(10);
    net.set_storing(true);
    net.connect("writer").publish(msg("a", 1).qos(1));
    assert_eq!(member.numbers(), [1]);
}

#[test]
fn stored_qos_0_keeps_its_order() {
    let net = Net::on(&FakeDisk::new(0), |settings| settings.queue_qos0_messages = true);
    subscribe_and_leave(&net, "reader", "a");
    net.connect("writer").publish_all([msg("a", 0).qos(1), msg("a", 1).qos(1), msg("a", 2)]);
    let reader = net.connect(hello("reader").persistent().manual().with(ReceiveMaximum(1)));
    net.connect("writer").publish(msg("a", 3));
    let first = reader.message();
    reader.set_acknowledging(true);
    reader.ack(PubAck, first.id);
    assert_eq!(reader.numbers(), [1, 2, 3]);
}

#[test]
fn stored_qos_0_comes_at_most_once() {
    let net = Net::on(&FakeDisk::new(0), |settings| settings.queue_qos0_messages = true);
    subscribe_and_leave(&net, "reader", "a");
    net.connect("writer").publish(msg("a", 0));
    net.restart(Stop::Orderly);
    net.set_storing(false);
    let reader = net.attempt(hello("reader").persistent());
    [Chore::Commit, Chore::Report, Chore::Load].into_iter().for_each(|chore| net.run(chore));
    net.restart(Stop::Kill);
    net.set_storing(true);
    assert_eq!([reader.numbers(), resume(&net, "reader").numbers()].concat(), [0]);
}

#[test]
fn the_end_of_a_session() {
    let (_, net) = fresh();
    subscribe_and_leave(&net, "reader", "a");
    net.connect("reader");
    net.restart(Stop::PowerCut);
    assert!(!resume(&net, "reader").session_present);
}

#[test]
fn the_queue_of_a_shared_group() {
    let (_, net) = fresh();
    ["one", "two"].into_iter().for_each(|id| subscribe_and_leave(&net, id, "$share/g/a"));
    net.connect("writer").publish_all(bulk("a", 0..5));
    net.restart(Stop::PowerCut);
    assert_eq!(resume(&net, "two").numbers(), list(0..5));
    assert_eq!(resume(&net, "one").numbers(), [0; 0]);
}

#[test]
fn a_message_of_a_group_that_has_ended_never_goes_to_a_new_one() {
    let (_, net) = fresh();
    resume(&net, "other").disconnect();
    let member = net.connect(hello("member").persistent().manual()).subscribed("$share/old/a", 1);
    net.connect("writer").publish(msg("a", 1).qos(1));
    member.unsubscribe(&["$share/old/a"]);
    net.compact();
    net.restart(Stop::Orderly);
    subscribe_and_leave(&net, "other", "$share/new/b");
    net.restart(Stop::Orderly);
    net.connect("member");
    assert_eq!(resume(&net, "other").messages(), []);
}

#[test]
fn qos_2_from_a_client_is_routed_once() {
    let (_, net) = fresh();
    subscribe_and_leave(&net, "reader", "a");
    let (hello, message) = (hello("writer").persistent().manual(), msg("a", 1).qos(2).id(9));
    net.connect(&hello).publish(message.clone());
    net.restart(Stop::PowerCut);
    let writer = net.connect(&hello);
    writer.publish(message.repeated());
    writer.ack(PubRel, 9);
    assert_eq!(writer.inbox(), [Got::ack(PubRec, 9), Got::ack(PubComp, 9)]);
    net.restart(Stop::PowerCut);
    net.connect(&hello).publish(msg("a", 2).qos(2).id(9));
    assert_eq!(resume(&net, "reader").numbers(), [1, 2]);
}

#[test]
fn qos_2_to_a_client_resumes_at_the_step_that_it_had_reached() {
    let (_, net) = fresh();
    let hello = hello("reader").persistent().manual();
    let reader = net.connect(&hello).subscribed("a", 2);
    net.connect("writer").publish_all([1, 2].map(|number| msg("a", number).qos(2)));
    let [first, second] = reader.messages().try_into().unwrap();
    reader.ack(PubRec, first.id);
    net.restart(Stop::PowerCut);
    let expected = [Got::ack(PubRel, first.id), Got::Publish(second.repeated())];
    assert_eq!(net.connect(&hello).inbox(), expected);
}

#[test]
fn deadlines_count_the_downtime() {
    let (_, net) = fresh();
    net.connect(hello("brief").expiry(50)).disconnect();
    net.connect(hello("patient").expiry(500)).subscribed("a", 1).disconnect();
    let message = |seconds| msg("a", seconds).qos(1).with(MessageExpiry(seconds));
    net.connect("writer").publish_all([message(300), message(50).retained()]);
    net.stop(Stop::PowerCut);
    net.wait(100);
    net.start().unwrap();
    assert!(!resume(&net, "brief").session_present);
    assert_eq!(resume(&net, "patient").message().properties(), [MessageExpiry(200)]);
    assert_eq!(retained(&net), [""; 0]);
}

#[test]
fn wills_of_those_who_went_down_with_the_broker_are_published_once() {
    let (_, net) = fresh();
    subscribe_and_leave(&net, "reader", "wills");
    let with_will = |id| hello(id).will(msg("wills", id).qos(1));
    net.connect(with_will("sudden"));
    net.connect(with_will("polite")).disconnect();
    net.connect(hello("late").persistent().will(msg("wills", "late").qos(1).with(WillDelay(30))));
    net.restart(Stop::PowerCut);
    net.wait(2);
    net.restart(Stop::PowerCut);
    let reader = resume(&net, "reader");
    assert_eq!(reader.texts(), ["sudden"]);
    net.wait(30);
    assert_eq!(reader.texts(), ["late"]);
}

#[test]
fn a_clock_that_jumps_while_the_broker_is_down_wipes_nothing() {
    for days in [-20_000, -1, 3650] {
        let (_, net) = fresh();
        net.connect(hello("reader").expiry(60)).disconnect();
        net.wait(2);
        net.stop(Stop::PowerCut);
        net.jump_clock(days * DAY);
        net.start().unwrap();
        net.assert_logged("The clock has jumped");
        assert_eq!(net.usage().sessions, 1);
        net.wait(61);
        assert_eq!(net.usage().sessions, 0);
    }
}

#[test]
fn nor_does_one_that_is_set_while_it_runs() {
    for days in [-30, 30] {
        let (_, net) = fresh();
        net.connect(hello("reader").expiry(600)).disconnect();
        net.wait(2);
        net.jump_clock(days * DAY);
        net.wait(15);
        net.restart(Stop::PowerCut);
        assert!(resume(&net, "reader").session_present);
    }
}

#[test]
fn nor_does_one_that_is_set_just_before_a_clean_stop() {
    for wait in [0, 2, 15] {
        let (_, net) = fresh();
        net.connect(hello("reader").expiry(600)).disconnect();
        net.restart(Stop::Orderly);
        net.wait(wait);
        net.jump_clock(30 * DAY);
        net.restart(Stop::Orderly);
        assert!(resume(&net, "reader").session_present);
    }
}

#[test]
fn nor_does_one_that_is_behind_at_one_start_and_right_at_the_next() {
    let (_, net) = fresh();
    net.connect(hello("reader").expiry(600)).disconnect();
    for days in [-30, 30] {
        net.stop(Stop::Orderly);
        net.jump_clock(days * DAY);
        net.start().unwrap();
    }
    assert!(resume(&net, "reader").session_present);
}

#[test]
fn a_session_stays_its_users_through_a_restart_and_a_change_of_port() {
    let staff = rules().passwords(&password_file("salt", &[("ann", "a"), ("eve", "e")]));
    let net = Net::stopped_on(&FakeDisk::new(0), culex::Durability::Always, |_| {});
    let door = net.listen(staff.clone());
    net.start().unwrap();
    net.connect(door.hello("id").user("ann").password("a").persistent())
        .subscribed("a", 1)
        .disconnect();
    net.connect("writer").publish(msg("a", 0).qos(1));
    net.compact();
    net.stop(Stop::PowerCut);
    let door = net.listen(staff.port(8883));
    net.start().unwrap();
    assert!(net.attempt(door.hello("id").user("eve").password("e")).is_closed());
    assert_eq!(net.connect(door.hello("id").user("ann").password("a").persistent()).numbers(), [0]);
}

#[test]
fn what_an_absent_member_had_goes_to_another_once_even_across_restarts() {
    for restarts_first in [true, false] {
        let (_, net) = fresh();
        subscribe_and_leave(&net, "live", "$share/g/a");
        let dead = net.connect(hello("dead").persistent().manual()).subscribed("$share/g/a", 1);
        net.connect("boss").publish_all(bulk("a", 0..5));
        dead.hang_up();
        net.wait(2);
        if restarts_first {
            net.restart(Stop::PowerCut);
        }
        let live = resume(&net, "live");
        net.wait(5);
        assert_eq!(live.numbers(), list(0..5));
        net.restart(Stop::PowerCut);
        assert_eq!(
            (resume(&net, "dead").numbers(), resume(&net, "live").numbers()),
            (vec![], vec![])
        );
    }
}

#[test]
fn a_replay_that_a_restart_interrupts_has_the_value_that_was_retained_just_before_it() {
    let (_, net) = fresh();
    let writer = net.connect("writer");
    writer.publish_all(
        [msg("s/a", 0).qos(1), msg("s/b", 1).qos(1), msg("s/c", 2)].map(Message::retained),
    );
    writer.publish(msg("t", "first").qos(1).retained());
    let window = culex::codec::Property::ReceiveMaximum(1);
    let reader =
        net.connect(hello("reader").persistent().manual().with(window)).subscribed("s/#", 1);
    net.wait(2);
    assert_eq!(reader.numbers(), [0]);
    net.restart(Stop::PowerCut);
    assert!(resume(&net, "reader").numbers().contains(&2));
}

#[test]
fn a_session_keeps_its_owner_where_its_port_also_has_a_listener_without_passwords() {
    let (_, net) = fresh();
    let users = password_file("salt", &[("alice", "secret"), ("bob", "secret")]);
    let listen = || {
        net.listen(rules().port(8883));
        net.listen(rules().port(8883).passwords(&users))
    };
    let login = |door: Door, name| door.hello("device").user(name).password("secret");
    net.connect(login(listen(), "alice").persistent()).subscribed("a", 1).disconnect();
    net.connect("writer").publish_all(bulk("a", 0..3));
    net.stop(Stop::Orderly);
    let door = listen();
    net.start().unwrap();
    assert!(net.attempt(login(door, "bob")).is_closed());
    assert_eq!(net.connect(login(door, "alice").persistent()).numbers(), list(0..3));
}

#[test]
fn a_webhook_is_shown_a_will_only_once_a_crash_would_not_publish_that_again() {
    let (_, net) = fresh();
    let door = net.listen(own_rules());
    let webhook = net.connect(hello("$webhook/orders").persistent().at(door)).subscribed("t", 2);
    for qos in 0..3 {
        let doomed = net.connect(hello("doomed").will(msg("t", "gone").qos(qos)));
        net.set_storing(false);
        doomed.hang_up();
        assert_eq!(webhook.inbox(), []);
        net.set_storing(true);
        assert_eq!(webhook.texts(), ["gone"]);
    }
    net.abandon();
}
