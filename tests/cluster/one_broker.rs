//! The operator of a cluster with several shards sees one broker, from any node.

use std::io::{BufRead, Read, Write};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use socket2::Socket;

use crate::admin::add_user;
use crate::lab::*;
use crate::support::admin::{AdminBroker, HOSTILE, column, dead_bridge, encode, page, schema};
use crate::support::certificates::{Party, plain};
use crate::support::peer::Peer;
use crate::support::program::{Ran, feed};
use crate::support::socket::dial;
use crate::support::wait::{eventually, holds_in_time};
use crate::support::*;

const NOTHING: Value = Value::Null;
/// The shard that some tests take down.
const DOWN: usize = 3;

/// A client in each shard, in the order of the shards.
fn fleet(node: &AdminBroker, prefix: &str) -> Vec<Peer> {
    (0..SHARDS).map(|shard| peer(node, &*id_in(shard, prefix))).collect()
}

/// A bridge that never connects, as a cluster needs it, and the address that refuses it.
fn uplink() -> (String, Socket) {
    let (lines, far_end) = dead_bridge("uplink");
    (format!("{lines}\nremote_clientid edge"), far_end)
}

/// Three nodes that have users, and that let a client with no name use every topic.
fn trio_with_users(engine: &Engine) -> [AdminBroker; 3] {
    engine.site.write("acl", "topic readwrite #\n");
    engine.trio(&format!("users_file users.json\nacl_file {}", engine.site.path("acl").display()))
}

fn ctl(node: &AdminBroker, args: &[&str]) -> Ran {
    feed(node.ctl(args).env("CULEX_TOKEN", &node.token), "")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// One field of each item in every page of a listing. `path` has a query.
pub(crate) fn all_pages(node: &AdminBroker, path: &str, field: &str) -> Vec<String> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let page = node.get(&format!("{path}{after}"));
        assert_eq!(page["missing"], NOTHING);
        all.extend(column(&page, field).into_iter().map(String::from));
        after = match &page["next"] {
            Value::Null => return all,
            Value::String(id) => format!("&after={}", encode(id)),
            place => format!("&after={place}"),
        };
    }
}

pub(crate) fn missing(answer: &Value) -> Vec<usize> {
    items(&answer["missing"]).iter().map(|it| it["shard"].as_u64().unwrap() as usize).collect()
}

fn warnings(node: &AdminBroker) -> String {
    node.get("/status")["warnings"].to_string()
}

/// The lines of a trace that has started.
fn trace(node: &AdminBroker, query: &str) -> impl Iterator<Item = Value> + use<> {
    let lines = node.open("GET", &format!("/trace?{query}"), "").body.lines().map(Result::unwrap);
    let mut lines = lines.filter(|line| !line.is_empty()).map(|line| {
        let line = serde_json::from_str(&line).unwrap();
        schema::check("GET", "/trace", 200, &line);
        line
    });
    assert_eq!(lines.next().unwrap()["event"], "started");
    lines
}

/// What Prometheus would have as the sum of the series that begin with `start`.
fn sum(nodes: &[AdminBroker], start: &str) -> f64 {
    let of_node = |node: &AdminBroker| -> f64 {
        let text = node.request("GET /metrics", &[], "").text();
        let series = text.lines().filter_map(|line| line.strip_prefix(start)?.rsplit(' ').next());
        series.map(|value| value.parse::<f64>().unwrap()).sum()
    };
    nodes.iter().map(of_node).sum()
}

/// No node can take the shard over, so it stays down.
pub(crate) fn take_down(shard: usize, engine: &Engine, nodes: &[AdminBroker]) {
    engine.request(&format!("$JS.API.STREAM.DELETE.culex-{shard}-journal"), "");
    eventually(|| nodes.iter().all(|node| missing(&node.get("/status")) == [shard]));
}

#[test]
#[ignore = "needs nats-server"]
fn clients_are_listed_in_order_found_and_acted_on_through_any_node() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    // One shard has more than its part of a page.
    let crowd = (0..40).map(|number| id_in(2, &format!("crowd{number}")));
    let mut ids = Vec::from_iter((0..SHARDS).map(|shard| id_in(shard, HOSTILE)).chain(crowd));
    let mut peers = Vec::from_iter(ids.iter().map(|id| peer(&nodes[0], &**id)));
    let own = ids[..SHARDS].to_vec();
    ids.sort();
    for node in &nodes {
        for limit in [4, 36, 1000] {
            assert_eq!(all_pages(node, &format!("/clients?limit={limit}"), "id"), ids);
        }
        assert_eq!(all_pages(node, "/clients?search=IMG&limit=4", "id"), ids[..SHARDS]);
        for (shard, id) in own.iter().enumerate() {
            assert_eq!(node.get(&format!("/client?id={}", encode(id)))["shard"], shard);
        }
        assert_eq!(node.call("GET", "/client?id=nobody", NOTHING).0, 404);
        assert_eq!(ctl(node, &["clients", "--json"]).ok().lines().count(), ids.len());
    }
    for (id, peer) in own.iter().zip(&mut peers) {
        ctl(&nodes[1], &["kick", id]).ok();
        assert!(peer.farewell().contains("administrat"));
    }
    assert_eq!(all_pages(&nodes[2], "/clients?state=gone", "id"), ids[..SHARDS]);
}

#[test]
#[ignore = "needs nats-server"]
fn totals_metrics_and_sys_count_each_thing_once() {
    let engine = Engine::sharded();
    let nodes = engine.trio("sys_interval 1");
    let mut clients = fleet(&nodes[0], "device");
    clients.iter_mut().for_each(|it| assert_eq!(it.subscribe([filter("t/#", 1)]), [1]));
    let absent = id_in(4, "absent");
    peer(&nodes[1], hello(&absent).persistent()).subscribed("t/#", 1).leave();
    for (shard, client) in clients.iter_mut().enumerate() {
        client.publish(msg(&format!("t/{shard}"), "x").qos(1).retained());
    }
    for client in &mut clients {
        client.take(SHARDS);
    }

    let expected =
        json!([SHARDS, 1, SHARDS + 1, SHARDS, SHARDS, SHARDS, SHARDS * SHARDS, SHARDS + 1]);
    for node in &nodes {
        let figures = |it: Value| {
            let own =
                ["online", "offline", "subscriptions", "retained", "queued"].map(|name| &it[name]);
            let totals = ["received", "sent", "logins"].map(|name| &it["totals"][name]);
            json!([&own[..], &totals].concat())
        };
        eventually(|| figures(node.get("/status")) == expected);
        let status = node.get("/status");
        let load = |it: &Value| (it["online"].as_u64().unwrap(), it["offline"] == 1);
        let loads = Vec::from_iter(items(&status["shards"]).iter().map(load));
        assert_eq!(loads, Vec::from_iter((0..SHARDS).map(|shard| (1, shard == 4))));
        let longest = &status["backlogs"][0];
        assert_eq!((&longest["name"], &longest["shard"]), (&json!(absent), &json!(4)));
        assert!(ctl(node, &["status"]).ok().contains("6 online, 1 offline"));
    }
    for (series, value) in [
        ("sessions{", SHARDS + 1),
        ("connections_total{", SHARDS + 1),
        ("open_connections{", SHARDS),
        ("subscriptions{", SHARDS + 1),
        ("retained_messages{", SHARDS),
        ("publishes_received_total{", SHARDS),
        ("publishes_sent_total{", SHARDS * SHARDS),
        ("cluster_owner{", SHARDS),
        ("cluster_standby{", SHARDS),
    ] {
        // A tunnel counts as an open connection until its header has been read.
        let is_right = || sum(&nodes, &format!("culex_{series}")) == value as f64;
        assert!(holds_in_time(is_right), "{series}");
    }
    let epochs = nodes[0].get("/cluster")["shards"].take();
    let epochs: f64 = items(&epochs).iter().map(|it| it["epoch"].as_f64().unwrap()).sum();
    assert_eq!(sum(&nodes, "culex_cluster_epoch{"), epochs);

    for client in &mut clients {
        for (name, value) in [
            ("clients/connected", SHARDS),
            ("clients/total", SHARDS + 1),
            ("publish/messages/received", SHARDS),
        ] {
            let topic = format!("$SYS/broker/{name}");
            client.subscribe([filter(&topic, 0)]);
            while client.take(1)[0].text() != value.to_string() {}
        }
    }
    let dropped = ctl(&nodes[2], &["drop-session", &absent]).ok();
    assert!(
        dropped.starts_with(&format!("Dropped {absent}, with 6 queued messages (")),
        "{dropped}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_subscriber_to_sys_hears_of_the_clients_of_every_shard() {
    let engine = Engine::sharded();
    let nodes = engine.trio("sys_events true\nlog_dest topic\nlog_dest stderr");
    let mut events =
        peer(&nodes[0], &*id_in(1, "events")).subscribed("$SYS/broker/events/connected", 1);
    let mut log = peer(&nodes[0], &*id_in(2, "log")).subscribed("$SYS/broker/log/#", 0);
    assert!(events.take(1)[0].text().contains(&id_in(2, "log")));
    for shard in 0..SHARDS {
        let id = id_in(shard, "device");
        let _device = peer(&nodes[1], &*id);
        assert!(events.take(1)[0].text().contains(&id));
        while !log.take(1)[0].text().contains(&id) {}
    }
}

#[test]
#[ignore = "needs nats-server and promtool"]
fn promtool_accepts_each_nodes_metrics() {
    let engine = Engine::sharded();
    for node in engine.trio(&uplink().0) {
        let text = node.request("GET /metrics", &[], "").text();
        feed(Command::new("promtool").args(["check", "metrics"]), text).ok();
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_group_is_the_sum_of_its_parts() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let member = |shard| id_in(shard, "member");
    for shard in 0..SHARDS {
        let joined =
            peer(&nodes[0], hello(&member(shard)).persistent()).subscribed("$share/all/t", 1);
        joined.subscribed(&format!("$share/g{shard}/other"), 1).leave();
    }
    fleet(&nodes[1], "writer").iter_mut().for_each(|it| it.publish(msg("t", "x").qos(1)));
    for node in &nodes {
        let mut names = all_pages(node, "/groups?limit=2", "name");
        names.sort();
        assert_eq!(names, ["all", "g0", "g1", "g2", "g3", "g4", "g5"]);
        eventually(|| node.get("/groups?name=all")["items"][0]["queued"] == SHARDS);
        let group = node.get("/groups?name=all")["items"][0].take();
        assert_eq!(
            (&group["members"], items(&group["member_ids"]).len()),
            (&json!(SHARDS), SHARDS)
        );
        let filters = node.get(&format!("/client?id={}", member(1)))["filters"]["items"].take();
        let shared = items(&filters).iter().find(|it| it["filter"] == "$share/all/t");
        assert_eq!(shared.unwrap()["group"]["queued"], SHARDS);
    }
    assert_eq!(nodes[2].call("DELETE", "/group?name=all", NOTHING).1["dropped"], SHARDS);
    assert_eq!(nodes[0].get("/groups?name=all")["items"][0]["queued"], 0);
}

#[test]
#[ignore = "needs nats-server"]
fn messages_are_published_retained_and_seen_in_the_tree_through_any_node() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let mut clients = fleet(&nodes[0], "device");
    clients.iter_mut().for_each(|it| assert_eq!(it.subscribe([filter("down", 1)]), [1]));
    let _member = peer(&nodes[0], &*id_in(5, "member")).subscribed("$share/g/down", 1);
    for node in &nodes {
        let message = json!({ "topic": "down", "text": "hello", "qos": 1 });
        assert_eq!(node.call("POST", "/publish", message).1["subscribers"], SHARDS + 1);
        clients.iter_mut().for_each(|it| assert_eq!(it.take(1)[0].text(), "hello"));
    }

    eventually(|| nodes[1].get("/topics")["loading"] == false);
    for (shard, client) in clients.iter_mut().enumerate() {
        client.publish(msg(&format!("up/{shard}"), shard).qos(1).retained());
        client.publish(msg("live", shard));
    }
    let topics = Vec::from_iter((0..SHARDS).map(|shard| format!("up/{shard}")));
    for node in &nodes {
        eventually(|| column(&node.get("/topics?parent=up"), "topic") == topics);
        eventually(|| node.call("GET", "/topic?name=live", NOTHING).1["messages"] == SHARDS);
        let history = node.get("/topic?name=up/4");
        assert_eq!(history["messages"], 1);
        assert_eq!(history["values"][0]["publisher"], id_in(4, "device"));
        eventually(|| all_pages(node, "/retained?limit=4", "topic").len() == SHARDS);
    }
    assert_eq!(
        nodes[2].call("DELETE", "/retained?filter=up/%2B", NOTHING).1,
        json!({ "deleted": SHARDS })
    );
    eventually(|| nodes.iter().all(|node| node.get("/status")["retained"] == 0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_trace_follows_a_message_from_one_shard_to_another() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let (writer, reader) = (id_in(1, "writer"), id_in(5, "reader"));
    let _reader = peer(&nodes[0], &*reader).subscribed("t", 0);
    let mut publisher = peer(&nodes[0], &*writer);
    let step = |line: Value| json!([line["shard"], line["event"], line["client"]]);
    for node in &nodes {
        let (of_topic, mut of_client) =
            (trace(node, "filter=t"), trace(node, &format!("client={writer}")));
        publisher.publish(msg("t", "x").qos(1));
        let steps = Vec::from_iter(of_topic.take(3).map(step));
        for expected in [
            json!([1, "received", writer]),
            json!([1, "forwarded", writer]),
            json!([5, "sent", reader]),
        ] {
            assert!(steps.contains(&expected), "{expected} is not in {steps:?}");
        }
        let forwarded = of_client.find(|line| line["event"] == "forwarded").unwrap();
        assert_eq!(forwarded["detail"], "to shard 5");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn bridges_users_and_refused_logins_of_every_shard_are_shown() {
    let (engine, (bridge, _far_end)) = (Engine::sharded(), uplink());
    let nodes = engine.trio(&format!("users_file users.json\n{bridge}"));
    let password = add_user(&nodes[0], "plant");
    let log_in = |shard, password: &str| {
        let hello = hello(&id_in(shard, "device")).user("plant").password(password);
        Peer::on(dial(mqtt(&nodes[shard % 3]))).greet(hello)
    };
    let _devices = Vec::from_iter((0..SHARDS).map(|shard| log_in(shard, &password).unwrap()));
    // No shard sees enough of these for a warning of its own.
    assert!((0..SHARDS).all(|shard| log_in(shard, "wrong").is_err()));
    for node in &nodes {
        assert_eq!(column(&node.get("/bridges"), "name"), ["uplink"]);
        assert_eq!(items(&node.get("/user?name=plant")["connections"]).len(), SHARDS);
        assert_eq!(items(&node.get("/users")["items"][0]["connections"]).len(), SHARDS);
        assert!(warnings(node).contains("6 logins from 127.0.0.1 failed"), "{}", warnings(node));
        eventually(|| warnings(node).matches("Bridge uplink has no connection").count() == 1);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn one_nodes_certificate_handshakes_and_restart_are_shown_by_another() {
    let (engine, server) = (Engine::sharded(), Party::self_signed("server", plain));
    let site = engine.site("listener 0 127.0.0.1\ncertfile server.crt\nkeyfile server.key");
    site.write("server.crt", &server.pem());
    site.write("server.key", &server.key.serialize_pem());
    let (asked, other) = (engine.node(""), ready(AdminBroker::on(site)));
    await_balance(&[&asked, &other]);
    let address = other.get("/status")["node"].take();
    let mut stranger = dial(other.culex.addresses()[1]);
    stranger.write_all(b"this is not TLS").unwrap();
    _ = stranger.read_to_end(&mut Vec::new());
    let file = std::fs::read_to_string(other.site.path("FILE")).unwrap();
    other.site.write("FILE", &format!("pid_file pid\n{file}"));
    assert_eq!(other.call("POST", "/reload", NOTHING).0, 200);

    eventually(|| asked.get("/status")["totals"]["failed_handshakes"] == 1);
    assert_eq!(asked.get("/status")["certificates"][0]["node"], address);
    let restart = format!("Node {}: A change of pid_file", address.as_str().unwrap());
    assert!(warnings(&asked).contains(&restart), "{}", warnings(&asked));
}

#[test]
#[ignore = "needs nats-server"]
fn every_answer_names_a_shard_that_is_down() {
    let engine = Engine::sharded();
    let nodes = trio_with_users(&engine);
    add_user(&nodes[0], "plant");
    let mut clients = fleet(&nodes[0], "device");
    for client in &mut clients {
        assert_eq!(client.subscribe([filter("t", 1), filter("$share/g/work", 1)]), [1, 1]);
    }
    assert_eq!(clients[DOWN].subscribe([filter("large", 1)]), [1]);
    take_down(DOWN, &engine, &nodes);

    let (lost, kept) = (id_in(DOWN, "device"), id_in(0, "device"));
    let member = format!("/client?id={kept}");
    for node in &nodes {
        for path in [
            "/clients",
            "/clients?sort=queued",
            "/refused",
            "/group?name=g",
            &member,
            "/groups",
            "/bridges",
            "/retained",
            "/users",
            "/user?name=plant",
        ] {
            assert_eq!(missing(&node.get(path)), [DOWN], "{path}");
        }
        eventually(|| missing(&node.get("/topics")) == [DOWN]);
        assert_eq!(items(&node.get("/clients")["items"]).len(), SHARDS - 1);
        assert!(warnings(node).contains("shard 3 did not answer"));
        assert_eq!(node.metric("culex_cluster_unserved_shards"), Some(1.0));
        let (_, published) =
            node.call("POST", "/publish", json!({ "topic": "t", "text": "x", "qos": 1 }));
        assert_eq!(
            (&published["subscribers"], missing(&published)),
            (&json!(SHARDS - 1), vec![DOWN])
        );
        for (method, path) in [
            ("GET", format!("/client?id={lost}")),
            ("DELETE", format!("/client?id={lost}")),
            ("POST", format!("/client/disconnect?id={lost}")),
            ("DELETE", "/group?name=g".into()),
        ] {
            let (status, answer) = node.call(method, &path, NOTHING);
            assert!(status == 503 && answer.to_string().contains("shard 3"), "{path}: {answer}");
        }
        let gap = trace(node, "filter=t").find(|line| line["event"] == "lost").unwrap();
        assert!(gap["detail"].as_str().unwrap().contains("shard 3 are missing"), "{gap}");
        let Ran { code, out, err } = ctl(node, &["clients"]);
        assert!(
            code == Some(1) && out.contains(&kept) && err.contains("shard 3 is missing"),
            "{err}"
        );
    }
    // Blocks are in a backlog once the shard's window is full, as it is after two of these.
    for _ in 0..3 {
        let message = json!({ "topic": "large", "text": "x".repeat(1 << 20), "qos": 1 });
        assert_eq!(nodes[0].call("POST", "/publish", message).0, 200);
    }
    let backlogs = nodes[0].get("/status")["backlogs"].take();
    assert!(
        items(&backlogs).iter().any(|it| it["shard"] == 0 && it["to_shard"] == DOWN),
        "{backlogs}"
    );
    assert!(ctl(&nodes[0], &["status"]).out.contains("shard 3, from shard 0"));
}

#[test]
#[ignore = "needs nats-server"]
fn without_the_first_shard_messages_and_users_are_refused_and_the_rest_is_answered() {
    let engine = Engine::sharded();
    let nodes = trio_with_users(&engine);
    let id = id_in(1, "member");
    let _member = peer(&nodes[0], &*id).subscribed("$share/g/work", 1);
    take_down(0, &engine, &nodes);
    for node in &nodes {
        let (clients, groups) = (node.get("/clients"), node.get("/groups"));
        assert_eq!((column(&clients, "id"), missing(&clients)), (vec![&*id], vec![0]));
        assert_eq!((column(&groups, "name"), missing(&groups)), (vec!["g"], vec![0]));
        assert_eq!(missing(&node.get("/groups?name=other")), [0]);
        let message = json!({ "topic": "t", "text": "x" });
        let reads = ["/retained", "/topics", "/users"].map(|path| ("GET", path, NOTHING));
        for (method, path, body) in reads.into_iter().chain([("POST", "/publish", message)]) {
            let (status, answer) = node.call(method, path, body);
            assert!(status == 503 && answer.to_string().contains("shard 0"), "{path}: {answer}");
        }
    }
}

#[test]
#[ignore = "needs nats-server"]
fn through_a_failover_a_list_is_whole_or_says_what_it_lacks_and_a_trace_goes_on() {
    for signal in [Signal::KILL, Signal::STOP] {
        let engine = Engine::sharded();
        let [lost, asked, other] = engine.trio("");
        let ids = Vec::from_iter((0..SHARDS).map(|shard| id_in(shard, "device")));
        ids.iter().for_each(|id| peer(&asked, hello(id).persistent()).leave());
        let (moved, mut lines) = (shards_of(&lost), trace(&asked, "filter=t"));
        lost.culex.signal(signal);
        eventually(|| {
            let page = asked.get("/clients");
            for (shard, id) in ids.iter().enumerate() {
                assert_ne!(column(&page, "id").contains(&&**id), missing(&page).contains(&shard));
            }
            missing(&page).is_empty() && shards_of(&asked).len() + shards_of(&other).len() == SHARDS
        });
        let resumed = format!("shard {} is traced again", moved[0]);
        assert!(lines.any(|line| line["detail"].as_str().unwrap().contains(&resumed)));
        await_balance(&[&asked, &other]);
        let mut writer = peer(&asked, &*id_in(moved[0], "writer"));
        writer.publish(msg("t", "x").qos(1));
        assert_eq!(lines.find(|line| line["event"] == "received").unwrap()["shard"], moved[0]);
    }
}

#[test]
#[ignore = "needs nats-server, Chromium, Playwright and MQTT.js"]
fn the_page_shows_nodes_and_shards_and_says_which_are_missing() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let _clients = fleet(&nodes[0], HOSTILE);
    // A node makes an event of a shard's silence only if it has heard from that shard.
    eventually(|| missing(&nodes[1].get("/events")).is_empty());
    take_down(DOWN, &engine, &nodes);
    page::visit("cluster.js", &nodes[1]);
}
