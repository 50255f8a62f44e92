//! A node's lines, and what it does with no NATS server. These need no outside program.

use std::process::Command;

use culex::Config;

use crate::lab::{SECRET, is_ready};
use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::program::{PROGRAM, Site, feed};
use crate::support::socket::{connect, free_address, refusing_address};

const NODE: &str =
    "cluster_engine nats://a,nats://b\ncluster_listener a:1884\ncluster_secret_file secret\n";

#[track_caller]
fn fault(text: &str) -> String {
    text.parse::<Config>().unwrap_err().to_string()
}

#[test]
fn a_node_needs_all_three_lines() {
    NODE.parse::<Config>().unwrap();
    for line in NODE.lines() {
        let keyword = line.split(' ').next().unwrap();
        assert!(fault(&NODE.replace(line, "")).contains(&format!("needs a `{keyword}` line")));
    }
}

#[test]
fn a_list_of_servers_may_have_blanks_and_no_login() {
    let clean = NODE.parse::<Config>().unwrap();
    assert_eq!(NODE.replace(",", " ,\t").parse::<Config>().unwrap().persistence, clean.persistence);
    let message = fault(&NODE.replace("//a", "//me:hunter2@a"));
    assert!(message.contains("no login in them") && !message.contains("hunter2"), "{message}");
    assert!(fault(&NODE.replace("nats://a", "a:4222")).contains("`nats://`"));
}

#[test]
fn the_listener_must_be_one_that_other_nodes_can_name() {
    for address in ["1884", "a", "0.0.0.0:1884", "[::]:1884", "a:0", ":1884"] {
        assert!(fault(&NODE.replace("a:1884", address)).contains("`HOST:PORT`"), "{address}");
    }
    NODE.replace("a:1884", "[fd00::1]:1884").parse::<Config>().unwrap();
}

#[test]
fn lines_that_would_lose_state_are_refused() {
    assert!(fault(&format!("{NODE}persistence false")).contains("always keeps its state"));
    let bridge = format!("{NODE}connection up\naddress hub\ntopic # out 1\n");
    assert!(fault(&bridge).contains("needs `remote_clientid`"));
    format!("{bridge}remote_clientid plant").parse::<Config>().unwrap();

    let site = Site::new(NODE);
    site.write("secret", SECRET);
    assert!(site.start(&["--memory"]).exits_with(1).contains("cannot run in memory"));
}

#[test]
fn a_short_secret_is_refused() {
    let site = Site::new(NODE);
    site.write("secret", "hunter2\n");
    let log = site.start(&["--test-config"]).exits_with(13);
    assert!(log.contains("at least 32 random characters") && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_cluster_has_from_1_to_64_shards() {
    for count in ["0", "65", "six"] {
        let args = ["cluster", "create", "nats://127.0.0.1:1", "--shards", count];
        feed(Command::new(PROGRAM).args(args), "").fails(3, "from 1 to 64");
    }
}

#[test]
fn a_node_with_no_engine_runs_and_says_that_it_is_unavailable() {
    let ((engine, _keep), own) = (refusing_address(), free_address());
    let lines = format!(
        "cluster_engine nats://{engine}\ncluster_listener {own}\ncluster_secret_file secret"
    );
    let site = Site::new(&format!("{LISTENERS}{lines}"));
    site.write("secret", &format!("\u{feff}{SECRET}\r\n"));
    let node = AdminBroker::on(site);

    assert!(!is_ready(&node));
    assert_eq!(node.request("GET /healthz", &[], "").status, 200);
    assert_eq!(node.metric("culex_cluster_engine_up"), Some(0.0));
    let rules = include_str!("../../packaging/prometheus/alerts.yml").split_whitespace();
    let metrics = Vec::from_iter(rules.filter(|word| word.starts_with("culex_cluster_")));
    assert!(!metrics.is_empty() && metrics.iter().all(|name| node.metric(name).is_some()));
    assert!(node.get("/cluster")["warnings"].to_string().contains("NATS cannot be reached"));
    const SERVER_UNAVAILABLE: u8 = 3;
    assert_eq!(connect(node.culex.addresses()[0], None).1, SERVER_UNAVAILABLE);
    let message = serde_json::json!({ "topic": "t", "text": "x" });
    assert_eq!(node.call("POST", "/publish", message).0, 503);
}
