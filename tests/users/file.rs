//! The file of users through crashes, edits and a disk that refuses.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::program::Site;
use crate::{Administrator, PASSWORD, create, log_in, site, start};

fn read(site: &Site) -> String {
    fs::read_to_string(site.path("users.json")).unwrap()
}

/// Makes the database too large to be written whole for each change.
fn enlarge(admin: &mut Administrator) {
    admin.change(
        (0..1500)
            .map(|n| json!({ "command": "createClient", "username": format!("d{n}") }))
            .collect(),
    );
}

/// One change of each kind, each in a message of its own.
fn change_everything(admin: &mut Administrator) {
    let rule =
        json!({ "acltype": "subscribeLiteral", "topic": "t/#", "priority": 3, "allow": true });
    for command in [
        create("ann"),
        create("gone"),
        json!({ "command": "createRole", "rolename": "r", "allowwildcardsubs": false, "acls": [rule] }),
        json!({ "command": "createGroup", "groupname": "g", "textname": "G", "roles": [{ "rolename": "r" }, { "rolename": "client", "priority": 1 }] }),
        json!({ "command": "modifyClient", "username": "ann", "clientid": "ann", "textdescription": "a\n\"b", "roles": [{ "rolename": "client" }] }),
        json!({ "command": "addGroupClient", "groupname": "g", "username": "ann", "priority": 7 }),
        json!({ "command": "addGroupClient", "groupname": "unauthenticated", "username": "ann" }),
        json!({ "command": "setAnonymousGroup", "groupname": "g" }),
        json!({ "command": "setDefaultACLAccess", "acls": [{ "acltype": "subscribe", "allow": true }] }),
        json!({ "command": "deleteGroup", "groupname": "unauthenticated" }),
        json!({ "command": "deleteRole", "rolename": "client" }),
        json!({ "command": "deleteClient", "username": "gone" }),
    ] {
        admin.change(json!([command]));
    }
}

#[test]
fn every_confirmed_change_survives_a_kill_and_reaches_the_json_file() {
    for is_large in [false, true] {
        let site = site();
        let (culex, mut admin) = start(&site);
        if is_large {
            enlarge(&mut admin);
        }
        let before = read(&site);
        change_everything(&mut admin);
        assert_eq!(
            (read(&site) == before, site.path("users.json.changes").exists()),
            (is_large, is_large)
        );
        let expected = admin.dump();
        drop(culex);

        let (culex, mut admin) = start(&site);
        assert_eq!(admin.dump(), expected);
        admin.change(json!([create("last")]));
        let expected = admin.dump();
        culex.stop(Signal::TERM);
        assert!(!site.path("users.json.changes").exists());

        let (culex, mut admin) = start(&site);
        assert_eq!(admin.dump(), expected);
        assert!(log_in(culex.addresses()[0], "ann").is_ok() && !read(&site).contains(PASSWORD));
    }
}

#[test]
fn a_torn_last_change_is_dropped_and_damage_before_it_is_named() {
    let site = site();
    let (culex, mut admin) = start(&site);
    enlarge(&mut admin);
    ["ann", "bob"].into_iter().for_each(|name| admin.change(json!([create(name)])));
    drop(culex);
    let changes = fs::read_to_string(site.path("users.json.changes")).unwrap();

    site.write("users.json.changes", &changes[1..]);
    assert!(site.start(&[]).exits_with(3).contains("users.json.changes:1: "));

    site.write("users.json.changes", &changes[..changes.len() - 10]);
    let (culex, mut admin) = start(&site);
    assert_eq!(
        ["ann", "bob"].map(|name| log_in(culex.addresses()[0], name).is_ok()),
        [true, false]
    );

    // A crash can leave changes that the file already has, which must not undo later ones.
    admin.change(json!([{ "command": "deleteClient", "username": "ann" }]));
    culex.stop(Signal::TERM);
    site.write("users.json.changes", &changes[..changes.len() - 10]);
    assert!(log_in(start(&site).0.addresses()[0], "ann").is_err());
}

#[test]
fn an_edit_of_the_file_is_taken_on_by_a_reload_or_the_next_change_and_never_overwritten() {
    let site = site();
    let (mut culex, mut admin) = start(&site);
    let address = culex.addresses()[0];
    admin.change(json!([create("ann"), create("bob")]));
    let (mut ann, mut bob) = (log_in(address, "ann").unwrap(), log_in(address, "bob").unwrap());
    let disable = |name: &str| {
        let entry = format!("\"username\":\"{name}\"");
        let text = read(&site).replace(&entry, &format!("{entry},\t\"Disabled\" : true"));
        site.write("users.json", &format!("\u{FEFF}{}", text.replace('\n', "\r\n")));
    };
    disable("ann");
    culex.signal(Signal::HUP);
    culex.await_line("Config reloaded");
    assert!(ann.farewell().contains("no longer passes") && bob.ping());
    disable("bob");
    admin.change(json!([create("cat")]));
    assert!(bob.farewell().contains("no longer passes"));
    assert_eq!(read(&site).matches("\"disabled\":true").count(), 2);

    let broken = read(&site).replace("\"disabled\":true", "\"disabled\":True");
    site.write("users.json", &broken);
    let line = 1 + broken.lines().position(|line| line.contains("True")).unwrap();
    let error = admin.run(json!([create("dan")])).remove(0)["error"].to_string();
    assert!(error.contains(&format!("nothing was changed: users.json:{line}: ")), "{error}");
    assert!(
        read(&site) == broken && log_in(address, "dan").is_err() && log_in(address, "cat").is_ok()
    );
    culex.signal(Signal::HUP);
    culex.await_line("The reload has failed");
}

#[test]
fn a_change_that_cannot_be_saved_is_an_error_and_has_no_effect() {
    let site = site();
    fs::create_dir(site.path("data")).unwrap();
    site.set_mode("data", 0o777);
    site.write("FILE", &crate::PLUGIN.replace("users.json", "data/users.json"));
    let (culex, mut admin) = start(&site);
    let before = admin.dump();
    fs::rename(site.path("data"), site.path("away")).unwrap();
    let responses =
        admin.run(json!([create("ann"), { "command": "getClient", "username": "ann" }]));
    assert!(responses.iter().all(|it| it["error"].as_str().unwrap().contains("cannot write")));
    assert!(admin.dump() == before && log_in(culex.addresses()[0], "ann").is_err());

    fs::rename(site.path("away"), site.path("data")).unwrap();
    admin.change(json!([create("ann")]));
}

#[test]
fn a_faulty_file_stops_the_start_with_its_line_and_cause() {
    let entry = |list: &str, entry: Value| format!("{{\n\"{list}\": [\n{entry}]}}");
    for (file, words) in [
        (entry("clients", json!({ "username": "a", "disabled": "yes" })), "Invalid disabled"),
        (
            entry(
                "roles",
                json!({ "rolename": "r", "acls": [{ "acltype": "publish", "topic": "t" }] }),
            ),
            "Unknown acltype",
        ),
        ("{\n\"clients\": [\n{},]}".into(), "not a JSON object"),
        ("{\n\"clients\": [],\n\"clients\": []}".into(), "the key \"clients\" is given twice"),
        (
            entry("clients", json!({ "username": "a", "disabled": true, "Disabled": false })),
            "is given twice",
        ),
    ] {
        let site = Site::new("listener 0 127.0.0.1\nusers_file users.json\n");
        site.write("users.json", &file);
        for arguments in [&[][..], &["--test-config"]] {
            let log = site.start(arguments).exits_with(3);
            assert!(
                log.contains("users.json:3: ") && log.contains(words) && !log.contains("hunter2"),
                "{log}"
            );
        }
    }
}

#[test]
fn what_could_only_have_allowed_something_is_skipped_with_a_warning() {
    let site = Site::new("listener 0 127.0.0.1\nusers_file users.json\n");
    let file = r#"{"groups": null, "clients": [
        {"username": "a", "password": "hunter2", "textname": null, "clientid": null, "roles": null},
        {"username": "b", "password": "", "salt": "", "iterations": 0},
        {"username": ""}], "roles": [
        {"rolename": "r", "acls": [{"acltype": "subscribePattern", "topic": "a#", "allow": true}]}]}"#;
    site.write("users.json", file);
    let log = &site.start(&[]).running().log;
    let lines = [2, 3, 4, 5].map(|line| log.contains(&format!("users.json:{line}: ")));
    assert!(lines == [true, false, true, true] && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_file_that_is_empty_for_a_moment_costs_no_user() {
    let site = site();
    let (_culex, mut admin) = start(&site);
    let (before, text) = (admin.dump(), read(&site));
    site.write("users.json", "");
    assert!(admin.run(json!([create("ann")]))[0]["error"].is_string());
    site.write("users.json", &text);
    assert_eq!(admin.dump(), before);
}

#[test]
fn the_log_says_what_an_outdated_edit_undoes_and_what_overrides_it() {
    let site = site();
    let (mut culex, mut admin) = start(&site);
    let opened = read(&site);
    enlarge(&mut admin);
    admin.change(json!([create("ann")]));
    site.write("users.json", &opened);
    culex.signal(Signal::HUP);
    culex.await_line("an older copy, which undoes 1500 changes");
    culex.await_line("take the place of any edit to ann.");
}

#[test]
fn a_new_users_file_has_nobody_and_a_reload_can_bring_it_in() {
    let open = "listener 0 127.0.0.1\nallow_anonymous true\n";
    let site = Site::new(open);
    let mut culex = site.start(&[]).running();
    let mut unverified = log_in(culex.addresses()[0], "ann").unwrap();
    site.write("FILE", &format!("{open}users_file users.json\n"));
    culex.signal(Signal::HUP);
    assert!(unverified.farewell().contains("no longer passes"));
    culex.await_line("Config reloaded");
    assert_eq!(serde_json::from_str::<Value>(&read(&site)).unwrap()["clients"], json!([]));
}

#[test]
fn the_start_warns_of_passwords_that_would_keep_a_fleet_waiting() {
    let hash = format!("$7$210000$c2FsdA==${}==", "A".repeat(86));
    for (count, warns) in [(100, false), (5000, true)] {
        let site = Site::new("listener 0 127.0.0.1\npassword_file passwd\n");
        site.write("passwd", &(0..count).map(|n| format!("d{n}:{hash}\n")).collect::<String>());
        let log = &site.start(&[]).running().log;
        assert_eq!(
            log.contains("all 5000 passwords in passwd takes about 11 CPU minutes"),
            warns,
            "{log}"
        );
        assert_eq!(log.contains("culex ctl users add"), warns);
    }
}
