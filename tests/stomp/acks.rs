//! The ack modes, the prefetch and NACK.

use std::time::{Duration, Instant};

use crate::support::*;
use crate::{Broker, numbers};

#[test]
fn an_ack_in_client_mode_is_for_all_earlier_messages_too() {
    let broker = Broker::new();
    let mut client =
        broker.stomp("").subscribed("id:0|destination:/topic/t|ack:client|prefetch-count:3");
    broker.publish("t", 0..9);
    let [first, second, _] = [(); 3].map(|()| client.message());
    client.assert_quiet();
    client.ack(&second);
    assert_eq!(client.texts(2), ["3", "4"]);
    client.ack(&first);
    client.assert_quiet();
}

#[test]
fn an_individual_ack_frees_one_place() {
    let broker = Broker::new();
    let headers = "id:0|destination:/topic/t|ack:client-individual|activemq.prefetchSize:3";
    let mut client = broker.stomp("").subscribed(headers);
    broker.publish("t", 0..9);
    let [_, _, third] = [(); 3].map(|()| client.message());
    client.ack(&third);
    assert_eq!(client.texts(1), ["3"]);
    client.assert_quiet();
}

#[test]
fn a_full_subscription_holds_up_neither_another_nor_qos_0() {
    let broker = Broker::new();
    let client =
        broker.stomp("").subscribed("id:slow|destination:/topic/a|ack:client|prefetch-count:1");
    let mut client = client.subscribed("id:auto|destination:/topic/b");
    broker.publish("a", 0..50);
    broker.publish("b", 50..3000);
    let first = client.message();
    assert_eq!(client.texts(2950), numbers(50..3000));
    broker.mqtt().send_publish(&msg("a", "lossy")).unwrap();
    assert_eq!(client.texts(1), ["lossy"]);
    client.ack(&first);
    assert_eq!(client.texts(1), ["1"]);
}

#[test]
fn a_nacked_message_comes_again_after_a_pause_unless_it_is_discarded() {
    let broker = Broker::new();
    let mut client =
        broker.stomp("").subscribed("id:0|destination:/topic/t|ack:client|prefetch-count:2");
    broker.publish("t", 0..3);
    let [_, second] = [(); 2].map(|()| client.message());
    let start = Instant::now();
    client.ask(&format!("NACK|id:{}", &second["ack"]), "");
    let again = [(); 2].map(|()| client.message());
    assert!(start.elapsed() >= Duration::from_millis(900));
    assert_eq!(again.each_ref().map(|it| it.text() + &it["redelivered"]), ["0true", "1true"]);
    client.ask(&format!("NACK|id:{}|requeue:false", &again[1]["ack"]), "");
    let last = client.message();
    assert_eq!((&*last.text(), last.get("redelivered")), ("2", None));
}
