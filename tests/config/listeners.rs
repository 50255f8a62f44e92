//! Which ports a file opens, and what they speak.

use culex::{
    Address, CertificateName, Config, Family, Listener, Proxy, QoS, Tls, Version, WebSocket,
};

use crate::{anonymous, faults, load, refused};

const TLS: &str = "listener 1\ncertfile server.crt\nkeyfile server.key";

#[test]
fn a_file_with_no_listener_serves_this_machine_alone() {
    assert_eq!(load(""), Config::local(1883));
    assert_eq!(anonymous("allow_anonymous false"), [false]);

    let mut expected = Listener::local(1883);
    expected.max_connections = Some(5);
    expected.policy.max_topic_alias = 0;
    assert_eq!(load("max_connections 5\nmax_topic_alias 0").listeners, [expected]);
}

#[test]
fn listener_options_go_to_the_listener_above() {
    let config = load(
        "listener 1883
         protocol mqtt
         max_connections 20
         maximum_qos 1
         listener 1884 ::1 # a comment
         max_topic_alias 3
         max_topic_alias_broker 4
         allow_zero_length_clientid false
         auto_id_prefix guest #",
    );
    let mut first = Listener::new(Address::Any, 1883);
    first.max_connections = Some(20);
    first.policy.max_qos = QoS::AtLeastOnce;
    let mut second = Listener::new(Address::Host("::1".into()), 1884);
    second.policy.max_topic_alias = 3;
    second.policy.max_topic_alias_broker = 4;
    for listener in [&mut first, &mut second] {
        listener.policy.allow_zero_length_clientid = false;
        listener.policy.auto_id_prefix = "guest #".into();
    }
    assert_eq!(config.listeners, [first, second]);
}

#[test]
fn options_above_the_first_listener_open_the_default_one_as_in_mosquitto_2_0() {
    assert_eq!(load("protocol mqtt\nmax_connections -1\nlistener 1883"), load("listener 1883"));

    let mut default = Listener::new(Address::Any, 1883);
    default.max_connections = Some(9);
    let listeners = load("max_connections 9\nlistener 1884").listeners;
    assert_eq!(listeners, [Listener::new(Address::Any, 1884), default]);

    let [fault] = &faults("max_qos 1\nlistener 1883")[..] else { panic!() };
    assert!(fault.starts_with("1: ") && fault.contains("move it below"), "{fault}");
}

#[test]
fn a_misplaced_listener_allow_anonymous_opens_nothing() {
    assert_eq!(
        faults("listener_allow_anonymous true\nlistener 1884 127.0.0.1"),
        [
            "1: `listener_allow_anonymous` must stand below the `listener` it is for, in the same file"
        ]
    );
}

#[test]
fn port_and_bind_address_open_the_default_listener_with_the_options_around_them() {
    assert_eq!(load("port 1884"), load("listener 1884"));
    assert_eq!(load("bind_address ::1"), load("listener 1883 ::1"));
    assert_eq!(
        load("max_topic_alias 1\nport 5\nmax_qos 0\nlistener 6"),
        load("listener 6\nlistener 5\nmax_topic_alias 1\nmax_qos 0")
    );
    refused("port 5\nlistener 5", 1, "has the same address");
}

#[test]
fn an_option_whose_listener_depends_on_mosquittos_version_is_refused() {
    assert_eq!(load("listener 6\nport 5").listeners.len(), 2);
    refused("listener 6\nport 5\nmax_qos 0", 3, "could be for");
}

#[test]
fn port_0_and_a_path_is_a_unix_socket() {
    let expected = Listener::new(Address::Unix("/run/mqtt.sock".into()), 0);
    assert_eq!(load("listener 0 /run/mqtt.sock").listeners, [expected]);
    refused("listener 0 a.sock\nlistener 0 a.sock", 2, "has the same address");
}

#[test]
fn two_listeners_share_a_port_by_family_or_device() {
    let file = "listener 1\nsocket_domain ipv4\nlistener 1\nsocket_domain IPv6";
    let families: Vec<_> = load(file).listeners.iter().map(|it| it.socket_domain).collect();
    assert_eq!(families, [Some(Family::V4), Some(Family::V6)]);
    let file = "listener 1\nbind_interface eth0\nlistener 1\nbind_interface wg0";
    assert_eq!(load(file).listeners[1].bind_interface.as_deref(), Some("wg0"));
}

#[test]
fn each_transport_option_sets_its_field() {
    let config = load(format!(
        "{TLS}
         cafile my ca.crt
         capath roots
         crlfile ca.crl
         require_certificate true
         disable_client_cert_date_checks true
         use_subject_as_username true
         use_username_as_clientid true
         tls_version TLSv1.3
         ciphers A:B
         ciphers_tls1.3 C
         protocol websockets
         websockets_origin https://a
         websockets_origin https://b
         enable_proxy_protocol 1
         accept_protocol_versions 4, 5
         mount_point site/"
    ));
    let mut tls = Tls::new("server.crt", "server.key");
    tls.cafile = Some("my ca.crt".into());
    tls.capath = Some("roots".into());
    tls.crlfile = Some("ca.crl".into());
    tls.require_certificate = true;
    tls.disable_client_cert_date_checks = true;
    tls.only_tls13 = true;
    tls.ciphers = Some("A:B".into());
    tls.ciphers_tls13 = Some("C".into());
    let mut websocket = WebSocket::default();
    websocket.origins = vec!["https://a".into(), "https://b".into()];

    let mut expected = Listener::new(Address::Any, 1);
    (expected.tls, expected.websocket) = (Some(tls), Some(websocket));
    expected.proxy = Some(Proxy::V1);
    expected.policy.username_from_certificate = Some(CertificateName::Subject);
    expected.policy.use_username_as_clientid = true;
    expected.policy.accept_protocol_versions = vec![Version::V311, Version::V5];
    expected.policy.mount_point = Some("site/".into());
    assert_eq!(config.listeners, [expected]);
}

#[test]
fn a_hint_of_tls_never_gives_a_plain_port() {
    for hint in [
        "certfile a",
        "keyfile a",
        "cafile a",
        "capath a",
        "crlfile a",
        "tls_version tlsv1.2",
        "ciphers HIGH",
        "ciphers_tls1.3 a",
        "require_certificate true",
        "use_identity_as_username true",
        "use_subject_as_username true",
        "disable_client_cert_date_checks true",
    ] {
        refused(&format!("listener 1\n{hint}"), 2, "plain text");
        refused(hint, 1, "plain text");
    }
    assert_eq!(load("listener 1\nrequire_certificate false"), load("listener 1"));
    refused(&format!("{TLS}\nrequire_certificate true"), 4, "`cafile` or `capath`");
}

#[test]
fn behind_a_version_2_proxy_the_certificate_is_the_proxys_to_check() {
    let file = "listener 1\nenable_proxy_protocol 2\nproxy_protocol_v2_require_tls true\n\
                require_certificate true\nuse_identity_as_username true";
    let listener = &load(file).listeners[0];
    assert_eq!(listener.proxy, Some(Proxy::V2 { require_tls: true, require_certificate: true }));
    assert_eq!(listener.policy.username_from_certificate, Some(CertificateName::CommonName));
    assert_eq!(listener.tls, None);

    refused(&format!("{TLS}\nenable_proxy_protocol 2"), 2, "the proxy ends TLS");
    refused("listener 1\nproxy_protocol_v2_require_tls true", 2, "`enable_proxy_protocol 2`");
}
