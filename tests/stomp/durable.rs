//! Subscriptions that outlast a connection, and those that must not.

use culex::codec::AckKind;
use rustix::process::Signal;

use crate::support::admin::AdminBroker;
use crate::support::peer::Peer;
use crate::support::stomp::Stomp;
use crate::support::wait::eventually;
use crate::support::{Got, KIB, MIB, filter, hello, msg};
use crate::{Broker, numbers};

const FORMS: [&str; 4] = [
    "activemq.subscriptionName:log",
    "durable-subscription-name:log",
    "durable:true|auto-delete:false",
    "durable:true|auto-delete:false|x-queue-name:log",
];
const LOG: &str = "id:0|destination:/topic/t|ack:client-individual|durable:true";

#[test]
fn each_brokers_form_keeps_messages_until_the_subscription_is_ended() {
    let broker = Broker::new();
    for form in FORMS {
        let subscribe = format!("id:0|destination:/topic/t|{form}");
        let mut client = broker.stomp("client-id:c").subscribed(&subscribe);
        client.ask("UNSUBSCRIBE|id:0", "");
        broker.publish("t", 0..2);
        client.leave();
        broker.publish("t", 2..3000);
        let mut client = broker.stomp("client-id:c");
        client.assert_quiet();
        let mut client = client.subscribed(&subscribe);
        assert_eq!(client.texts(3000), numbers(0..3000));
        client.leave();

        broker.publish("t", ["too late"]);
        let mut client = broker.stomp("client-id:c");
        client.ask(&format!("UNSUBSCRIBE|id:0|{form}"), "");
        client.leave();
        broker.stomp("client-id:c").subscribed(&subscribe).assert_quiet();
        broker.stomp("client-id:c").ask(&format!("UNSUBSCRIBE|id:0|{form}"), "");

        let mut nameless = broker.stomp("");
        nameless.send(&format!("SUBSCRIBE|{subscribe}"), "");
        nameless.assert_error("needs a client-id");
    }
}

#[test]
fn one_subscription_goes_on_while_the_messages_of_another_wait() {
    let broker = Broker::new();
    let other = "id:1|destination:/topic/u|durable:true";
    broker.stomp("client-id:c").subscribed(LOG).subscribed(other).leave();
    broker.publish("t", 0..20);
    broker.publish("u", ["u"]);
    let mut client = broker.stomp("client-id:c").subscribed(other);
    assert_eq!(client.texts(1), ["u"]);
    assert_eq!(client.subscribed(LOG).texts(20), numbers(0..20));
}

#[test]
fn a_name_that_is_given_another_destination_starts_afresh() {
    let broker = Broker::new();
    broker.stomp("client-id:c").subscribed(LOG).leave();
    broker.publish("t", 0..5);
    let mut client = broker.stomp("client-id:c").subscribed(&LOG.replace("topic/t", "topic/u"));
    broker.publish("t", ["old"]);
    broker.publish("u", ["new"]);
    assert_eq!(client.texts(1), ["new"]);
    client.send("SUBSCRIBE|id:1|destination:/topic/u|durable:true", "");
    client.assert_error("another durable subscription to that destination");
}

#[test]
fn one_that_is_ended_and_made_again_starts_afresh() {
    let broker = Broker::new();
    let other = "id:1|destination:/topic/u|durable:true";
    for reconnects in [false, true] {
        let client_id = format!("client-id:{reconnects}");
        broker.stomp(&client_id).subscribed(LOG).subscribed(other).leave();
        broker.publish("t", 0..3000);
        let mut client = broker.stomp(&client_id);
        client.ask("UNSUBSCRIBE|id:0|durable:true", "");
        if reconnects {
            client.leave();
            client = broker.stomp(&client_id);
        }
        let mut client = client.subscribed(LOG);
        broker.publish("t", ["new"]);
        assert_eq!(client.texts(1), ["new"]);
    }
}

#[test]
fn a_name_is_kept_whole_through_restarts() {
    let mut broker = stored();
    // The first two have the same CRC-32.
    let names = ["plumless", "buckeroo", "", "7\\cé", &"n".repeat(1024)];
    let subscribe =
        |n: usize| format!("id:{n}|destination:/topic/{n}|durable-subscription-name:{}", names[n]);
    let reader = connect(&broker, "client-id:c");
    (0..names.len()).fold(reader, |it, n| it.subscribed(&subscribe(n))).leave();
    let mut writer = connect(&broker, "");
    (0..names.len())
        .for_each(|n| writer.ask(&format!("SEND|destination:/topic/{n}"), n.to_string()));
    for signal in [Signal::KILL, Signal::TERM] {
        broker.culex.signal(signal);
        broker.start_again();
    }
    let mut reader = connect(&broker, "client-id:c");
    for n in 0..names.len() {
        reader = reader.subscribed(&subscribe(n));
        assert_eq!(reader.texts(1), [n.to_string()]);
    }
}

#[test]
fn a_name_that_cannot_be_kept_is_an_error() {
    let broker = Broker::new();
    for (name, cause) in [(&*"n".repeat(1025), "1024"), ("a\u{7}", "control character")] {
        let mut client = broker.stomp("client-id:c");
        client.send(
            &format!("SUBSCRIBE|id:0|destination:/topic/t|durable:true|x-queue-name:{name}"),
            "",
        );
        client.assert_error(cause);
    }
}

#[test]
fn an_mqtt_client_cannot_make_a_durable_subscription() {
    let broker = Broker::new();
    let mut before = Peer::on(broker.0.dial()).greet(hello("c").persistent()).unwrap();
    assert_eq!(before.subscribe([filter("t", 1).id(1 << 27 | 1)]), [1]);
    before.leave();
    broker.publish("t", 0..3000);
    let mut client = broker.stomp("client-id:c").subscribed(LOG);
    broker.publish("t", ["new"]);
    assert_eq!(client.texts(1), ["new"]);
}

fn stored() -> AdminBroker {
    AdminBroker::new("listener 0 127.0.0.1\nprotocol stomp\npersistence true")
}

fn connect(broker: &AdminBroker, headers: &str) -> Stomp {
    Stomp::connect(broker.culex.addresses()[1], headers)
}

#[test]
fn what_has_a_receipt_and_no_ack_survives_a_kill() {
    let mut broker = stored();
    let jobs = "id:1|destination:/queue/jobs|ack:client";
    let mut reader = connect(&broker, "client-id:c").subscribed(LOG).subscribed(jobs);
    reader.ask("SUBSCRIBE|id:2|destination:/topic/passing", "");
    let mut writer = connect(&broker, "");
    (0..3).for_each(|number| writer.ask("SEND|destination:/topic/t", number.to_string()));
    writer.ask("SEND|destination:/queue/jobs", "job");
    let [_, second, _, _] = [(); 4].map(|()| reader.message());
    reader.ack(&second);
    // This moves the job back into the queue's own records.
    reader.ask("UNSUBSCRIBE|id:1", "");
    writer.ask("SEND|destination:/topic/t", "3");
    broker.culex.signal(Signal::KILL);
    broker.start_again();

    let mut reader = connect(&broker, "client-id:c");
    assert_eq!(broker.get("/client?id=c")["subscriptions"], 2);
    reader.ask(&format!("SUBSCRIBE|{LOG}"), "");
    let messages = [(); 3].map(|()| reader.message());
    assert_eq!(messages.each_ref().map(|it| it.text()), ["0", "2", "3"]);
    assert_eq!(&messages[0]["redelivered"], "true");
    let mut reader = reader.subscribed(jobs);
    assert_eq!(reader.texts(1), ["job"]);
    reader.assert_quiet();
}

#[test]
fn a_client_id_alone_leaves_nothing_behind() {
    let broker = stored();
    let passing = "id:1|destination:/topic/passing";
    drop(connect(&broker, "client-id:mixed").subscribed(LOG).subscribed(passing));
    drop(connect(&broker, "client-id:lost").subscribed(passing));
    connect(&broker, "client-id:polite").subscribed(passing).leave();
    eventually(|| broker.get("/client?id=mixed")["subscriptions"] == 1);
    let sessions = |state| broker.metric(&format!(r#"culex_sessions{{state="{state}"}}"#));
    eventually(|| ["online", "offline"].map(sessions) == [Some(0.0), Some(1.0)]);
}

#[test]
fn a_crash_leaves_only_durable_subscriptions_behind() {
    let mut broker = stored();
    let passing = "id:1|destination:/topic/passing";
    let _mixed = connect(&broker, "client-id:mixed").subscribed(LOG).subscribed(passing);
    let _lost = connect(&broker, "client-id:lost").subscribed(passing);
    let _idle = connect(&broker, "client-id:idle");
    connect(&broker, "client-id:taken").subscribed(LOG).leave();
    broker.subscribe_and_leave("taken", "own");
    broker.start_again();
    assert_eq!(broker.get("/client?id=mixed")["subscriptions"], 1);
    assert_eq!(broker.get("/client?id=taken")["subscriptions"], 2);
    eventually(|| broker.get("/status")["offline"] == 2);
}

#[test]
fn a_backlog_under_a_mount_point_outlasts_a_change_of_port() {
    let mut broker = AdminBroker::new(
        "listener 0 127.0.0.1\nprotocol stomp\nmount_point site/\npersistence true",
    );
    connect(&broker, "client-id:c").subscribed(LOG).leave();
    connect(&broker, "").ask("SEND|destination:/topic/t", "kept");
    broker.start_again();
    assert_eq!(connect(&broker, "client-id:c").subscribed(LOG).texts(1), ["kept"]);
}

#[test]
fn a_topic_to_which_an_mqtt_client_gave_a_queues_identifier_gathers_no_messages() {
    let broker = Broker::with(|it| it.settings.input_budget = MIB);
    let mut before = Peer::on(broker.0.dial()).greet(hello("c").persistent()).unwrap();
    assert_eq!(before.subscribe([filter("t", 1).id(3 << 26)]), [1]);
    before.leave();
    let (mut client, mut device) = (broker.stomp("client-id:c"), broker.mqtt());
    for _ in 0..20 {
        device.send_publish(&msg("t", "").sized(100 * KIB)).unwrap();
        assert!(device.ping());
        client.assert_quiet();
    }
}

#[test]
fn what_an_mqtt_client_has_left_at_qos_2_does_not_stop_its_successor() {
    let broker = Broker::new();
    let mut before = Peer::connect(broker.0.addresses[0], hello("c").persistent()).unwrap();
    before.assert_granted("old", 2);
    broker.mqtt().publish_all([msg("old", "released").qos(2), msg("old", "unanswered").qos(2)]);
    let [released, _] = before.messages();
    before.ack(AckKind::PubRec, released.id).unwrap();
    assert!(matches!(before.next().unwrap(), Got::Ack(AckKind::PubRel, ..)));

    let mut client = broker.stomp("client-id:c").subscribed(&format!("{LOG}|prefetch-count:1"));
    broker.publish("t", ["new"]);
    assert_eq!(client.texts(1), ["new"]);
}
