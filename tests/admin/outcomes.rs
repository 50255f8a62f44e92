//! What an action says that it will do and has done: disconnects, drops and publishes.

use culex::codec::Property::ReceiveMaximum;
use serde_json::{Value, json};

use crate::ctl::{complaint, said};
use crate::ranking::{peer, publish};
use crate::support::admin::{AdminBroker, HOSTILE, LISTENERS};
use crate::support::peer::Peer;
use crate::support::program::Site;
use crate::support::wait::eventually;
use crate::support::{Hello, hello};

/// A subscriber that is sent three messages, and reads none.
fn stuck(broker: &AdminBroker, hello: Hello, filter: &str) -> Peer {
    peer(broker, hello.with(ReceiveMaximum(3))).subscribed(filter, 1)
}

fn figures<const N: usize>(value: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| value[name].as_u64().unwrap())
}

const LOST: [&str; 5] = ["messages", "queued", "in_flight", "group_queued", "returned"];

#[test]
fn a_group_is_lost_only_with_all_its_members_and_a_dry_run_says_so() {
    let mut broker = AdminBroker::new("persistence true");
    let _members = ["ann", "bob"].map(|id| stuck(&broker, hello(id).persistent(), "$share/g/t"));
    publish(&broker, "t", 1006, 10);
    let drop = |ids: &[&str], dry_run| {
        let (status, answer) =
            broker.call("POST", "/clients/drop", json!({ "ids": ids, "dry_run": dry_run }));
        assert_eq!((status, &answer["dry_run"]), (200, &json!(dry_run)));
        answer
    };
    assert_eq!(figures(&drop(&["ann", "ann"], true)["loss"], LOST), [0, 0, 0, 0, 3]);
    let foretold = drop(&["bob", "nobody", "ann"], true);
    assert_eq!(figures(&foretold["loss"], LOST), [1006, 0, 6, 1000, 0]);
    assert_eq!(broker.get("/status")["totals"]["dropped"], 0);

    let done = drop(&["bob", "nobody", "ann"], false);
    assert_eq!((&done["loss"], &done["done"]), (&foretold["loss"], &json!(2)));
    assert_eq!(done["items"][1], json!({ "id": "bob", "error": null, "messages": 3 }));
    assert_eq!(done["items"][2]["error"], "there is no such session");
    eventually(|| broker.get("/status")["totals"]["dropped"] == 1006);
    for ids in [Vec::new(), Vec::from_iter((0..10_001).map(|n| n.to_string()))] {
        assert_eq!(broker.call("POST", "/clients/drop", json!({ "ids": ids })).0, 400);
    }
    broker.start_again();
    assert_eq!(broker.get("/status")["offline"], 0);
}

#[test]
fn ctl_says_beforehand_and_afterwards_what_is_lost() {
    let broker = AdminBroker::new("");
    let ctl = |args: &[&str]| {
        // A queue's size in memory depends on the machine.
        let words = said(broker.ctl(args));
        String::from_iter(words.split(['(', ')']).step_by(2)).replace(" .", ".").replace("  ", " ")
    };
    let _clean = stuck(&broker, hello("clean"), "own");
    let _kept = stuck(&broker, hello("kept").persistent(), "own");
    broker.subscribe_and_leave(HOSTILE, "$share/g/t");
    publish(&broker, "own", 10, 10);
    publish(&broker, "t", 1000, 10);

    let lost = "clean, losing 7 queued messages and 3 in flight.\n";
    assert_eq!(ctl(&["kick", "-n", "clean"]), format!("Would disconnect {lost}"));
    assert_eq!(ctl(&["kick", "clean"]), format!("Disconnected {lost}"));
    assert_eq!(
        ctl(&["kick", "--search", "kept"]),
        "Disconnected kept.\n10 messages stay queued for the next connection.\n"
    );
    assert_eq!(
        ctl(&["drop-group", "g", "-n"]),
        "Would drop the 1000 queued messages of group g.\n"
    );
    let group = "That ends the group g for t, with 1000 queued messages.\n";
    assert!(ctl(&["drop-session", "--group", "g/t", "-n"]).ends_with(group));
    let words = ctl(&["drop-session", HOSTILE]);
    assert!(words.ends_with(group) && !words.contains('\u{202e}'), "{words}");

    assert!(complaint(&mut broker.ctl(&["drop-session", "-s", " "])).contains("blank"));
    let partly = broker.ctl(&["drop-session", "kept", "nobody"]).output().unwrap();
    assert!(partly.stdout.starts_with(b"Dropped kept, with 10 queued messages"));
    assert_eq!(
        String::from_utf8_lossy(&partly.stderr),
        "Error: nobody: there is no such session\n"
    );
    assert_eq!(partly.status.code(), Some(1));

    let _users = ["pump-1", "pump-10"].map(|it| stuck(&broker, hello(it).user(it), "own"));
    assert_eq!(
        ctl(&["drop-session", "--username", "pump-1", "-n"]),
        "Would drop pump-1, with 0 queued messages.\n1 connections are closed.\n"
    );
}

#[test]
fn a_publish_says_who_got_it_and_a_token_with_a_filter_learns_no_name() {
    let site = Site::new(&format!("{LISTENERS}acl_file acl"));
    site.write("acl", "topic read t\nuser barred\ntopic read other\n");
    let mut broker = AdminBroker::on(site);
    let _barred = peer(&broker, hello("barred").user("barred")).subscribed("t", 1);
    let mut ready = peer(&broker, "ready").subscribed("t", 1);
    broker.subscribe_and_leave("away", "t");
    assert_eq!(
        said(broker.ctl(&["publish", "t", "on", "-q", "1"])),
        "Published: 1 sent, 1 queued, 1 missed.\n\
         missed     barred  the ACL does not let it read the topic\n\
         queued     away  it is offline\n\
         sent       ready\n"
    );
    assert_eq!(ready.take(1)[0].text(), "on");
    assert_eq!(said(broker.ctl(&["publish", "u", ""])), "Published. Nobody is subscribed.\n");

    let message = json!({ "topic": "t", "text": "off" });
    let outcomes = ["subscribers", "sent", "queued", "missed", "forwarded"];
    let (_, answer) = broker.call("POST", "/publish", message.clone());
    assert_eq!(figures(&answer, outcomes), [3, 1, 0, 2, 0]);
    broker.token = said(broker.ctl(&["tokens", "add", "t", "--topic", "t"])).trim().into();
    let (_, answer) = broker.call("POST", "/publish", message);
    assert_eq!((figures(&answer, outcomes), &answer["recipients"]), ([3, 1, 0, 2, 0], &json!([])));
}
