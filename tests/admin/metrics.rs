//! `/metrics` and `/healthz`.

use std::io::Write;
use std::process::{Command, Stdio};

use culex::QoS;
use culex::client::Message;

use crate::support::admin::{AdminBroker, dead_bridge};

/// After one message at each QoS from a client to itself.
fn metrics() -> String {
    let (bridge, _far_end) = dead_bridge(r#""up\"#);
    let broker = AdminBroker::new(&format!("persistence true\n{bridge}"));
    let client = broker.client("secret-id");
    client.subscribe("secret-topic").wait().ok().unwrap();
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        client.publish(Message::new("secret-topic", "x").qos(qos).retained()).wait().ok().unwrap();
    }
    broker.request("GET /metrics", &[], "").text()
}

#[test]
fn metrics_count_traffic_and_name_no_client_or_topic() {
    let text = metrics();
    for line in [
        r#"culex_packets_received_total{type="pubrel"} 1"#,
        r#"culex_packets_sent_total{type="pubcomp"} 1"#,
        r#"culex_publishes_received_total{qos="2"} 1"#,
        r#"culex_publishes_sent_total{qos="0"} 1"#,
        r#"culex_deliveries_dropped_total{reason="expired"} 0"#,
        r#"culex_store_state{state="ok"} 1"#,
        r#"culex_bridge_connected{bridge="\"up\\"} 0"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in\n{text}");
    }
    assert!(!text.contains("secret") && !text.contains("_count 0"), "{text}");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let mut tool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    tool.stdin.take().unwrap().write_all(metrics().as_bytes()).unwrap();
    assert!(tool.wait().unwrap().success());
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_pass_their_tests() {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus/alerts.test.yml");
    assert!(Command::new("promtool").args(["test", "rules", tests]).status().unwrap().success());
}

#[test]
fn each_alert_is_tested_and_uses_only_metrics_that_exist() {
    let rules = include_str!("../../packaging/prometheus/alerts.yml");
    let tests = include_str!("../../packaging/prometheus/alerts.test.yml");
    let metrics = metrics();
    for word in rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
        // The cluster's tests look for a node's own metrics.
        let is_for_any_broker = word.starts_with("culex_") && !word.starts_with("culex_cluster_");
        assert!(!is_for_any_broker || metrics.contains(&format!("# TYPE {word} ")), "{word}");
        assert!(
            !word.starts_with("Culex") || tests.contains(&format!("alertname: {word}\n")),
            "{word}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn health_follows_the_store() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    use crate::support::wait::eventually;

    let broker = AdminBroker::new("user root\npersistence true");
    let limit_files = |current| {
        let limit = Rlimit { current, maximum: None };
        prlimit(Some(Pid::from_child(&broker.culex.child)), Resource::Fsize, limit).unwrap();
    };
    let client = broker.client("writer");
    limit_files(Some(0));
    let receipt = client.publish(Message::new("a", "x").retained());
    eventually(|| broker.request("GET /healthz", &[], "").status == 503);
    let health = broker.ctl(&["health"]).output().unwrap();
    assert!(!health.status.success() && String::from_utf8_lossy(&health.stderr).contains("store"));
    assert_eq!(broker.get("/status")["warnings"][0]["kind"], "store");

    limit_files(None);
    receipt.wait().ok().unwrap();
    eventually(|| broker.ctl(&["health"]).output().unwrap().status.success());
}
