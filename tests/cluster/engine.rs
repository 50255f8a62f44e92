//! NATS's logins and TLS, and servers and streams that must be refused.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use serde_json::json;

use crate::lab::*;
use crate::support::admin::AdminBroker;
use crate::support::certificates::{Party, ca, plain};
use crate::support::program::{PROGRAM, Site, feed};
use crate::support::socket::{ACCEPTED, connect};
use crate::support::wait::eventually;

#[test]
#[ignore = "needs nats-server"]
fn a_node_logs_in_to_nats_over_tls() {
    let root = Party::self_signed("root", ca);
    let write_files = |site: &Site, password| {
        site.write("root.crt", &root.pem());
        let party = root.issue("party", plain);
        site.write("own.crt", &party.pem());
        site.write("own.key", &party.key.serialize_pem());
        site.write("password", password);
    };
    let site = Site::new("");
    write_files(&site, "hunter2\r\n");
    let engine = Engine::bare(
        site,
        "rights = [\"culex.>\", \"_INBOX.>\", \"$JS.API.STREAM.>\"]\n\
         authorization { users: [{ user: culex, password: hunter2, \
         permissions: { publish: $rights, subscribe: $rights } }] }\n\
         tls { cert_file: own.crt, key_file: own.key, ca_file: root.crt, verify: true }",
    );
    let tls = ["--cafile", "root.crt", "--certfile", "own.crt", "--keyfile", "own.key"];
    engine.create(&tls).fails(1, "authorization violation");
    engine
        .create(&[&tls[..], &["--username", "culex", "--password-file", "password"]].concat())
        .ok();

    let lines = "cluster_engine_cafile root.crt\ncluster_engine_certfile own.crt\n\
                 cluster_engine_keyfile own.key\ncluster_engine_username culex\n\
                 cluster_engine_password_file password";
    let site = engine.site(lines);
    write_files(&site, "wrong-one");
    let log = site.start(&[]).exits_with(1);
    assert!(log.contains("authorization violation") && !log.contains("wrong-one"), "{log}");
    write_files(&site, "hunter2");
    assert_eq!(connect(mqtt(&ready(AdminBroker::on(site))), None).1, ACCEPTED);
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_with_a_limit_is_refused_at_the_start_and_later() {
    let engine = Engine::new();
    for (limit, value) in
        [("max_age", 3_600_000_000_000i64), ("max_bytes", 1 << 30), ("max_msgs", 1 << 20)]
    {
        engine.set(limit, value);
        let log = engine.site("").start(&[]).exits_with(1);
        assert!(log.contains(&format!("culex-0-journal has a {limit},")), "{log}");
        engine.set(limit, 0);
    }
    let node = engine.node("");
    engine.set("max_msgs", 1 << 20);
    eventually(|| warns(&node, "has a max_msgs") && !is_ready(&node));
    engine.set("max_msgs", -1);
    assert_eq!(connect(mqtt(&ready(node)), None).1, ACCEPTED);
}

#[test]
#[ignore = "needs nats-server"]
fn fewer_than_three_replicas_must_have_been_asked_for() {
    let engine = Engine::bare(Site::new(""), "");
    engine.run(&["cluster", "create", &engine.url()]).fails(1, "replicas");
    engine.create(&[]).ok();
    engine.set("metadata", json!({ "culex.shards": "1" }));
    assert!(engine.site("").start(&[]).exits_with(1).contains("has 1 of the 3 replicas"));
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_waits_for_its_streams_and_never_makes_them() {
    let engine = Engine::bare(Site::new(""), "");
    let node = AdminBroker::on(engine.site(""));
    eventually(|| warns(&node, "needs `culex cluster create`"));
    assert_eq!(engine.ask("STREAM.NAMES", &json!({}))["total"], 0);
    engine.create(&[]).ok();
    let node = ready(node);

    engine.ask("STREAM.DELETE.culex-0-journal", &json!({}));
    eventually(|| warns(&node, "NATS has no stream culex-0-journal") && !is_ready(&node));
    assert_eq!(engine.ask("STREAM.NAMES", &json!({}))["streams"], json!(["culex-0-bases"]));
}

#[test]
fn a_server_that_is_too_old_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let info = json!({ "server_name": "old", "version": "2.9.10", "max_payload": 1 << 20, "headers": true });
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            _ = write!(socket, "INFO {info}\r\n");
            let lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
            let mut pings = lines.filter(|line| line == "PING");
            thread::spawn(move || pings.try_for_each(|_| socket.write_all(b"PONG\r\n")));
        }
    });
    let ran = feed(Command::new(PROGRAM).args(["cluster", "create", &url]), "");
    ran.fails(1, "\"old\" has version 2.9.10, and a cluster needs 2.10.27 or later");
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_halts_at_an_entry_that_no_node_has_written() {
    let engine = Engine::new();
    let mut node = engine.node("");
    engine.request("culex.0.journal", "not an entry");
    node.culex.await_line("takes no further part");
    eventually(|| node.request("GET /healthz", &[], "").text().contains("checksum is wrong"));
    assert!(!is_ready(&node));
    assert_eq!(node.get("/cluster")["nodes"][0]["role"], "halted");
}
