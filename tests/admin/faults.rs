//! A disk that hangs and a machine that is suspended, both played by `faults.c`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use culex::client::{Client, Message};

use crate::ctl::complaint;
use crate::harness::{Culex, Site, eventually};
use crate::rig::{LISTENERS, Rig};

fn rig(lines: &str) -> Rig {
    let site = Site::new(&format!("{LISTENERS}{lines}"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/admin/faults.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", source, "-o"]).arg(site.path("faults.so"));
    assert!(compiler.status().unwrap().success());
    Rig::around(Culex::start(site.command().env("LD_PRELOAD", site.path("faults.so"))), site)
}

#[test]
#[ignore = "needs a C compiler"]
fn a_sync_that_hangs_fails_the_health_check_until_it_returns() {
    let rig = rig("persistence true");
    let (client, health) = (rig.client("writer"), || rig.request("GET /healthz", &[], "").status);
    rig.site.write("hang", "");
    let receipt = client.publish(Message::new("a", "x").retained());
    eventually(|| health() == 503);
    assert!(complaint(&mut rig.ctl(&["health"])).contains("has not finished in 10 s"));
    assert_eq!(rig.get("/status")["warnings"][0]["kind"], "store");
    assert_eq!(rig.metric("culex_healthy"), Some(0.0));

    fs::remove_file(rig.site.path("hang")).unwrap();
    receipt.wait().ok().unwrap();
    eventually(|| health() == 200);
}

#[test]
#[ignore = "needs a C compiler"]
fn messages_and_sessions_age_during_a_suspend_and_keep_alives_do_not() {
    let rig = rig("");
    rig.subscribe_and_leave("brief", "t");
    let mut options = rig.options("online");
    options.keep_alive = Duration::from_secs(600);
    let online = Client::connect_with(options).unwrap();
    for (topic, seconds) in [("hour", 3600), ("day", 86_400)] {
        let mut message = Message::new(topic, "x").retained();
        message.properties.expiry = Some(Duration::from_secs(seconds));
        online.publish(message).wait().ok().unwrap();
    }

    rig.site.write("asleep.new", &"z".repeat(7200));
    fs::rename(rig.site.path("asleep.new"), rig.site.path("asleep")).unwrap();
    eventually(|| rig.get("/client?id=brief")["state"] == "gone");
    online.subscribe("+").wait().ok().unwrap();
    assert_eq!(online.messages().next().unwrap().topic, "day");
}
