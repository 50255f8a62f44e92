//! Tokens with less power.

use std::fs;
use std::io::{BufRead, Read};

use culex::client::Message;
use serde_json::{Value, json};

use crate::ctl::{complaint, said};
use crate::support::admin::schema::DESCRIPTION;
use crate::support::admin::{AdminBroker, column, encode};
use crate::support::wait::eventually;

/// Makes a token, which the broker's requests then carry. Returns the one that they had.
pub(crate) fn switch_to(broker: &mut AdminBroker, flags: &[&str]) -> String {
    let token = said(broker.ctl(&[&["tokens", "add"], flags].concat()));
    std::mem::replace(&mut broker.token, token.trim_end().into())
}

/// The operations that ask for a token and do not turn this one down.
fn open_operations(broker: &AdminBroker) -> Vec<String> {
    let mut open = Vec::new();
    for (path, operations) in DESCRIPTION["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, target) = (method.to_uppercase(), path.replace("{topic}", "a"));
            if !operation["security"].is_array() && broker.open(&method, &target, "").status != 403
            {
                open.push(format!("{method} {path}"));
            }
        }
    }
    open.sort();
    open
}

#[test]
fn each_kind_of_token_opens_these_operations_and_no_others() {
    let mut broker = AdminBroker::new("users_file users.json");
    let reads = [
        "/openapi.json",
        "/retained",
        "/retained/count",
        "/token",
        "/topic",
        "/topics",
        "/trace",
        "/follow",
        "/state",
        "/state/{topic}",
    ];
    let writes =
        ["POST /publish", "DELETE /retained", "PUT /state/{topic}", "DELETE /state/{topic}"];
    let sees = [
        "/bridges",
        "/client",
        "/clients",
        "/cluster",
        "/events",
        "/group",
        "/groups",
        "/refused",
        "/history",
        "/status",
        "/user",
        "/users",
        "/users/groups",
        "/users/roles",
        "/webhook/rejected",
        "/webhooks",
    ];
    let with = |paths: &[&str], others: &[&str]| {
        let gets = paths.iter().map(|path| format!("GET {path}"));
        let mut all: Vec<_> = gets.chain(others.iter().map(|&it| it.into())).collect();
        all.sort();
        all
    };
    switch_to(&mut broker, &["wall", "--read-only"]);
    assert_eq!(open_operations(&broker), with(&[&reads[..], &sees].concat(), &[]));
    switch_to(&mut broker, &["plant", "--topic", "#"]);
    assert_eq!(open_operations(&broker), with(&reads, &writes));
    switch_to(&mut broker, &["both", "--topic", "a", "--read-only"]);
    assert_eq!(open_operations(&broker), with(&reads, &[]));

    assert_eq!(broker.open("POST", "/no-such-path", "").status, 403);
    assert_eq!(broker.call("POST", "/sign-in", json!({ "code": broker.token })).0, 401);
    assert_eq!(broker.get("/token")["name"], "both");
}

#[test]
fn a_filter_hides_all_that_lies_outside_it() {
    let mut broker = AdminBroker::new("");
    let client = broker.client("secret-client");
    client.subscribe("#").wait().ok().unwrap();
    let publish = |topic| client.publish(Message::new(topic, "x").retained()).wait().ok().unwrap();
    for topic in ["site/a/flow", "site/a/secret", "site/secret", "secret/a/flow", "site"] {
        publish(topic);
    }
    switch_to(&mut broker, &["flows", "--topic", "site/+/flow"]);

    for filter in ["#", "site/#", "site/+/+", "+/a/flow", "site/a/flow/#", "site/a", "$SYS/#"] {
        for (method, path) in [("GET", "retained"), ("DELETE", "retained"), ("GET", "trace")] {
            let answer = broker.open(method, &format!("/{path}?filter={}", encode(filter)), "");
            assert_eq!(answer.status, 403, "{method} {path} {filter}");
        }
    }
    for path in ["/trace?client=secret-client", "/topic?name=site/secret", "/topic?name=absent"] {
        assert_eq!(broker.open("GET", path, "").status, 403, "{path}");
    }
    let send = |topic| broker.call("POST", "/publish", json!({"topic": topic, "text": "x"})).0;
    assert_eq!(["site/a/flow", "site/a/secret", "site/a/flow/x"].map(send), [200, 403, 403]);
    assert_eq!(column(&broker.get("/retained"), "topic"), ["site/a/flow"]);

    eventually(|| broker.get("/topics")["loading"] == false);
    let mut trace = broker.open("GET", "/trace?filter=site/%2B/flow", "").body.lines();
    trace.next().unwrap().unwrap();
    publish("site/a/flow");
    eventually(|| broker.get("/topic?name=site/a/flow")["messages"] == 1);
    let top = broker.get("/topics");
    assert_eq!((column(&top, "topic"), &top["total"]), (vec!["site"], &json!(1)));
    assert_eq!((&top["items"][0]["below"], &top["items"][0]["last"]), (&json!(1), &Value::Null));
    let paths = [
        "/topics?parent=site",
        "/topics?parent=site/a",
        "/topics?search=",
        "/topic?name=site/a/flow",
    ];
    let answers = paths.map(|path| broker.get(path).to_string());
    for seen in answers.into_iter().chain(trace.take(2).map(Result::unwrap)) {
        assert!(seen.contains("site/a") && !seen.contains("secret"), "{seen}");
    }
}

#[test]
fn a_token_that_may_publish_anywhere_cannot_command_the_users() {
    let mut broker = AdminBroker::new("users_file users.json");
    assert!(
        complaint(&mut broker.ctl(&["tokens", "add", "a", "-t", "$CONTROL/#"]))
            .contains("$CONTROL")
    );
    assert_eq!(broker.call("POST", "/tokens", json!({"name": "a"})).0, 400);
    switch_to(&mut broker, &["all", "--topic", "#"]);
    let command = json!({"topic": "$CONTROL/dynamic-security/v1", "text": "{}"});
    assert_eq!(broker.call("POST", "/publish", command).0, 403);
}

#[test]
fn a_token_outlasts_a_restart_as_a_hash_and_is_revoked_with_its_traces() {
    let mut broker = AdminBroker::new("admin_token_file token");
    switch_to(&mut broker, &["wall", "--read-only"]);
    assert!(
        complaint(&mut broker.ctl(&["tokens", "add", "wall", "--read-only"])).contains("already")
    );
    broker.start_again();
    let file = fs::read_to_string(broker.site.path("token.limited")).unwrap();
    assert!(file.contains("wall") && !file.contains(&broker.token));
    assert!(said(broker.ctl(&["tokens"])).contains("wall   read"));

    let traces: Vec<_> = (0..7).map(|_| broker.open("GET", "/trace?filter=a", "")).collect();
    assert_eq!(
        Vec::from_iter(traces.iter().map(|it| it.status)),
        [200, 200, 200, 200, 200, 200, 503]
    );
    said(broker.ctl(&["tokens", "revoke", "wall"]));
    assert_eq!(broker.open("GET", "/status", "").status, 401);
    for mut trace in traces {
        trace.body.read_to_end(&mut Vec::new()).unwrap();
    }
    broker.start_again();
    assert_eq!(broker.open("GET", "/status", "").status, 401);
}

#[test]
fn a_misspelt_limit_in_the_file_of_tokens_is_refused() {
    let broker = AdminBroker::new("admin_token_file token");
    said(broker.ctl(&["tokens", "add", "wall", "--read-only", "--topic", "public/#"]));
    let file = fs::read_to_string(broker.site.path("token.limited")).unwrap();
    broker.site.write("token.limited", &file.replace("\"filter\"", "\"topic\""));
    assert!(complaint(&mut broker.ctl(&["reload"])).contains("wall has the unknown key \"topic\""));
    assert_eq!(column(&broker.get("/tokens"), "filter"), ["public/#"]);
}

#[test]
fn a_repeated_limit_in_the_file_of_tokens_is_refused() {
    let broker = AdminBroker::new("admin_token_file token");
    said(broker.ctl(&["tokens", "add", "wall", "--read-only"]));
    let file = fs::read_to_string(broker.site.path("token.limited")).unwrap();
    broker.site.write("token.limited", &file.replace("\"name\"", r#""filter": "a", "name""#));
    assert!(complaint(&mut broker.ctl(&["reload"])).contains("\"filter\" is given twice"));
}

#[test]
fn a_token_says_when_it_will_not_outlast_a_restart() {
    let broker = AdminBroker::new("");
    let (_, made) = broker.call("POST", "/tokens", json!({"name": "a", "read_only": true}));
    assert_eq!(made["lasting"], false);
    assert_eq!(column(&broker.get("/tokens"), "name"), ["a"]);
}
