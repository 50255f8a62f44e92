//! Listeners that a reload opens, closes, moves and changes.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use culex::client::{Client, Message, Options};
use culex::{Config, Running, Server, StartError};
use tempfile::TempDir;

use crate::support::wait::PATIENCE;

const OPEN: &str = "listener_allow_anonymous true";

/// A broker whose first listener stays as it is, and has a client that must never notice a reload.
struct Site {
    broker: Running,
    bystander: Client,
    folder: TempDir,
    /// The port that the second listener was given at the start.
    port: u16,
}

impl Site {
    fn new(lines: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("acl"), "topic public/#\n").unwrap();
        let broker = Server::start(config(lines, &folder, 0)).unwrap();
        let (bystander, port) = (join(broker.address(), "bystander"), broker.addresses()[1].port());
        Self { broker, bystander, folder, port }
    }

    #[track_caller]
    fn reload(&self, lines: &str) -> Result<(), StartError> {
        let outcome = self.broker.handle().reload(config(lines, &self.folder, self.port));
        assert!(self.broker.handle().ping(PATIENCE) && is_served(&self.bystander));
        outcome
    }

    fn at(&self, ip: &str) -> SocketAddr {
        SocketAddr::new(ip.parse().unwrap(), self.port)
    }
}

fn config(lines: &str, folder: &TempDir, port: u16) -> Config {
    let text = format!("listener 0 127.0.0.1\n{OPEN}\n{lines}");
    let text = text.replace("DIR", folder.path().to_str().unwrap());
    text.replace("PORT", &port.to_string()).parse().unwrap()
}

fn options(url: &str, id: &str) -> Options {
    let mut options = Options::new(url).unwrap();
    (options.client_id, options.reconnect) = (id.into(), None);
    (options.deadline, options.patience) = (PATIENCE, PATIENCE);
    options
}

fn try_join(address: SocketAddr, id: &str) -> Option<Client> {
    Client::connect_with(options(&format!("mqtt://{address}"), id)).ok()
}

#[track_caller]
fn join(address: SocketAddr, id: &str) -> Client {
    try_join(address, id).unwrap()
}

fn is_served(client: &Client) -> bool {
    client.subscribe("public/probe").wait().ok().is_ok()
}

fn next_topic(client: &Client) -> String {
    client.messages().next().unwrap().topic.clone()
}

#[test]
fn listeners_open_and_close_and_their_ports_can_be_used_again_at_once() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
    let client = join(site.at("127.0.0.1"), "client");
    site.reload(&format!("listener 0 DIR/socket\n{OPEN}")).unwrap();
    assert!(!is_served(&client) && TcpStream::connect(site.at("127.0.0.1")).is_err());
    let path = site.folder.path().join("socket");
    let local = Client::connect_with(options(&format!("unix://{}", path.display()), "local"));

    site.reload(&format!("listener 0 DIR/./socket\n{OPEN}\nlistener PORT 127.0.0.1\n{OPEN}"))
        .unwrap();
    assert!(is_served(local.as_ref().unwrap()) && is_served(&join(site.at("127.0.0.1"), "client")));
    assert_eq!(site.broker.handle().addresses(), site.broker.addresses());

    site.reload("").unwrap();
    assert!(!is_served(&local.unwrap()) && UnixStream::connect(&path).is_err() && !path.exists());
}

#[test]
fn a_respelled_address_keeps_its_clients_and_gets_the_new_rules() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
    let client = join(site.at("127.0.0.1"), "client");
    site.reload(&format!("acl_file DIR/acl\nlistener PORT localhost\n{OPEN}")).unwrap();
    assert!(is_served(&client) && client.publish(Message::new("secret", "")).wait().ok().is_err());

    site.reload("listener PORT 127.0.0.1").unwrap();
    assert!(!is_served(&client) && try_join(site.at("127.0.0.1"), "client").is_none());
}

#[test]
#[cfg(target_os = "linux")]
fn a_port_moves_between_the_wildcard_and_specific_addresses() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
    let near = join(site.at("127.0.0.1"), "near");
    site.reload(&format!("listener PORT\n{OPEN}")).unwrap();
    let far = join(site.at("127.0.0.2"), "far");

    site.reload(&format!("listener PORT 127.0.0.1\n{OPEN}\nmax_connections 1")).unwrap();
    assert!(is_served(&near) && !is_served(&far));
    assert!(TcpStream::connect(site.at("127.0.0.2")).is_err());
    assert!(try_join(site.at("127.0.0.1"), "second").is_none());

    // Both halves of a merged listener follow each later reload.
    site.reload(&format!("listener PORT 127.0.0.1\n{OPEN}\nlistener PORT 127.0.0.2\n{OPEN}"))
        .unwrap();
    let far = join(site.at("127.0.0.2"), "far");
    site.reload(&format!("listener PORT 0.0.0.0\n{OPEN}")).unwrap();
    assert!(is_served(&near) && is_served(&far));
    site.reload("listener PORT 0.0.0.0").unwrap();
    assert!(!is_served(&near) && !is_served(&far));
}

#[test]
fn a_bind_that_fails_changes_nothing() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
    let client = join(site.at("127.0.0.1"), "client");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut faults = vec![
        format!("listener {} 127.0.0.1", taken.local_addr().unwrap().port()),
        "listener 0 DIR/absent/socket".into(),
    ];
    // This one shows only after the old socket has made way.
    let _other = cfg!(target_os = "linux").then(|| {
        faults.push("listener PORT 0.0.0.0".into());
        TcpListener::bind(site.at("127.0.0.2")).unwrap()
    });
    for fault in faults {
        let error = site.reload(&format!("listener 0 DIR/socket\n{fault}")).unwrap_err();
        assert!(error.to_string().contains("cannot listen"), "{error}");
        assert!(!site.folder.path().join("socket").exists());
        assert!(is_served(&client) && is_served(&join(site.at("127.0.0.1"), "new")));
    }
}

#[test]
fn a_users_file_that_cannot_be_read_leaves_the_old_sockets_open() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
    fs::write(site.folder.path().join("users.json"), "{").unwrap();
    for moved in ["listener 0 DIR/socket", "listener PORT 0.0.0.0"] {
        let error = site.reload(&format!("users_file DIR/users.json\n{moved}")).unwrap_err();
        assert!(error.to_string().contains("users.json"), "{error}");
        assert!(!site.folder.path().join("socket").exists());
        assert!(is_served(&join(site.at("127.0.0.1"), "new")));
    }
}

#[test]
fn clients_go_if_their_listener_would_no_longer_take_their_connection() {
    let mut changes = vec![
        ("max_qos 1", true),
        ("accept_protocol_versions 3,4,5", true),
        ("accept_protocol_versions 4", false),
        ("mount_point tenant/", false),
        ("use_username_as_clientid true", false),
        ("enable_proxy_protocol 2", false),
    ];
    changes.extend(cfg!(feature = "websocket").then_some(("protocol websockets", false)));
    for (change, stays) in changes {
        let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
        let client = join(site.at("127.0.0.1"), "client");
        site.reload(&format!("listener PORT 127.0.0.1\n{OPEN}\n{change}")).unwrap();
        assert_eq!(is_served(&client), stays, "{change}");
    }
}

#[test]
fn a_crowd_is_expelled_to_the_last() {
    use std::io::Read;

    let site = Site::new("listener 0 127.0.0.1");
    let crowd: Vec<_> =
        (0..600).map(|_| TcpStream::connect(site.at("127.0.0.1")).unwrap()).collect();
    site.reload("connect_timeout 1h").unwrap();
    for mut socket in crowd {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(
            socket
                .read(&mut [0])
                .map_or_else(|it| it.kind() == std::io::ErrorKind::ConnectionReset, |len| len == 0)
        );
    }
}

#[test]
fn the_sessions_and_wills_of_a_closed_listener_come_under_the_rules_that_are_left() {
    let site = Site::new(&format!("listener 0 127.0.0.1\n{OPEN}"));
    let persistent = |address| {
        let mut options = options(&format!("mqtt://{address}"), "away");
        (options.clean_start, options.session_expiry) = (false, Duration::from_secs(600));
        Client::connect_with(options).unwrap()
    };
    let away = persistent(site.at("127.0.0.1"));
    away.subscribe("#").wait().ok().unwrap();
    away.disconnect();
    let testators = ["secret/will", "public/will"].map(|topic| {
        let mut options = options(&format!("mqtt://{}", site.at("127.0.0.1")), topic);
        options.will = Some(Message::new(topic, "gone").retained());
        Client::connect_with(options).unwrap()
    });

    // Anonymous clients may use only `public/#`, and the user `writer` anything.
    fs::write(site.folder.path().join("acl"), "topic public/#\nuser writer\ntopic #\n").unwrap();
    site.reload("acl_file DIR/acl").unwrap();
    assert!(!testators.iter().any(is_served));
    let mut writer = options(&format!("mqtt://{}", site.broker.address()), "writer");
    writer.username = Some("writer".into());
    let writer = Client::connect_with(writer).unwrap();
    for topic in ["secret/news", "public/news"] {
        writer.publish(Message::new(topic, "").retained()).wait().ok().unwrap();
    }

    // With no ACL any more, whatever was let into the queue or retained would now be delivered.
    site.reload("").unwrap();
    let away = persistent(site.broker.address());
    assert_eq!([(); 2].map(|()| next_topic(&away)), ["public/will", "public/news"]);
    writer.subscribe("secret/#").wait().ok().unwrap();
    writer.publish(Message::new("secret/last", "")).wait().ok().unwrap();
    assert_eq!(next_topic(&writer), "secret/last");
}
