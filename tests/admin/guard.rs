//! Who is kept out.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::admin::schema::DESCRIPTION;
use crate::support::admin::{AdminBroker, LISTENERS, announced};
use crate::support::program::Site;

#[test]
fn every_operation_needs_the_token_unless_its_description_says_otherwise() {
    let site = Site::new(&format!("{LISTENERS}password_file passwd\nusers_file users.json"));
    site.set_user("ann");
    let broker = AdminBroker::on(site);
    let near_miss = format!("Authorization: Bearer {}", &broker.token[1..]);
    // The last is ann's MQTT login.
    let wrong = [
        "Accept: */*",
        "Authorization: Bearer ",
        &near_miss,
        "Authorization: Basic YW5uOnNlY3JldA==",
    ];
    for (path, operations) in DESCRIPTION["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let method = method.to_uppercase();
            let status =
                |header| broker.request(&format!("{method} /api/v1{path}"), &[header], "").status;
            let expected = if operation["security"].is_array() { 400 } else { 401 };
            assert_eq!(wrong.map(status), [expected; 4], "{method} {path}");
            let let_in = match &**path {
                "/cluster" => &[404][..],
                "/state/{topic}" => &[204, 400, 404],
                _ => &[200, 400],
            };
            assert!(let_in.contains(&broker.open(&method, path, "").status), "{method} {path}");
        }
    }
    assert_eq!(broker.get("/openapi.json"), *DESCRIPTION);
    for open in ["GET /", "GET /healthz", "GET /readyz", "GET /metrics"] {
        let answer = broker.request(open, &[], "");
        assert!(
            answer.status == 200
                && answer.head.contains("content-security-policy: default-src 'none'")
        );
    }
}

#[test]
fn another_web_page_is_refused_even_with_the_token() {
    let broker = AdminBroker::new("admin_host Broker.example");
    let token = format!("Authorization: Bearer {}", broker.token);
    let status = |headers: &[&str]| {
        broker.request("GET /api/v1/status", &[&[&*token], headers].concat(), "").status
    };
    for host in ["Host: localhost:1", "Host: [::1]:1", "Host: 192.0.2.1", "Host: broker.example:80"]
    {
        assert_eq!(status(&[host]), 200, "{host}");
    }
    for host in
        ["Host: rebound.example", "Host: localhost.example", "Host: 127.0.0.1.example", "Host: "]
    {
        assert_eq!(status(&[host]), 403, "{host}");
    }
    assert_eq!(status(&["Host: localhost:1", "Origin: http://localhost:1"]), 200);
    for origin in ["Origin: http://localhost:2", "Origin: null", "Origin: http://other.example"] {
        assert_eq!(status(&["Host: localhost:1", origin]), 403, "{origin}");
    }
    assert_eq!(broker.request("GET /metrics", &["Host: culex.svc"], "").status, 200);
}

#[test]
fn a_code_is_traded_for_the_token_once() {
    let broker = AdminBroker::new("");
    let (_, code) = broker.call("POST", "/codes", Value::Null);
    let sign_in = || {
        broker.request(
            "POST /api/v1/sign-in",
            &["Content-Type: application/json"],
            &code.to_string(),
        )
    };
    assert!(sign_in().text().contains(&broker.token));
    assert_eq!(sign_in().status, 401);
    let long = format!("{code}{:1024}", "");
    let answer = broker.request("POST /api/v1/sign-in", &["Content-Type: application/json"], &long);
    assert_eq!(answer.status, 413);
}

#[test]
fn the_token_is_private_unlogged_and_can_be_withdrawn() {
    let mut broker = AdminBroker::new("admin_token_file token\nlog_type all");
    let file = broker.site.path("token");
    assert_eq!(announced(&broker.culex.log).1, file.canonicalize().unwrap().to_str().unwrap());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let trace = broker.open("GET", "/trace?filter=t", "");
    fs::remove_file(&file).unwrap();
    assert_eq!(broker.call("POST", "/reload", Value::Null).0, 200);
    assert_eq!(broker.open("GET", "/status", "").status, 401);
    broker
        .client("writer")
        .publish(culex::client::Message::new("t", "secret"))
        .wait()
        .ok()
        .unwrap();
    assert!(!trace.text().contains("secret"));

    let old =
        std::mem::replace(&mut broker.token, fs::read_to_string(&file).unwrap().trim().into());
    broker.get("/status");
    broker.culex.await_line("Config reloaded");
    assert!(!broker.culex.log.contains(&old) && !broker.culex.log.contains(&broker.token));
}

#[test]
fn idle_connections_do_not_lock_the_operator_out() {
    let broker = AdminBroker::new("");
    let _idle: Vec<_> = (0..300).map(|_| TcpStream::connect(broker.admin).unwrap()).collect();
    assert_eq!(broker.request("GET /healthz", &[], "").text(), "ok\n");
}
