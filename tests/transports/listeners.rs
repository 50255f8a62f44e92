//! Unix sockets, and which addresses a listener binds.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::net::{UnixListener, UnixStream};

use culex::{Address, Family, Listener, Server};

use crate::pki::{Pki, TLS13};
use crate::rig::{Broker, PATIENCE, PINGREQ, PINGRESP, Talk, config, listener};

const LOOPBACK_DEVICE: &str = if cfg!(target_os = "linux") { "lo" } else { "lo0" };

fn refusal(listener: Listener) -> String {
    Server::bind(config(listener)).unwrap_err().to_string()
}

#[test]
fn a_unix_socket_replaces_only_a_stale_one_and_is_removed_at_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mqtt.sock");
    let unix = || listener(|listener| listener.address = Address::Unix(path.clone()));

    drop(UnixListener::bind(&path).unwrap());
    let broker = Broker::start(unix());
    assert!(refusal(unix()).contains("another program is listening"));
    assert!(UnixStream::connect(&path).unwrap().gets_in());
    drop(broker);
    assert!(!path.exists());

    fs::write(&path, "precious").unwrap();
    assert!(refusal(unix()).contains("not a socket"));
    assert_eq!(fs::read(&path).unwrap(), b"precious");
}

#[test]
fn a_device_and_a_family_narrow_the_addresses() {
    let broker = Broker::start(listener(|listener| {
        listener.address = Address::Any;
        listener.bind_interface = Some(LOOPBACK_DEVICE.into());
        listener.socket_domain = Some(Family::V4);
    }));
    let ips: Vec<_> = broker.addresses.iter().map(|address| address.ip()).collect();
    assert_eq!(ips, [Ipv4Addr::LOCALHOST]);
    assert!(broker.dial().gets_in());

    let error = refusal(listener(|it| it.socket_domain = Some(Family::V6)));
    assert!(error.contains("no address that its socket_domain allows"), "{error}");
    let error = refusal(listener(|it| it.bind_interface = Some("nothing0".into())));
    assert!(error.contains("does not exist") && error.contains(LOOPBACK_DEVICE), "{error}");
    let error = refusal(listener(|it| {
        it.address = Address::Host("127.0.0.99".into());
        it.bind_interface = Some(LOOPBACK_DEVICE.into());
    }));
    assert!(error.contains("no address that its bind_interface allows"), "{error}");
}

#[test]
fn a_reload_keeps_only_the_connections_that_meet_the_new_tls_settings() {
    let pki = Pki::new();
    let roots = pki.write("ca.crt", pki.root.pem());
    let broker = Broker::start(listener(|_| ()));
    let reload = |listener| {
        broker.handle.reload(config(listener)).unwrap();
        assert!(broker.handle.ping(PATIENCE));
    };
    let mut plain = broker.dial();
    assert!(plain.gets_in());

    reload(pki.listener(|_| ()));
    let mut nameless = pki.client(broker.dial(), TLS13);
    assert!(plain.rest().is_empty() && nameless.gets_in() && !broker.dial().gets_in());
    broker.logged("its listener has been closed or changed");

    let moved = pki.write("moved.crt", fs::read(pki.folder.path().join("server.crt")).unwrap());
    reload(pki.listener(|tls| tls.certfile = moved));
    nameless.ask(PINGREQ, PINGRESP);

    reload(pki.listener(|tls| (tls.require_certificate, tls.cafile) = (true, Some(roots))));
    assert!(nameless.rest().is_empty() && !pki.client(broker.dial(), TLS13).gets_in());
}
