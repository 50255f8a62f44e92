//! Steering a broker from the program that embeds it, and serving its admin listener.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use culex::client::Client;
use culex::{Address, Admin, Config, ControlError, Listener, Persistence, QoS, Server};

use crate::support::admin::request;
use crate::support::library::{broker, next, options, persistent, reader, subscribed};
use crate::support::wait::eventually;

#[test]
fn clients_are_listed_and_disconnected() {
    let broker = broker("");
    let handle = broker.handle().clone();
    let _lamp = subscribed(persistent(broker.address(), "lamp"), "a");
    let lamp = handle.clients().unwrap().remove(0);
    assert_eq!((&*lamp.id, lamp.subscriptions), ("lamp", 1));
    assert!(lamp.connected_at.is_some() && lamp.address.unwrap().ip().is_loopback());

    let mut once = options(broker.address());
    (once.client_id, once.reconnect) = ("fan".into(), None);
    once.session_expiry = Duration::ZERO;
    let _fan = Client::connect_with(once).unwrap();
    assert_eq!(handle.disconnect("fan"), Ok(()));
    assert_eq!(handle.disconnect("fan"), Err(ControlError::NotConnected));
    assert_eq!(handle.clients().unwrap().len(), 1);
    broker.stop().unwrap();
    assert_eq!(handle.clients(), Err(ControlError::Stopped));
}

#[test]
fn a_list_longer_than_a_page_is_whole() {
    let broker = broker("");
    let ids: Vec<_> = (1000..2100).map(|number| number.to_string()).collect();
    for id in &ids {
        Client::connect_with(persistent(broker.address(), id)).unwrap().disconnect();
    }
    let listed = broker.handle().clients().unwrap();
    assert_eq!(Vec::from_iter(listed.into_iter().map(|it| it.id)), ids);
}

#[test]
fn a_publish_is_on_disk_when_it_returns() {
    let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let start = |path| Server::start(Config::local(0).with_persistence(Persistence::new(path)));
    let broker = start(folder.path()).unwrap();
    let (handle, live) = (broker.handle(), reader(broker.address(), "lamp"));
    assert_eq!(handle.publish("lamp", "on", QoS::AtLeastOnce, true), Ok(1));
    // The copy is what a crash at this moment would leave.
    for entry in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    assert_eq!(next(&live).payload, b"on");
    assert_eq!(next(&reader(start(copy.path()).unwrap().address(), "lamp")).payload, b"on");

    for topic in ["a/#", "", "$SYS/x"] {
        let outcome = handle.publish(topic, "", QoS::AtMostOnce, false);
        assert!(matches!(outcome, Err(ControlError::Invalid(_))), "{topic}");
    }
}

#[test]
fn the_admin_listener_serves_an_embedded_broker_until_it_is_dropped() {
    let broker = broker("");
    let admin = Admin::start(broker.handle(), Listener::local(0), None).unwrap();
    let address: SocketAddr = admin.url().strip_prefix("http://").unwrap().parse().unwrap();
    let file = admin.token_file().to_owned();
    let token = format!("Authorization: Bearer {}", fs::read_to_string(&file).unwrap().trim());
    let _client = reader(broker.address(), "a");

    assert!(request(address, "GET /api/v1/status", &[&token], "").text().contains("\"online\":1"));
    assert_eq!(request(address, "GET /api/v1/status", &[], "").status, 401);
    assert_eq!(request(address, "POST /api/v1/reload", &[&token], "").status, 409);
    assert_eq!(["GET /", "GET /metrics"].map(|it| request(address, it, &[], "").status), [200; 2]);
    let link = admin.sign_in_link().unwrap();
    let code = format!("{{\"code\":\"{}\"}}", link.split_once("#code=").unwrap().1);
    let json = ["Content-Type: application/json"];
    assert_eq!(request(address, "POST /api/v1/sign-in", &json, &code).status, 200);

    drop(admin);
    eventually(|| TcpStream::connect(address).is_err());
    assert!(!file.exists() && broker.handle().clients().is_ok());
    let unix = Listener::new(Address::Unix("socket".into()), 0);
    assert!(Admin::start(broker.handle(), unix, None).is_err());
}
