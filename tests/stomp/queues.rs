//! Subscribers that share a queue's messages.

use crate::support::program::Site;
use crate::{Broker, numbers};

const WORKER: &str = "id:0|destination:/queue/jobs|ack:client-individual|prefetch-count:1";

#[test]
fn subscribers_take_turns_with_an_mqtt_member_of_the_group() {
    let broker = Broker::new();
    let mut workers = [(); 2].map(|()| broker.stomp("").subscribed("id:0|destination:/queue/a.*"));
    let mut device = broker.mqtt().subscribed("$share/stomp/a/+", 1);
    broker.publish("a/b", 0..30);
    let mut all = Vec::from_iter(device.take(10).iter().map(|it| it.text()));
    assert!(workers.iter_mut().flat_map(|it| [(); 10].map(|()| it.message())).all(|it| {
        all.push(it.text());
        &it["destination"] == "/queue/a.b"
    }));
    all.sort_by_key(|text| text.parse::<usize>().unwrap());
    assert_eq!(all, numbers(0..30));
}

#[test]
fn a_busy_worker_hoards_nothing_and_still_gets_its_other_messages() {
    let broker = Broker::new();
    let mut busy =
        broker.stomp("").subscribed("id:r|destination:/topic/replies").subscribed(WORKER);
    broker.publish("jobs", 0..2000);
    broker.publish("replies", ["reply"]);
    assert_eq!(busy.texts(2), ["0", "reply"]);
    let mut other = broker.stomp("").subscribed("id:0|destination:/queue/jobs");
    assert_eq!(other.texts(1999), numbers(1..2000));
    busy.assert_quiet();
}

#[test]
fn a_message_goes_to_another_worker_if_its_own_dies_unsubscribes_or_nacks() {
    let broker = Broker::new();
    for way in ["dies", "unsubscribes", "nacks"] {
        let mut first = broker.stomp("").subscribed(WORKER);
        broker.publish("jobs", [way]);
        let (message, mut second) = (first.message(), broker.stomp("").subscribed(WORKER));
        match way {
            "dies" => first.stream.get_ref().shutdown(std::net::Shutdown::Both).unwrap(),
            "unsubscribes" => first.ask("UNSUBSCRIBE|id:0", ""),
            _ => first.ask(&format!("NACK|id:{}", &message["ack"]), ""),
        }
        let message = second.message();
        assert_eq!(message.text(), way);
        second.ack(&message);
        second.leave();
    }
}

#[test]
fn a_lone_worker_gets_back_what_it_has_nacked() {
    let broker = Broker::new();
    let mut worker = broker.stomp("").subscribed(WORKER);
    broker.publish("jobs", 0..2);
    let message = worker.message();
    worker.ask(&format!("NACK|id:{}", &message["ack"]), "");
    for text in ["0", "1"] {
        let message = worker.message();
        assert_eq!(message.text(), text);
        worker.ack(&message);
    }
}

#[test]
fn two_subscriptions_of_one_connection_share_a_queue() {
    let broker = Broker::new();
    let mut client =
        broker.stomp("").subscribed(WORKER).subscribed(&WORKER.replace("id:0", "id:1"));
    broker.publish("jobs", 0..3);
    assert_eq!([(); 2].map(|()| client.message()["subscription"].to_owned()), ["0", "1"]);
    client.assert_quiet();
}

#[test]
fn messages_wait_only_while_a_client_id_keeps_the_queue() {
    let broker = Broker::new();
    broker.stomp("").subscribed(WORKER).leave();
    broker.publish("jobs", ["for nobody"]);

    let mut keeper = broker.stomp("client-id:keeper").subscribed(WORKER);
    keeper.ask("UNSUBSCRIBE|id:0", "");
    broker.publish("jobs", 0..2);
    keeper.leave();
    broker.publish("jobs", 2..4);
    // Being connected, and not subscribed, the keeper takes none of them.
    let mut keeper = broker.stomp("client-id:keeper");
    keeper.assert_quiet();
    let mut worker = broker.stomp("").subscribed("id:0|destination:/queue/jobs");
    assert_eq!(worker.texts(4), numbers(0..4));
    worker.leave();

    keeper.ask("UNSUBSCRIBE|id:0|destination:/queue/jobs|durable:true", "");
    broker.publish("jobs", ["for nobody"]);
    keeper.subscribed(WORKER).assert_quiet();
}

#[test]
fn a_worker_that_is_back_at_once_gets_its_unacknowledged_messages_first() {
    let broker = Broker::new();
    let headers = "id:0|destination:/queue/jobs|ack:client|prefetch-count:3";
    let mut worker = broker.stomp("client-id:w").subscribed(headers);
    broker.publish("jobs", 0..5);
    assert_eq!(worker.texts(3), numbers(0..3));
    let mut worker = broker.stomp("client-id:w");
    worker.assert_quiet();
    assert_eq!(worker.subscribed("id:0|destination:/queue/jobs").texts(5), numbers(0..5));
}

#[test]
fn a_message_that_only_a_busy_worker_may_read_waits_for_it() {
    let site = Site::new("");
    site.write("acl", "pattern readwrite jobs/%c\npattern readwrite $nobody\n");
    let broker = Broker::with_listener(|it| it.acl_file = Some(site.path("acl")));
    let worker = WORKER.replace("jobs", "jobs.*");
    let [mut ann, mut bob] =
        ["client-id:ann", "client-id:bob"].map(|it| broker.stomp(it).subscribed(&worker));
    broker.publish("jobs/ann", 0..3);
    bob.assert_quiet();
    for text in numbers(0..3) {
        let message = ann.message();
        assert_eq!((message.text(), message.get("redelivered")), (text, None));
        ann.assert_quiet();
        ann.ack(&message);
    }
}
