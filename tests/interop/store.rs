//! Moving out to the real Mosquitto, and in from the SQLite store of 2.1.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use culex::codec::Property;

use crate::harness::{Culex, PROGRAM, Site};
use crate::peer::Peer;
use crate::recorded::{self, brief};
use crate::support::{hello, msg};

const SETTINGS: &str = "allow_anonymous true\npersistence true\nuser root\n";

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn succeed(site: &Site, command: &mut Command) {
    assert!(command.current_dir(site.path("")).status().unwrap().success(), "{command:?}");
}

#[test]
#[ignore = "needs Mosquitto"]
fn mosquitto_delivers_from_an_export() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{SETTINGS}"));
    fs::copy(in_project("tests/store/fixtures/mosquitto-2.1.db"), site.path("mosquitto.db"))
        .unwrap();
    site.start(&[]).running();
    fs::remove_file(site.path("mosquitto.db")).unwrap();
    succeed(
        &site,
        Command::new(PROGRAM).args(["store", "export", "-c", "FILE", "-o", "mosquitto.db"]),
    );

    let address: SocketAddr = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    site.write("FILE", &format!("listener {} 127.0.0.1\n{SETTINGS}", address.port()));
    let mut mosquitto = Command::new("mosquitto");
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin";
    mosquitto.env("PATH", path).current_dir(site.path("")).args(["-c", "FILE"]);
    let _mosquitto = Culex::start(&mut mosquitto).running();
    recorded::check(address);
}

#[test]
#[ignore = "needs Python"]
fn a_converted_sqlite_store_is_imported() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{SETTINGS}"));
    fs::copy(in_project("tests/store/fixtures/mosquitto-2.1.sqlite3"), site.path("in")).unwrap();
    let script = in_project("packaging/sqlite-to-mosquitto-db.py");
    succeed(&site, Command::new("python3").arg(script).args(["in", "mosquitto.db"]));
    let culex = site.start(&[]).running();
    let address = culex.addresses()[0];

    let mut modern = Peer::resume(address, "modern");
    let queued = modern.messages();
    assert_eq!(
        queued.each_ref().map(brief),
        ["jobs/1 first 2 id:300", "jobs/2  1 id:300", "work shared 1 id:300"]
    );
    for property in [
        Property::PayloadFormat(1),
        Property::ContentType("text/plain"),
        Property::ResponseTopic("back"),
        Property::CorrelationData(b"abc"),
        Property::User(("k", "v")),
    ] {
        assert!(queued[0].properties().contains(&property), "{property:?}");
    }
    let queued = Peer::resume(address, "legacy").messages();
    assert_eq!(queued.each_ref().map(brief), ["jobs/1 first 1", "jobs/2  1"]);
    let mut other = Peer::connect(address, hello("other")).unwrap();
    other.subscribe("42", 1);
    assert_eq!(other.messages().each_ref().map(brief), [r"42 \x00\xff 1 retain"]);
    other.publish(&msg("work", "new")).unwrap();
    assert_eq!(modern.messages().each_ref().map(brief), ["work new 0 id:300"]);
}
