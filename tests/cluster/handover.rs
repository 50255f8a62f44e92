//! What clients find after the owner has gone.

use std::io::Read;

use culex::codec::{AckKind, ReasonCode};
use rustix::process::Signal;

use crate::lab::*;
use crate::support::library::{self, bridge};
use crate::support::peer::Peer;
use crate::support::wait::eventually;
use crate::support::*;

#[test]
#[ignore = "needs nats-server"]
fn sessions_queues_retained_messages_and_wills_outlive_the_owner() {
    for signal in [Signal::KILL, Signal::TERM] {
        let engine = Engine::new();
        let [mut owner, follower] = engine.pair("");
        peer(&follower, hello("reader").persistent()).subscribed("#", 1).leave();
        let mut device = peer(&owner, hello("device").will(msg("will", "gone").qos(1)));
        // The second is larger than an entry.
        device.publish(msg("a", "kept").qos(1).retained());
        device.publish(msg("b", "large").qos(1).sized(1500 * KIB));

        fail_over(&mut owner, signal, &follower);
        let queued = peer(&follower, hello("reader").persistent()).take(3);
        assert_eq!(Vec::from_iter(queued.iter().map(|it| &*it.topic)), ["a", "b", "will"]);
        assert_eq!(queued[1].payload.len(), 1500 * KIB);
        assert_eq!(peer(&follower, "late").subscribed("a", 0).take(1)[0].text(), "kept");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_qos_2_publish_that_is_repeated_to_the_next_owner_is_delivered_once() {
    let engine = Engine::new();
    let [mut owner, follower] = engine.pair("");
    peer(&owner, hello("reader").persistent()).subscribed("#", 2).leave();
    let once = msg("t", "once").qos(2).id(7);
    let mut writer = Peer::connect(mqtt(&follower), hello("writer").persistent()).unwrap();
    writer.send_publish(&once).unwrap();
    assert_eq!(writer.next().unwrap(), Got::ack(AckKind::PubRec, 7));

    fail_over(&mut owner, Signal::KILL, &follower);
    let mut writer = Peer::resume(mqtt(&follower), "writer");
    writer.send_publish(&once.repeated()).unwrap();
    assert_eq!(writer.next().unwrap(), Got::ack(AckKind::PubRec, 7));
    peer(&follower, "other").publish(msg("t", "last").qos(2));
    let texts =
        peer(&follower, hello("reader").persistent()).take(2).into_iter().map(|it| it.text());
    assert_eq!(Vec::from_iter(texts), ["once", "last"]);
}

#[test]
#[ignore = "needs nats-server"]
fn an_owner_that_was_paused_acknowledges_nothing_and_then_follows() {
    let engine = Engine::new();
    let [owner, follower] = engine.pair("");
    let (mut direct, mut forwarded) = (peer(&owner, "direct"), peer(&follower, "forwarded"));
    owner.culex.signal(Signal::STOP);
    await_owner(&follower);
    assert!(forwarded.next().is_err(), "a deposed owner keeps no forwarded client");

    // Nobody is subscribed, so a single broker would have nothing to store for these.
    direct.send(&msg("t", "x").qos(1).id(1).encode(culex::Version::V5));
    direct.send(&subscription([filter("t", 0)], culex::Version::V5));
    owner.culex.signal(Signal::CONT);
    let mut answers = Vec::new();
    _ = direct.stream.read_to_end(&mut answers);
    assert_eq!(answers, b"");

    let owner = ready(owner);
    let mut reader = peer(&follower, "reader").subscribed("t", 1);
    peer(&owner, "writer").publish(msg("t", "again").qos(1));
    assert_eq!(reader.take(1)[0].text(), "again");
}

#[test]
#[ignore = "needs nats-server"]
fn qos_0_waits_for_no_append() {
    let engine = Engine::new();
    let owner = engine.node("");
    let (mut reader, mut writer) =
        (peer(&owner, "reader").subscribed("t", 0), peer(&owner, "writer"));
    engine.server.signal(Signal::STOP);
    writer.send_publish(&msg("t", "first").qos(1).id(1)).unwrap();
    writer.send_publish(&msg("t", "second")).unwrap();
    assert_eq!(reader.take(2)[1].text(), "second");
    writer.send(socket::PINGREQ);
    assert_eq!(writer.next().unwrap(), Got::PingResp);
    eventually(|| !is_ready(&owner));

    engine.server.signal(Signal::CONT);
    let answer = Got::Ack(AckKind::PubAck, 1, ReasonCode::Success);
    assert_eq!(writer.next().unwrap(), answer);
}

#[test]
#[ignore = "needs nats-server"]
fn a_bridge_runs_on_the_owner_alone_and_its_queue_moves_with_it() {
    let (engine, hub) = (Engine::new(), admin::AdminBroker::new(""));
    let mut far = peer(&hub, "far").subscribed("up/#", 2);
    let [mut owner, follower] = engine.pair(&bridge(mqtt(&hub), "topic up/# out 2"));
    library::await_state(mqtt(&hub), "1");
    peer(&follower, "writer").publish(msg("up/1", "before").qos(2));
    assert_eq!(far.take(1)[0].text(), "before");
    assert_eq!(hub.get("/client?id=edge")["state"], "online");
    assert_eq!(follower.metric(r#"culex_bridge_connected{bridge="b",shard="0"}"#), None);

    hub.culex.signal(Signal::STOP);
    peer(&follower, "writer").publish(msg("up/2", "queued").qos(2));
    fail_over(&mut owner, Signal::KILL, &follower);
    peer(&follower, "writer").publish(msg("up/3", "after").qos(2));
    hub.culex.signal(Signal::CONT);
    assert_eq!(Vec::from_iter(far.take(2).iter().map(Message::text)), ["queued", "after"]);
}
