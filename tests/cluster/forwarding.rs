//! Clients of a node that is not the owner.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::process::Signal;

use crate::lab::*;
use crate::support::admin::AdminBroker;
use crate::support::certificates::{Party, ca, plain};
use crate::support::peer::Peer;
use crate::support::program::{PROGRAM, Site, feed};
use crate::support::socket::{ACCEPTED, CONNECT, NOT_AUTHORIZED, Talk, connect, dial};
use crate::support::wait::eventually;
use crate::support::*;

fn pair_with(engine: &Engine, lines: &str, prepare: impl Fn(&Site)) -> [AdminBroker; 2] {
    [(); 2].map(|()| {
        let site = engine.site(lines);
        prepare(&site);
        ready(AdminBroker::on(site))
    })
}

#[test]
#[ignore = "needs nats-server"]
fn a_client_keeps_its_address_its_certificates_name_and_its_listeners_rules() {
    let (engine, root) = (Engine::new(), Party::self_signed("root", ca));
    let (server, device) = (root.issue("server", plain), root.issue("pump-7", plain));
    let lines = "listener 0 127.0.0.1\nprotocol websockets\ncertfile server.crt\nkeyfile server.key\n\
                 cafile root.crt\nrequire_certificate true\nuse_identity_as_username true\nmount_point plant/";
    let [owner, follower] = pair_with(&engine, lines, |site| {
        site.write("root.crt", &root.pem());
        for (name, party) in [("server", &server), ("device", &device)] {
            site.write(&format!("{name}.crt"), &party.pem());
            site.write(&format!("{name}.key"), &party.key.serialize_pem());
        }
    });
    let mut reader = Peer::on(dial(mqtt(&follower))).greet("reader").unwrap().subscribed("#", 1);
    assert_eq!(
        owner.get("/client?id=reader")["address"],
        reader.stream.local_addr().unwrap().to_string()
    );

    let url = format!("wss://localhost:{}/t", follower.culex.addresses()[1].port());
    let mut publish = Command::new(PROGRAM);
    publish
        .current_dir(follower.site.path(""))
        .args(["pub", "-L", &url, "-i", "pump", "-c", "-q", "1", "-s"]);
    publish.args(["--cafile", "root.crt", "--cert", "device.crt", "--key", "device.key"]);
    feed(&mut publish, vec![b'x'; 300 * KIB]).ok();
    let message = &reader.take(1)[0];
    assert_eq!((&*message.topic, message.payload.len()), ("plant/t", 300 * KIB));
    assert_eq!(owner.get("/client?id=pump")["username"], "pump-7");
}

#[test]
#[ignore = "needs nats-server"]
fn a_client_that_hangs_up_at_once_is_heard_to_the_end() {
    let engine = Engine::new();
    let [owner, follower] = engine.pair("listener 0 mqtt.sock");
    let mut reader = Peer::on(dial(mqtt(&owner))).greet("reader").unwrap().subscribed("#", 0);
    let mut bytes = hello("brief").will(msg("will", "gone")).encode();
    bytes.extend(
        (0..1000).flat_map(|number| msg("t", number).sized(200).encode(culex::Version::V5)),
    );
    bytes.extend(b"\xE0\x00");
    UnixStream::connect(follower.site.path("mqtt.sock")).unwrap().say(&bytes);

    assert!(reader.take(1000).iter().all(|message| message.topic == "t"));
    eventually(|| {
        owner.get("/client?id=brief")["last_disconnect"]["reason"] == "it sent DISCONNECT"
    });
}

#[test]
#[ignore = "needs nats-server"]
fn the_owners_rules_decide_and_a_difference_is_warned_of() {
    let engine = Engine::new();
    let lines = "password_file passwd";
    let passwords = password_file("salt", &[("alice", "secret")]);
    let [owner, follower] = pair_with(&engine, lines, |site| site.write("passwd", &passwords));
    assert_eq!(connect(mqtt(&follower), Some("alice")).1, ACCEPTED);
    assert_eq!(connect(mqtt(&follower), Some("bob")).1, NOT_AUTHORIZED);
    assert!(!warns(&owner, "different access rules"));

    follower.site.set_user("bob");
    follower.culex.signal(Signal::HUP);
    eventually(|| {
        follower.get("/status")["warnings"].to_string().contains("different access rules")
    });
    assert!(engine.status()["warnings"].to_string().contains("different access rules"));
    assert_eq!(connect(mqtt(&follower), Some("bob")).1, NOT_AUTHORIZED);
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_with_another_secret_forwards_nobody_and_says_why() {
    let engine = Engine::new();
    let (owner, site) = (engine.node(""), engine.site(""));
    site.write("secret", &SECRET.replace('0', "x"));
    let stranger = AdminBroker::on(site);
    eventually(|| stranger.request("GET /readyz", &[], "").text().contains("cluster_secret_file"));
    assert_ne!(connect(mqtt(&stranger), None).1, ACCEPTED);
    assert_eq!(owner.get("/status")["totals"]["logins"], 0);
}

#[test]
#[ignore = "needs nats-server"]
fn the_listener_for_nodes_takes_no_plain_mqtt() {
    let engine = Engine::new();
    let owner = engine.node("");
    let mut socket =
        dial(owner.get("/cluster")["shards"][0]["owner"].as_str().unwrap().parse().unwrap());
    socket.say(CONNECT);
    let mut answer = Vec::new();
    _ = socket.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"\x20"), "{answer:?}");
    assert_eq!(owner.get("/status")["totals"]["logins"], 0);
}

#[test]
#[ignore = "needs nats-server"]
fn forwarded_clients_count_toward_their_listener_and_go_with_it() {
    let engine = Engine::new();
    let extra = "listener 0 127.0.0.1\nmax_connections 1\nmount_point extra/";
    let [_owner, follower] = engine.pair(extra);
    let address = follower.culex.addresses()[1];
    let (mut first, code) = connect(address, None);
    assert_eq!(code, ACCEPTED);
    assert!(!dial(address).gets_in());

    let mut bystander = Peer::on(dial(mqtt(&follower))).greet("bystander").unwrap();
    let file = std::fs::read_to_string(follower.site.path("FILE")).unwrap();
    follower.site.write("FILE", &file.replace(extra, ""));
    follower.culex.signal(Signal::HUP);
    assert_eq!(first.rest(), b"");
    assert!(bystander.ping());
}

#[test]
#[ignore = "needs nats-server"]
fn a_reload_of_the_owner_alone_reaches_forwarded_clients_however_busy_it_is() {
    let engine = Engine::new();
    let [mut owner, follower] = engine.pair("");
    let file = std::fs::read_to_string(owner.site.path("FILE")).unwrap();
    let peer = |node: &AdminBroker, id: &str| Peer::on(dial(mqtt(node))).greet(id).unwrap();
    let _readers =
        Vec::from_iter((0..10).map(|n| peer(&owner, &format!("r{n}")).subscribed("t", 0)));
    let (mut writer, mut forwarded) = (peer(&owner, "writer"), peer(&follower, "forwarded"));
    let burst = msg("t", "x").encode(culex::Version::V5).repeat(200);
    for extra in ["listener 0 mqtt.sock", ""].repeat(20) {
        owner.site.write("FILE", &format!("{file}{extra}"));
        owner.culex.signal(Signal::HUP);
        (0..10).for_each(|_| assert!(writer.send(&burst)));
        owner.culex.await_line("Config reloaded");
        assert_eq!(connect(mqtt(&follower), None).1, ACCEPTED);
    }
    assert!(forwarded.ping());

    owner
        .site
        .write("FILE", &file.replacen("allow_anonymous", "mount_point m/\nallow_anonymous", 1));
    owner.culex.signal(Signal::HUP);
    assert!(forwarded.farewell().contains("listener"));
}
