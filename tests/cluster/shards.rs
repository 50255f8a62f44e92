//! Clients of a cluster with several shards, which cannot tell that there is more than one broker.

use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::*;
use crate::support::admin::AdminBroker;
use crate::support::certificates::{Party, ca, plain};
use crate::support::library::{self, bridge};
use crate::support::peer::Peer;
use crate::support::program::{PROGRAM, feed};
use crate::support::socket::{ACCEPTED, connect, dial};
use crate::support::wait::eventually;
use crate::support::*;

#[test]
#[ignore = "needs nats-server"]
fn every_shards_subscriber_gets_every_shards_messages_in_order() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let at = |shard: usize, prefix| peer(&nodes[shard % 3], &*id_in(shard, prefix));
    let mut readers = Vec::from_iter((0..SHARDS).map(|it| at(it, "reader").subscribed("t/#", 2)));
    for shard in 0..SHARDS {
        let message = |number| msg(&format!("t/{shard}"), number).qos(shard as u8 % 3);
        let mut writer = at(shard, "writer");
        (0..20).for_each(|number| writer.publish(message(number)));
        for reader in &mut readers {
            assert_eq!(texts(reader, 20), Vec::from_iter((0..20).map(|it| it.to_string())));
        }
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_client_id_has_one_session_whichever_node_it_comes_to() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let mut watcher = peer(&nodes[0], &*id_in(1, "watcher")).subscribed("will", 1);
    let device = || hello(&id_in(4, "device")).will(msg("will", "gone").qos(1));
    let mut old = peer(&nodes[0], device());
    for node in &nodes[1..] {
        let new = peer(node, device());
        assert!(old.farewell().contains("taken over"));
        assert_eq!(texts(&mut watcher, 1), ["gone"]);
        old = new;
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_will_does_not_wait_for_the_shard_that_a_subscribe_waits_for() {
    let engine = Engine::sharded();
    let node = engine.node("");
    let mut watcher = peer(&node, &*id_in(1, "watcher")).subscribed("will", 0);
    let mut device = peer(&node, hello(&id_in(1, "device")).will(msg("will", "gone")));
    // The first shard can append nothing from here on.
    engine.set("max_msg_size", 1);
    device.send(&subscription([filter("new", 1)], culex::codec::Version::V5));
    device.send(&[0xC0, 0]);
    drop(device);
    assert_eq!(texts(&mut watcher, 1), ["gone"]);
}

#[test]
#[ignore = "needs nats-server"]
fn what_was_acknowledged_outlives_any_node() {
    let engine = Engine::sharded();
    let [mut lost, kept, other] = engine.trio("");
    let reader = |shard| hello(&id_in(shard, "reader")).persistent();
    (0..SHARDS).for_each(|shard| peer(&kept, reader(shard)).subscribed("t/#", 2).leave());
    let member = hello(&id_in(shards_of(&lost)[0], "member")).persistent();
    peer(&kept, member).subscribed("$share/g/t/#", 1).leave();
    for shard in 0..SHARDS {
        let message = msg(&format!("t/{shard}"), shard).qos(2).retained();
        peer(&other, &*id_in(shard, "writer")).publish(message);
    }
    peer(&other, "eraser").publish(msg("gone", "x").qos(1).retained());
    peer(&other, "eraser").publish(msg("gone", "").qos(1).retained());
    lost.culex.signal(Signal::KILL);
    lost.culex.child.wait().unwrap();
    await_balance(&[&kept, &other]);

    let assert_has_all = |mut peer: Peer| {
        let mut texts = texts(&mut peer, SHARDS);
        texts.sort();
        assert_eq!(texts, Vec::from_iter((0..SHARDS).map(|it| it.to_string())));
        assert!(peer.ping(), "nothing else comes");
    };
    for shard in 0..SHARDS {
        assert_has_all(peer(&other, reader(shard)));
        assert_has_all(peer(&kept, &*id_in(shard, "late")).subscribed("#", 1));
    }
    assert_has_all(peer(&kept, &*id_in(shards_of(&kept)[0], "heir")).subscribed("$share/g/t/#", 1));
}

#[test]
#[ignore = "needs nats-server"]
fn nodes_join_and_leave_while_traffic_runs() {
    const COUNT: usize = 1500;
    let engine = Engine::sharded();
    let first = engine.node("");
    await_balance(&[&first]);
    let reader = |shard| hello(&id_in(shard, "reader")).persistent();
    (0..SHARDS).for_each(|shard| peer(&first, reader(shard)).subscribed("t", 2).leave());
    // Each line is held back until the one before is acknowledged, so the moves fall among them.
    let mut publish = std::process::Command::new(PROGRAM);
    let port = mqtt(&first).port().to_string();
    publish.args([
        "pub",
        "-h",
        "127.0.0.1",
        "-p",
        &port,
        "-t",
        "t",
        "-q",
        "2",
        "-l",
        "-c",
        "-M",
        "1",
    ]);
    publish.args(["-i", &id_in(SHARDS - 1, "writer")]);
    let lines = String::from_iter((0..COUNT).map(|number| format!("{number}\n")));
    let _second = thread::scope(|scope| {
        scope.spawn(|| assert_eq!(feed(&mut publish, lines).code, Some(0)));
        let [second, mut third] = [(); 2].map(|()| engine.node(""));
        await_balance(&[&first, &second, &third]);
        third.culex.signal(Signal::TERM);
        assert!(third.culex.child.wait().unwrap().success());
        await_balance(&[&first, &second]);
        second
    });
    for shard in 0..SHARDS {
        let got = texts(&mut peer(&first, reader(shard)), COUNT);
        assert!(got.into_iter().eq((0..COUNT).map(|number| number.to_string())), "shard {shard}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_drained_node_has_no_shard_until_that_is_cancelled() {
    let engine = Engine::sharded();
    let drained = engine.node("");
    let (address, url) = (address_of(&drained), engine.url());
    let drain =
        |flags: &[&str]| engine.run(&[&["cluster", "drain", &address, &url], flags].concat());
    drain(&[]).fails(1, "no other node");
    engine.run(&["cluster", "drain", "nowhere:1", &url]).fails(1, "no node nowhere:1");

    let other = engine.node("");
    await_balance(&[&drained, &other]);
    let reader = hello(&id_in(shards_of(&drained)[0], "reader")).persistent();
    peer(&other, reader.clone()).subscribed("t", 1).leave();
    peer(&other, "writer").publish(msg("t", "kept").qos(1));
    drain(&[]).ok();
    assert_eq!(shards_of(&other).len(), SHARDS);
    assert!(!is_ready(&drained), "a load balancer sends it no more clients");
    assert_eq!(texts(&mut peer(&drained, reader), 1), ["kept"]);

    drain(&["--cancel"]).ok();
    await_balance(&[&drained, &other]);
    assert!(is_ready(&drained));
}

#[test]
#[ignore = "needs nats-server"]
fn max_connections_counts_a_listeners_clients_in_every_shard() {
    let engine = Engine::sharded();
    let node = engine.node("listener 0 127.0.0.1\nmax_connections 3");
    await_balance(&[&node]);
    let address = node.culex.addresses()[1];
    let client = |shard| Peer::on(dial(address)).greet(&*id_in(shard, "device"));
    let mut clients = Vec::from_iter((0..3).map(|shard| client(shard).unwrap()));
    assert!(client(3).is_err());
    clients.remove(0).leave();
    eventually(|| client(3).is_ok());
}

#[test]
#[ignore = "needs nats-server"]
fn a_tls_client_keeps_its_name_and_is_put_out_when_its_ca_is() {
    let (engine, root) = (Engine::sharded(), Party::self_signed("root", ca));
    let (server, device) = (root.issue("server", plain), root.issue("pump-7", plain));
    let site = engine.site(
        "listener 0 127.0.0.1\ncertfile server.crt\nkeyfile server.key\ncafile clients.crt\n\
         require_certificate true\nuse_identity_as_username true\nuse_username_as_clientid true",
    );
    ["root.crt", "clients.crt"].iter().for_each(|name| site.write(name, &root.pem()));
    for (name, party) in [("server", &server), ("device", &device)] {
        site.write(&format!("{name}.crt"), &party.pem());
        site.write(&format!("{name}.key"), &party.key.serialize_pem());
    }
    let mut node = ready(AdminBroker::on(site));
    let url = format!("mqtts://localhost:{}/t", node.culex.addresses()[1].port());
    let mut subscribe = std::process::Command::new(PROGRAM);
    subscribe.current_dir(node.site.path("")).args(["sub", "-L", &url]);
    subscribe.args(["--cafile", "root.crt", "--cert", "device.crt", "--key", "device.key"]);
    let _subscriber = program::Culex::start(&mut subscribe);
    node.culex.await_line(" as pump-7 ");

    node.site.write("clients.crt", &Party::self_signed("other", ca).pem());
    node.culex.await_line("no longer passes");
}

#[test]
#[ignore = "needs nats-server"]
fn a_reload_reaches_every_shard() {
    let engine = Engine::sharded();
    let mut node = engine.node("");
    await_balance(&[&node]);
    let mut clients = Vec::from_iter((0..SHARDS).map(|it| peer(&node, &*id_in(it, "device"))));
    let file = std::fs::read_to_string(node.site.path("FILE")).unwrap();
    node.site
        .write("FILE", &file.replacen("allow_anonymous", "mount_point m/\nallow_anonymous", 1));
    node.culex.signal(Signal::HUP);
    node.culex.await_line("Config reloaded");
    assert!(clients.iter_mut().all(|client| client.farewell().contains("listener")));
    assert_eq!(connect(mqtt(&node), None).1, ACCEPTED);
}

#[test]
#[ignore = "needs nats-server"]
fn a_bridge_runs_once_and_carries_every_shards_messages() {
    let (engine, hub) = (Engine::sharded(), AdminBroker::new(""));
    let mut far = peer(&hub, "far").subscribed("up/#", 2);
    let nodes = engine.trio(&bridge(mqtt(&hub), "topic up/# out 2\ntopic down/# in 2"));
    library::await_state(mqtt(&hub), "1");
    for shard in 0..SHARDS {
        let mut near = peer(&nodes[0], &*id_in(shard, "near")).subscribed("down/#", 2);
        near.publish(msg("up/t", shard).qos(2));
        assert_eq!(texts(&mut far, 1), [shard.to_string()]);
        far.publish(msg("down/t", shard).qos(2));
        assert_eq!(texts(&mut near, 1), [shard.to_string()]);
    }
    assert!(far.ping(), "nothing has come twice");
}

#[test]
#[ignore = "needs nats-server"]
fn a_client_of_any_shard_changes_the_users_of_all() {
    const PASSWORD: &str = "0123456789abcdefghij";
    let engine = Engine::sharded();
    let nodes = [(); 3].map(|()| {
        let site = engine.site(
            "plugin mosquitto_dynamic_security.so\nplugin_opt_config_file users.json\n\
             plugin_opt_password_init_file first",
        );
        site.write("first", PASSWORD);
        AdminBroker::on(site)
    });
    await_balance(&nodes.each_ref());
    let log_in = |shard: usize, name| {
        let hello = hello(&id_in(shard, name)).user(name).password(PASSWORD);
        Peer::on(dial(mqtt(&nodes[shard % 3]))).greet(hello)
    };
    let run = |shard, command: Value| {
        let mut admin = log_in(shard, "admin").unwrap().subscribed("$CONTROL/#", 0);
        let commands = json!({ "commands": [command] });
        admin.publish(msg("$CONTROL/dynamic-security/v1", commands).qos(1));
        let mut answer: Value = serde_json::from_slice(&admin.take(1)[0].payload).unwrap();
        admin.leave();
        assert_eq!(answer["responses"][0].get("error"), None);
        answer["responses"][0]["data"].take()
    };
    for shard in 0..SHARDS {
        run(shard, json!({ "command": "createClient", "username": "pump", "password": PASSWORD }));
        let mut pumps = Vec::from_iter((0..SHARDS).map(|it| log_in(it, "pump").unwrap()));
        let found = run(shard, json!({ "command": "getClient", "username": "pump" }));
        assert_eq!(found["client"]["connections"].as_array().unwrap().len(), SHARDS);
        run(shard, json!({ "command": "deleteClient", "username": "pump" }));
        assert!((0..SHARDS).all(|it| log_in(it, "pump").is_err()));
        assert!(pumps.iter_mut().all(|pump| !pump.farewell().is_empty()));
    }
}
