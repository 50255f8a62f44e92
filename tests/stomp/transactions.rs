//! BEGIN, COMMIT and ABORT.

use crate::support::stomp::frame;
use crate::{Broker, numbers};

const WORKER: &str = "id:0|destination:/queue/jobs|ack:client|prefetch-count:1";

#[test]
fn only_what_is_committed_is_sent() {
    let broker = Broker::new();
    let (mut reader, mut writer) =
        (broker.stomp("").subscribed("id:0|destination:/topic/t"), broker.stomp(""));
    for name in ["aborted", "open", "kept"] {
        writer.ask(&format!("BEGIN|transaction:{name}"), "");
        writer.ask(&format!("SEND|destination:/topic/t|transaction:{name}"), name);
    }
    // These are more than the broker takes at once.
    let send = |number| frame("SEND|destination:/topic/t|transaction:kept", number);
    writer.write(&numbers(0..5000).into_iter().flat_map(send).collect::<Vec<_>>());
    writer.ask("ABORT|transaction:aborted", "");
    reader.assert_quiet();
    writer.ask("COMMIT|transaction:kept", "");
    writer.leave();
    assert_eq!(reader.texts(1), ["kept"]);
    assert_eq!(reader.texts(5000), numbers(0..5000));
    reader.assert_quiet();
}

#[test]
fn an_ack_or_a_nack_counts_from_its_commit() {
    let broker = Broker::new();
    let mut worker = broker.stomp("").subscribed(WORKER);
    broker.publish("jobs", 0..2);
    let mut message = worker.message();
    for (command, next) in [("NACK", "0"), ("ACK", "1")] {
        for end in ["ABORT", "COMMIT"] {
            worker.ask("BEGIN|transaction:t", "");
            worker.ask(&format!("{command}|id:{}|transaction:t", &message["ack"]), "");
            worker.assert_quiet();
            worker.ask(&format!("{end}|transaction:t"), "");
        }
        message = worker.message();
        assert_eq!(message.text(), next);
    }
}

#[test]
fn a_job_is_not_acknowledged_if_its_result_is_refused() {
    let broker = Broker::new();
    let mut worker = broker.stomp("").subscribed(WORKER);
    broker.publish("jobs", ["job"]);
    let (job, mut other) = (worker.message(), broker.stomp("").subscribed(WORKER));
    worker.send("BEGIN|transaction:t", "");
    worker.send(&format!("ACK|id:{}|transaction:t", &job["ack"]), "");
    worker.send("SEND|destination:/topic/$SYS.result|transaction:t", "");
    worker.send("COMMIT|transaction:t|receipt:1", "");
    worker.assert_error("may not write");
    assert_eq!(other.texts(1), ["job"]);
}

#[test]
fn transactions_are_bounded_and_must_be_open() {
    let broker = Broker::with(|it| it.settings.max_packet_size = 10_000);
    let begin = |name: usize| frame(&format!("BEGIN|transaction:{name}"), "");
    let send = frame("SEND|destination:/topic/t|transaction:0", [b'x'; 6000]);
    for (bytes, cause) in [
        (send.repeat(2), "larger than max_packet_size (10000 bytes)"),
        ((1..=100).flat_map(begin).collect(), "too many transactions are open (100)"),
        (begin(0), "open already"),
        (frame("COMMIT|transaction:1", ""), "no transaction of that name"),
    ] {
        let mut client = broker.stomp("");
        client.write(&[begin(0), bytes].concat());
        client.assert_error(cause);
    }
}

#[test]
fn an_unsubscribe_does_not_overtake_a_committed_ack() {
    let broker = Broker::new();
    for result in [Vec::new(), frame("SEND|destination:/topic/result|transaction:t", "")] {
        let mut worker = broker.stomp("").subscribed(WORKER);
        broker.publish("jobs", ["job"]);
        let (job, mut other) = (worker.message(), broker.stomp("").subscribed(WORKER));
        let frames = [
            frame("BEGIN|transaction:t", ""),
            result,
            frame(&format!("ACK|id:{}|transaction:t", &job["ack"]), ""),
            frame("COMMIT|transaction:t", ""),
            frame("UNSUBSCRIBE|id:0", ""),
        ];
        worker.write(&frames.concat());
        worker.leave();
        other.assert_quiet();
        other.leave();
    }
}

#[test]
fn a_cumulative_ack_does_not_overtake_a_committed_nack() {
    let broker = Broker::new();
    let mut worker = broker.stomp("").subscribed("id:0|destination:/queue/jobs|ack:client");
    broker.publish("jobs", ["failed", "done"]);
    let [failed, done] = [(); 2].map(|()| worker.message());
    let frames = [
        frame("BEGIN|transaction:t", ""),
        frame(&format!("NACK|id:{}|transaction:t", &failed["ack"]), ""),
        frame("COMMIT|transaction:t", ""),
        frame(&format!("ACK|id:{}", &done["ack"]), ""),
    ];
    worker.write(&frames.concat());
    assert_eq!(worker.texts(1), ["failed"]);
    worker.assert_quiet();
}
