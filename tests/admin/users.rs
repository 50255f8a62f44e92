//! Adding, rotating and revoking users, by the API and by `culex ctl`.

use std::env;
use std::path::Path;
use std::process::Command;

use culex::client::{Client, Message, Password};
use serde_json::{Value, json};

use crate::ctl::{complaint, said};
use crate::support::admin::{AdminBroker, HOSTILE, column, encode};
use crate::support::library::{next, options};
use crate::support::program::{PROGRAM, Site};
use crate::support::wait::eventually;

const ADMIN: &str = "listener 0 127.0.0.1\nprotocol http_api\nusers_file users.json\n";

/// A broker that lets in only the users of its database, which is empty.
pub(crate) fn broker() -> AdminBroker {
    AdminBroker::on(Site::new(&format!("listener 0 127.0.0.1\n{ADMIN}")))
}

pub(crate) fn log_in(broker: &AdminBroker, name: &str, password: &str) -> Option<Client> {
    let mut options = options(broker.culex.addresses()[0]);
    options.reconnect = None;
    (options.username, options.password) = (Some(name.into()), Some(Password::new(password)));
    Client::connect_with(options).ok()
}

#[track_caller]
fn post(broker: &AdminBroker, path: &str, body: Value) -> Value {
    let (status, answer) = broker.call("POST", path, body);
    assert_eq!(status, 200, "{answer}");
    answer
}

fn password(answer: &Value) -> String {
    answer["password"].as_str().unwrap().into()
}

fn add_and_log_in(broker: &AdminBroker, form: Value) -> Client {
    let answer = post(broker, "/users", form);
    log_in(broker, answer["name"].as_str().unwrap(), &password(&answer)).unwrap()
}

fn may_publish(client: &Client, topic: &str) -> bool {
    client.publish(Message::new(topic, "x")).wait().ok().is_ok()
}

fn may_subscribe(client: &Client, filter: &str) -> bool {
    client.subscribe(filter).wait().ok().is_ok()
}

fn connections(broker: &AdminBroker, name: &str) -> usize {
    broker.get(&format!("/user?name={name}"))["connections"].as_array().unwrap().len()
}

/// Runs the command that came with a password, as an operator would.
#[track_caller]
fn try_command(answer: &Value) {
    let folder = Path::new(PROGRAM).parent().unwrap().display();
    let mut shell = Command::new("sh");
    shell.env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()));
    shell.args(["-c", answer["command"].as_str().unwrap()]);
    said(shell);
}

#[test]
fn a_device_is_confined_whatever_the_defaults_and_the_acl_file_allow() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{ADMIN}acl_file acl"));
    site.write("acl", "pattern readwrite #\npattern readwrite $CONTROL/#\n");
    let broker = AdminBroker::on(site);
    let kinds = ["publishClientSend", "subscribe"].map(|it| json!({"acltype": it, "allow": true}));
    let defaults = json!({"command": "setDefaultACLAccess", "acls": kinds});
    post(&broker, "/users/commands", json!({ "commands": [defaults] }));

    let pump = add_and_log_in(&broker, json!({"name": "pump"}));
    let reader = add_and_log_in(&broker, json!({"name": "archive", "kind": "reader"}));
    let backend = add_and_log_in(&broker, json!({"name": "control", "kind": "backend"}));
    assert!(may_subscribe(&reader, "$share/archive/devices/+/flow"));
    assert!(may_subscribe(&pump, "devices/pump/set") && may_publish(&pump, "devices/pump/flow"));
    assert_eq!(next(&reader).topic, "devices/pump/flow");
    assert!(may_publish(&backend, "devices/pump/set"));
    assert_eq!(next(&pump).topic, "devices/pump/set");

    for topic in ["devices/other/flow", "devices", "elsewhere", "$CONTROL/dynamic-security/v1"] {
        assert!(!may_publish(&pump, topic), "{topic}");
    }
    for filter in ["#", "devices/+/flow", "$SYS/#", "$share/archive/devices/+/flow", "$CONTROL/#"] {
        assert!(!may_subscribe(&pump, filter), "{filter}");
    }
    assert!(!may_publish(&reader, "devices/pump/set") && !may_subscribe(&reader, "$share/a/#"));
}

#[test]
fn the_command_works_for_any_name_and_the_password_is_kept_nowhere() {
    let mut broker = broker();
    let reader = add_and_log_in(&broker, json!({"name": "archive", "kind": "reader"}));
    assert!(may_subscribe(&reader, "devices/#"));
    let mut passwords = Vec::new();
    for (name, id) in [(HOSTILE, "-i d"), ("it's $(echo x) `y` \\ !z ü", "a;b")] {
        let answer = post(&broker, "/users", json!({"name": name, "client_id": id}));
        try_command(&answer);
        assert_eq!(next(&reader).topic, format!("devices/{name}/test"));
        assert_eq!(broker.get(&format!("/user?name={}", encode(name)))["client_id"], id);
        passwords.push(password(&answer));
    }
    post(&broker, "/users", json!({"name": "last"}));
    broker.culex.await_line("added the user last");
    let file = std::fs::read_to_string(broker.site.path("users.json")).unwrap();
    let seen = [file, broker.culex.log.clone(), broker.get("/users").to_string()].concat();
    assert!(passwords.iter().all(|it| it.len() == 32 && !seen.contains(it)));
}

#[test]
fn the_command_finds_the_listener_that_has_the_users_and_speaks_its_tls() {
    let tls =
        "listener 0 127.0.0.1\ncertfile server.crt\nkeyfile server.key\nusers_file users.json";
    let open = "listener 0 127.0.0.1\nallow_anonymous true";
    let admin = "listener 0 127.0.0.1\nprotocol http_api";
    let site = Site::new(&format!("per_listener_settings true\n{open}\n{tls}\n{admin}"));
    site.certify("localhost");
    let broker = AdminBroker::on(site);
    let answer = post(&broker, "/users", json!({"name": "pump", "filter": "site/+/%u"}));
    let start =
        format!("culex pub -h localhost -p {} --cafile", broker.culex.addresses()[1].port());
    assert!(answer["command"].as_str().unwrap().starts_with(&start), "{answer}");
    try_command(&answer);
}

#[test]
fn a_user_that_could_reach_beyond_its_topics_is_refused() {
    let broker = broker();
    let names = ["", "a/b", "a+", "#", "$SYS", "a\nb", " a", "=1", &"n".repeat(257)];
    let forms = [
        json!({"name": "a", "filter": "a/#/b"}),
        json!({"name": "a", "filter": "dev-%u/#"}),
        json!({"name": "a", "filter": "devices/%c/#"}),
        json!({"name": "a", "filter": "$CONTROL/#"}),
        json!({"name": "a", "groups": ["missing"]}),
        json!({"name": "a", "roles": ["missing"]}),
    ];
    for form in names.map(|name| json!({ "name": name })).into_iter().chain(forms) {
        assert_eq!(broker.call("POST", "/users", form.clone()).0, 400, "{form}");
    }
    assert_eq!(broker.get("/users/roles")["items"], json!([]));
    post(&broker, "/users", json!({"name": "a"}));
    assert_eq!(broker.call("POST", "/users", json!({"name": "a"})).0, 409);
}

#[test]
fn a_rotation_overlaps_and_a_second_must_say_which_password_stays() {
    let broker = broker();
    let rotate =
        |query| password(&post(&broker, &format!("/user/rotate?name=a&{query}"), Value::Null));
    let works = |password: &String| log_in(&broker, "a", password).is_some();
    let first = password(&post(&broker, "/users", json!({"name": "a"})));
    let device = log_in(&broker, "a", &first).unwrap();

    let second = rotate("overlap=3600");
    assert_eq!([&first, &second].map(works), [true, true]);
    assert!(broker.get("/user?name=a")["old_password_until"].is_u64());
    assert_eq!(broker.call("POST", "/user/rotate?name=a&overlap=60", Value::Null).0, 409);
    let third = rotate("overlap=3600&keep=old");
    assert_eq!([&first, &second, &third].map(works), [true, false, true]);
    assert!(may_publish(&device, "devices/a/x"));

    let fourth = rotate("overlap=3600&keep=current");
    assert_eq!([&first, &third, &fourth].map(works), [false, true, true]);
    eventually(|| connections(&broker, "a") == 0);

    let _device = log_in(&broker, "a", &fourth).unwrap();
    let fifth = rotate("overlap=0");
    assert_eq!(connections(&broker, "a"), 0);
    assert_eq!([&third, &fourth, &fifth].map(works), [false, false, true]);

    let _device = log_in(&broker, "a", &fifth).unwrap();
    rotate("overlap=1");
    eventually(|| connections(&broker, "a") == 0 && !works(&fifth));
}

#[test]
fn ctl_adds_grants_and_revokes_and_it_all_survives_a_crash() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{ADMIN}admin_token_file token"));
    let mut broker = AdminBroker::on(site);
    let ctl = |broker: &AdminBroker, line: &str| {
        said(broker.ctl(&["users"].into_iter().chain(line.split(' ')).collect::<Vec<_>>()))
    };
    let added = ctl(&broker, "add pump --description well");
    let password = added.lines().nth(1).unwrap().strip_prefix("Password").unwrap().trim();
    ctl(&broker, "add-role alarms --publish alarms/%u");
    ctl(&broker, "add-group north --role alarms");
    ctl(&broker, "grant pump --group north");
    broker.start_again();

    let pump = log_in(&broker, "pump", password).unwrap();
    assert!(may_publish(&pump, "alarms/pump") && !may_publish(&pump, "alarms/other"));
    assert!(ctl(&broker, "list --search WELL").contains("pump  online  devices/pump/#"));
    assert!(ctl(&broker, "show pump").contains("north, device:devices/%u/#"));
    assert!(ctl(&broker, "groups").contains("north"));
    assert!(ctl(&broker, "roles").contains("allow  publishClientSend     alarms/%u"));
    assert!(ctl(&broker, "rotate pump --overlap 24h").contains("works until"));

    let refusal = complaint(&mut broker.ctl(&["users", "disable", "nobody", "pump"]));
    assert_eq!(refusal, "Error: nobody: there is no user of that name\n");
    assert!(connections(&broker, "pump") == 0 && log_in(&broker, "pump", password).is_none());
    ctl(&broker, "enable pump");
    ctl(&broker, "withdraw pump --group north");
    let pump = log_in(&broker, "pump", password).unwrap();
    assert!(!may_publish(&pump, "alarms/pump"));
    for line in ["delete pump", "delete-group north", "delete-role alarms"] {
        ctl(&broker, line);
    }
    assert_eq!(broker.get("/status")["online"], 0);
    assert_eq!(column(&broker.get("/users/groups"), "name"), ["device:devices/%u/#"]);
}

#[test]
fn commands_take_effect_together_or_not_at_all() {
    let broker = broker();
    let create = json!({"command": "createGroup", "groupname": "north"});
    let (status, refusal) =
        broker.call("POST", "/users/commands", json!({"commands": [create, create]}));
    assert_eq!((status, &refusal["error"]), (400, &json!("Group already exists (createGroup)")));
    assert_eq!(broker.get("/users/groups")["items"], json!([]));

    let _client = add_and_log_in(&broker, json!({"name": "a"}));
    let get = json!({"command": "getClient", "username": "a"});
    let answer = post(&broker, "/users/commands", json!({"commands": [create, get]}));
    assert_eq!(answer["responses"][1]["data"]["client"]["connections"][0]["address"], "127.0.0.1");
    let first = broker.get("/users/groups?limit=1");
    let rest =
        broker.get(&format!("/users/groups?after={}", encode(first["next"].as_str().unwrap())));
    assert_eq!(column(&rest, "name"), ["north"]);
}

#[test]
fn without_a_file_of_users_each_way_in_names_the_line_to_add() {
    let broker = AdminBroker::new("");
    for args in
        [&["users"][..], &["users", "add", "a"], &["users", "import", "-"], &["users", "roles"]]
    {
        assert!(complaint(&mut broker.ctl(args)).contains("`users_file "), "{args:?}");
    }
}
