//! Logins that an HTTP service decides.

use std::sync::{Arc, RwLock};

use culex::client::{Client, Options, Password, Tls};
use culex::codec::ReasonCode::{self, NotAuthorized, ServerUnavailable, Success};
use serde_json::json;

use crate::broker::{Broker, bearing, by_method, connack, may_publish, site};
use crate::issuer::{SECRET, from_now, hs256};
use crate::support::admin::AdminBroker;
use crate::support::certificates::{Party, ca, plain};
use crate::support::library::options;
use crate::support::socket::refusing_address;
use crate::support::wait::eventually;
use crate::support::web::{Web, ok, response, status};
use crate::support::{Got, Hello, hello};

fn broker(lines: &str, files: &[(&str, &str)]) -> (Broker, Web) {
    let web = Web::new(status(204));
    (Broker::new(&format!("auth_url http://{}/login?v=1\n{lines}", web.address), files), web)
}

fn bob() -> Hello {
    hello("").user("bob").password("secret")
}

fn form(body: &str) -> String {
    response(200, "Content-Type: application/x-www-form-urlencoded\r\n", body)
}

#[test]
fn the_service_is_sent_the_login_and_the_headers_over_one_connection() {
    let (broker, web) = broker("auth_header_file h", &[("h", "\u{FEFF}# Ours\r\nX-Key:  k1 \r\n")]);
    broker.admits(&hello("d1").user("bob").password("p\"ä\\"));
    let request = &web.requests()[0];
    let expected = json!({
        "clientid": "d1", "username": "bob", "password": "p\"ä\\", "peerhost": "127.0.0.1",
        "cert_common_name": "",
    });
    assert_eq!(request.body, expected);
    for line in ["POST /login?v=1 HTTP/1.1", "x-key: k1", "content-type: application/json"] {
        assert!(request.head.lines().any(|it| it == line), "{}", request.head);
    }

    broker.reload();
    broker.admits(&bob());
    assert_eq!(web.connections(), 1);
    broker.0.site.write("h", "X-Key: k2");
    broker.reload();
    broker.admits(&bob());
    assert!(web.requests()[2].head.contains("x-key: k2"));
}

#[test]
fn each_answer_means_what_it_does_to_emqx() {
    let web = Web::new(status(204));
    let lines =
        format!("auth_url http://{}\npassword_file passwd\nauth_order auth_url", web.address);
    let site = site(&lines, &[]);
    site.set_user("bob");
    let broker = Broker(AdminBroker::on(site));
    // The first client is one that the next source knows, and the second is not.
    let (allow, deny, ignore) = ([Success; 2], [NotAuthorized; 2], [Success, NotAuthorized]);
    let cases: [(String, [ReasonCode; 2]); _] = [
        (status(204), allow),
        (ok(json!({"result": "allow", "client_attrs": {}})), allow),
        (form("result=allow&is_superuser=false"), allow),
        (ok(json!({"result": "deny"})), deny),
        (form("result=deny"), deny),
        (ok(json!({"result": "allow", "expire_at": from_now(-1)})), deny),
        (ok(json!({"result": "ignore"})), ignore),
        (ok("{}"), ignore),
        (status(401), ignore),
        (status(404), ignore),
    ];
    for (response, codes) in cases {
        web.answer(response.clone());
        assert_eq!([bob(), bob().user("eve")].map(|it| broker.answers(&it)), codes, "{response}");
    }
}

#[test]
fn an_answer_gives_permissions_and_an_end() {
    let (broker, web) = broker("acl_file acl", &[("acl", "user bob\ntopic file")]);
    let cases = [
        (ok(json!({"result": "allow", "is_superuser": false})), [true, false, false]),
        (ok(json!({"result": "allow", "acl": {"pub": ["own"]}})), [false, true, false]),
        (ok(json!({"result": "allow", "is_superuser": true, "acl": []})), [true; 3]),
        (form("result=allow&is_superuser=true"), [true; 3]),
    ];
    for (response, allowed) in cases {
        web.answer(response);
        let mut peer = broker.admits(&bob());
        assert_eq!(["file", "own", "other"].map(|it| may_publish(&mut peer, it)), allowed);
    }
    web.answer_by(|_| ok(json!({"result": "allow", "expire_at": from_now(3)})));
    assert_eq!(broker.admits(&bob()).next().unwrap(), Got::Disconnect(NotAuthorized));
}

#[test]
fn a_failure_admits_nobody_and_is_shown_until_it_is_over() {
    let (broker, web) = broker("allow_anonymous true", &[]);
    let elsewhere = Web::new(status(204));
    let cases = [
        (status(500), "500 Internal"),
        (status(429), "429 Too Many"),
        (response(307, &format!("Location: http://{}/\r\n", elsewhere.address), ""), "307"),
        (ok("allow"), "not a JSON object"),
        (ok(json!({"result": true})), "`result`"),
        (ok(json!({"result": "allow", "acl": {"publish": []}})), "`acl`"),
        (ok(json!({"result": "allow", "expire_at": from_now(60) * 1000})), "`expire_at`"),
        (ok(json!({"result": "allow", "more": "x".repeat(2 << 20)})), "larger than"),
        ("SSH-2.0\r\n".into(), "HTTP"),
        (String::new(), "closed"),
    ];
    for (response, cause) in cases {
        web.answer(response);
        assert_eq!(broker.answers(&bob()), ServerUnavailable, "{cause}");
        assert!(broker.warnings().contains(cause), "{cause}: {}", broker.warnings());
        web.answer(status(204));
        broker.admits(&bob());
        assert!(!broker.warnings().contains("auth_url"));
    }
    assert_eq!(elsewhere.connections(), 0);

    let (address, _socket) = refusing_address();
    broker.reload_with(&format!("auth_url http://{address}"));
    assert_eq!(broker.answers(&bob()), ServerUnavailable);
    assert!(broker.warnings().contains("refused"), "{}", broker.warnings());
}

#[test]
fn a_slow_service_holds_up_no_other_client() {
    let lines =
        "jwt_secret_file secret\nauth_timeout 1h\nauth_max_requests 2\nmax_pending_connections 40";
    let (broker, web) = broker(lines, &[("secret", SECRET)]);
    let (mut connected, gate) = (broker.admits(&bob()), Arc::new(RwLock::new(())));
    let (closed, at_gate) = (gate.write().unwrap(), Arc::clone(&gate));
    web.answer_by(move |_| at_gate.read().map(|_| status(204)).unwrap());

    // One address may have half of the service's quarter of the pending connections.
    let mut waiting: Vec<_> = (0..5).map(|_| broker.knock(&bob())).collect();
    eventually(|| web.requests().len() == 3);
    assert!(may_publish(&mut connected, "still/here"));
    (0..100).for_each(|_| assert_eq!(broker.answers(&bob()), ServerUnavailable));
    assert!(may_publish(&mut broker.admits(&bearing(&hs256(SECRET, json!({})))), "new"));
    assert!(broker.warnings().contains("max_pending_connections"));
    assert_eq!(web.requests().len(), 3);

    drop(closed);
    assert!(waiting.iter_mut().all(|peer| connack(peer) == Success));
}

#[test]
fn a_service_that_hangs_is_timed_out() {
    let (broker, web) = broker("auth_timeout 200ms\nauth_max_requests 2", &[]);
    let silent = |_: &_| loop {
        std::thread::park();
    };
    web.answer_by(silent);
    let mut crowd: Vec<_> = (0..20).map(|_| broker.knock(&bob())).collect();
    assert!(crowd.iter_mut().all(|peer| connack(peer) == ServerUnavailable));

    web.answer("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{\"result\": \"allow\"}".into());
    assert_eq!(broker.answers(&bob()), ServerUnavailable);
    assert!(broker.warnings().contains("not answered within 200ms"));
    web.answer(status(204));
    eventually(|| broker.answers(&bob()) == Success);
}

#[test]
fn what_json_cannot_carry_is_not_sent() {
    let (mut broker, web) = broker("", &[]);
    assert_eq!(
        broker.answers(&by_method("SCRAM-SHA-1", "n,,")),
        ReasonCode::BadAuthenticationMethod
    );
    let mut options = options(broker.address());
    options.password = Some(Password::new(*b"\xFF\xFE"));
    assert!(Client::connect_with(options).is_err());
    broker.0.culex.await_line("its password is not UTF-8");
    assert_eq!(web.connections(), 0);
}

#[test]
fn a_service_behind_tls_is_told_the_name_in_a_clients_certificate() {
    let root = Party::self_signed("root", ca);
    let [server, device] = ["server", "device-7"].map(|name| root.issue(name, plain));
    let web = Web::with_tls(&server, status(204));
    let lines = format!(
        "listener 0 127.0.0.1\ncertfile server.crt\nkeyfile server.key\ncafile ca\n\
         require_certificate true\nauth_url https://me:pw@localhost:{}\nauth_cafile ca",
        web.address.port()
    );
    let site = site(&lines, &[("ca", &root.pem())]);
    for (name, party) in [("server", &server), ("device", &device)] {
        site.write(&format!("{name}.crt"), &party.pem());
        site.write(&format!("{name}.key"), &party.key.serialize_pem());
    }
    let broker = AdminBroker::on(site);
    let (port, mut tls) = (broker.culex.addresses()[1].port(), Tls::default());
    tls.cafile = Some(broker.site.path("ca"));
    tls.identity = Some((broker.site.path("device.crt"), broker.site.path("device.key")));
    let mut options = Options::new(&format!("mqtts://localhost:{port}")).unwrap();
    options.tls = Some(tls);
    Client::connect_with(options).unwrap();
    assert_eq!(web.requests()[0].body["cert_common_name"], "device-7");
    assert!(web.requests()[0].head.contains("authorization: Basic bWU6cHc="));
}
