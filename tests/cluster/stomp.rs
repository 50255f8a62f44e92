//! STOMP clients, on their shard's owner and forwarded to it.

use std::net::SocketAddr;

use rustix::process::Signal;

use crate::lab::*;
use crate::support::admin::AdminBroker;
use crate::support::socket::dial;
use crate::support::stomp::{Messages, Stomp, frame};
use crate::support::*;

const LISTENERS: &str =
    "listener 0 127.0.0.1\nprotocol stomp\nlistener 0 127.0.0.1\nprotocol websockets";

fn stomp(node: &AdminBroker) -> SocketAddr {
    node.culex.addresses()[1]
}

#[test]
#[ignore = "needs nats-server"]
fn clients_of_every_shard_share_topics_and_a_queue_through_one_node() {
    let engine = Engine::sharded();
    let nodes = engine.trio(LISTENERS);
    let connect = |shard| {
        let client =
            Stomp::connect(stomp(&nodes[0]), &format!("client-id:{}", id_in(shard, "app")));
        let client = client.subscribed("id:t|destination:/topic/news");
        client.subscribed("id:q|destination:/queue/jobs|ack:client|prefetch-count:1")
    };
    let mut clients = Vec::from_iter((0..SHARDS).map(connect));
    let mut device = peer(&nodes[1], "device").subscribed("done", 1);
    device.publish(msg("news", "rain").qos(1));
    for (shard, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.texts(1), ["rain"]);
        let id = id_in(shard, "app");
        assert_eq!(nodes[2].get(&format!("/client?id={id}"))["version"], "STOMP");
    }
    device.publish_all((0..SHARDS).map(|number| msg("jobs", number).qos(1)));
    for client in &mut clients {
        let job = client.message();
        client.ask("SEND|destination:/topic/done", job.body);
    }
    let mut done = texts(&mut device, SHARDS);
    done.sort();
    assert_eq!(done, ["0", "1", "2", "3", "4", "5"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_forwarded_websocket_gets_whole_frames_and_a_durable_subscription_survives_a_failover() {
    let engine = Engine::new();
    let [mut owner, follower] = engine.pair(LISTENERS);
    let durable = "id:0|destination:/topic/t|ack:client|durable:true";
    let socket = Messages::open(dial(follower.culex.addresses()[2]), &["v12.stomp"]).0;
    let mut reader = Stomp::on(socket).greeted("client-id:log").subscribed(durable);

    // The frames that follow a CONNECT go through the tunnel with it.
    let bodies = [b"text".to_vec(), b"\xFF".to_vec(), vec![b'x'; 100 * KIB]];
    let sends = bodies.iter().flat_map(|body| frame("SEND|destination:/topic/t", body));
    let mut writer = Stomp::on(dial(stomp(&follower)));
    writer.write(&frame("CONNECT", "").into_iter().chain(sends).collect::<Vec<_>>());
    writer.expect("CONNECTED");
    writer.leave();
    assert!(bodies.iter().all(|body| reader.message().body == *body));

    fail_over(&mut owner, Signal::KILL, &follower);
    let mut reader = Stomp::connect(stomp(&follower), "client-id:log").subscribed(durable);
    assert!(bodies.iter().all(|body| reader.message().body == *body));
}
