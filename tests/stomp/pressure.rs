//! Clients that are faster or slower than the other side.

use std::thread;
use std::time::Duration;

use culex::Overflow;

use crate::support::stomp::frame;
use crate::support::wait::eventually;
use crate::support::*;
use crate::{Broker, numbers};

#[test]
fn a_held_publisher_is_slowed_and_loses_nothing_to_a_reader_that_starts_late() {
    let broker = Broker::with(|it| {
        (it.settings.queue_budget, it.settings.max_parked_bytes) = (MIB, MIB);
        (it.settings.input_budget, it.settings.output_budget) = (4 * MIB, 4 * MIB);
        it.settings.queue_overflow = Some(Overflow::Hold);
    });
    let mut reader = broker.stomp("").subscribed("id:0|destination:/topic/t");
    let mut writer = broker.stomp("heart-beat:1000,0");
    let writing = thread::spawn(move || {
        for number in 0..2000 {
            writer.send(&format!("SEND|destination:/topic/t|n:{number}"), [b'x'; 20 * KIB]);
        }
        writer.leave();
    });
    // The writer's heart-beats could not be heard in this time, and that is not its fault.
    thread::sleep(Duration::from_secs(3));
    assert!(!writing.is_finished());
    for number in numbers(0..2000) {
        assert_eq!(reader.message()["n"], number);
    }
    writing.join().unwrap();
}

#[test]
fn a_publisher_that_is_held_for_too_long_is_told() {
    let broker = Broker::with(|it| {
        (it.settings.max_queued_messages, it.settings.queue_overflow) =
            (Some(1), Some(Overflow::Hold));
        it.settings.hold_timeout = Duration::from_millis(100);
    });
    broker.stomp("client-id:away").subscribed("id:0|destination:/topic/t|durable:true").leave();
    let mut writer = broker.stomp("");
    writer.ask("SEND|destination:/topic/t", "fits");
    writer.send("SEND|destination:/topic/t|receipt:2", "does not");
    writer.send("DISCONNECT|receipt:3", "");
    assert_eq!(&writer.assert_error("hold_timeout")["receipt-id"], "2");
}

#[test]
fn large_unacknowledged_messages_close_the_window_and_receipts_still_come() {
    let broker = Broker::with(|it| it.settings.input_budget = 12 * MIB);
    let mut reader = broker.stomp("").subscribed("id:0|destination:/queue/t|ack:client");
    let mut device = broker.mqtt();
    (0..30).for_each(|_| device.publish(msg("t", "").sized(MIB).qos(1)));
    for _ in 0..30 {
        let message = reader.message();
        reader.ask("SEND|destination:/topic/result", "");
        reader.ack(&message);
    }
}

#[test]
fn one_message_for_many_subscriptions_is_not_encoded_all_at_once() {
    let broker = Broker::with(|it| it.settings.output_budget = 4 * MIB);
    let mut reader = broker.stomp("");
    let subscribe = |id| frame(&format!("SUBSCRIBE|id:{id}|destination:/topic/t"), "");
    reader.write(&(0..4096).flat_map(subscribe).collect::<Vec<_>>());
    reader.assert_quiet();
    broker.mqtt().publish(msg("t", "").sized(20 * KIB).qos(1));
    for id in numbers(0..4096) {
        assert_eq!(reader.message()["subscription"], id);
    }
    reader.write(&subscribe(4096));
    reader.assert_error("too many subscriptions (4096)");
}

#[test]
fn unfinished_frames_count_against_the_input_budget() {
    let broker = Broker::with(|it| it.settings.input_budget = MIB);
    let mut crowd = Vec::from_iter((0..12).map(|_| broker.stomp("")));
    for client in &mut crowd {
        client.write(&[&b"SEND\n\n"[..], &[b'x'; 100 * KIB]].concat());
    }
    broker.0.logged("input_budget (1048576 bytes) is used up");
    broker.stomp("").assert_quiet();
}

#[test]
fn a_rate_limit_slows_a_client_and_drops_nothing() {
    let broker = Broker::with(|it| it.settings.max_message_rate = Some(1000));
    let (mut reader, mut writer) =
        (broker.stomp("").subscribed("id:0|destination:/topic/t"), broker.stomp(""));
    let send = |number| frame("SEND|destination:/topic/t", number);
    writer.write(&numbers(0..2500).into_iter().flat_map(send).collect::<Vec<_>>());
    writer.leave();
    assert_eq!(reader.texts(2500), numbers(0..2500));
}

#[test]
fn a_client_that_reads_nothing_can_still_leave() {
    let broker = Broker::new();
    let mut reader = broker.stomp("client-id:deaf").subscribed("id:0|destination:/topic/t");
    let mut device = broker.mqtt();
    (0..300).for_each(|_| device.publish(msg("t", "").sized(100 * KIB).qos(1)));
    reader.send("SEND|destination:/topic/last|receipt:1", "");
    reader.send("DISCONNECT", "");
    let has_left = |line: &String| line.contains("deaf") && line.ends_with("disconnected.");
    eventually(|| broker.0.take_log().iter().any(has_left));
}

#[test]
fn qos_0_for_many_subscriptions_waits_in_the_broker_while_the_client_reads_slowly() {
    let broker = Broker::with(|it| it.settings.input_budget = 2 * MIB);
    let mut reader = broker.stomp("");
    let subscribe = |id| frame(&format!("SUBSCRIBE|id:{id}|destination:/topic/t"), "");
    reader.write(&(0..400).flat_map(subscribe).collect::<Vec<_>>());
    reader.assert_quiet();
    let mut device = broker.mqtt();
    (0..40).for_each(|_| device.send_publish(&msg("t", "").sized(200 * KIB)).unwrap());
    for id in numbers(0..400) {
        assert_eq!(reader.message()["subscription"], id);
        // A heart-beat has the connection's memory counted.
        reader.write(b"\n");
        thread::sleep(Duration::from_millis(3));
    }
}

#[test]
fn a_dead_link_takes_no_messages_while_its_last_frames_are_acted_on() {
    let broker = Broker::with(|it| it.settings.max_message_rate = Some(500));
    let jobs = "id:0|destination:/queue/jobs";
    let (mut dead, mut alive) =
        (broker.stomp("").subscribed(jobs), broker.stomp("").subscribed(jobs));
    let mut device = broker.mqtt().subscribed("t", 1);
    dead.write(&frame("SEND|destination:/topic/t|receipt:r", "").repeat(2500));
    device.take(700);
    drop(dead);
    // The receipts for these frames find the link dead.
    device.take(300);
    broker.publish("jobs", 0..20);
    let mut taken = alive.texts(20);
    taken.sort_by_key(|text| text.parse::<usize>().unwrap());
    assert_eq!(taken, numbers(0..20));
}
