//! The clients that were not let in, as the API and `culex ctl` show them.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use openssl::ssl::{Ssl, SslContext, SslFiletype, SslMethod};
use serde_json::{Value, json};

use crate::ctl::{complaint, said};
use crate::support::admin::{AdminBroker, HOSTILE, LISTENERS, column, encode};
use crate::support::certificates::{Party, ca, plain};
use crate::support::peer::Peer;
use crate::support::program::Site;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::{Hello, hello};

fn refuse(broker: &AdminBroker, hello: Hello) {
    assert!(Peer::on(dial(broker.culex.addresses()[0])).greet(hello).is_err());
}

#[test]
fn refused_clients_are_paged_searched_and_explained() {
    let broker = AdminBroker::new("users_file users.json");
    let (_, pump) = broker.call("POST", "/users", json!({ "name": "pump" }));
    for (id, user) in [(HOSTILE, "eve"), ("Pump-7", "pump"), ("", "eve"), ("Pump-7", "pump")] {
        refuse(&broker, hello(id).user(user).password("wrong"));
    }
    let (mut causes, mut after) = (Vec::new(), String::new());
    loop {
        let page = broker.get(&format!("/refused?limit=1{after}"));
        assert_eq!(page["total"], 3);
        causes.push(column(&page, "cause").concat());
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={}", encode(next));
    }
    causes.sort();
    assert_eq!(causes, ["unknown_user", "unknown_user", "wrong_password"]);
    assert_eq!(broker.call("GET", "/refused?after=x", Value::Null).0, 400);
    let exact = broker.get(&format!("/refused?client={}", encode(HOSTILE)));
    assert_eq!(column(&exact, "client"), [HOSTILE]);
    let found = broker.get("/refused?search=%20PUMP-%09");
    assert_eq!([&found["total"], &found["items"][0]["attempts"]], [1, 2]);

    let table = said(broker.ctl(&["refused"]));
    assert!(table.lines().count() == 4 && !table.contains('\u{202e}'), "{table}");
    let own_page = complaint(&mut broker.ctl(&["clients", "Pump-7"]));
    assert!(own_page.contains("not authorised: its password is wrong."), "{own_page}");
    assert!(complaint(&mut broker.ctl(&["clients", "nobody"])).contains("no client with that id"));
    assert!(said(broker.ctl(&["status"])).contains("Refused clients  3;"));

    let right = hello("Pump-7").user("pump").password(pump["password"].as_str().unwrap());
    let _pump = Peer::on(dial(broker.culex.addresses()[0])).greet(right).unwrap();
    assert!(broker.get("/refused?client=Pump-7")["items"][0]["admitted_at"].is_u64());
    assert_eq!(broker.get("/status")["refused_clients"], 2);
    assert_eq!(column(&broker.get("/users?search=%20pump%20"), "name"), ["pump"]);
}

/// A socket that fails as soon as the other end has answered.
#[derive(Debug)]
struct Quitter(TcpStream);

impl Read for Quitter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).and(Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl Write for Quitter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[test]
fn a_failed_handshake_is_listed_with_its_cause_and_a_port_check_is_not() {
    let site = Site::new(&format!(
        "{LISTENERS}listener 0 127.0.0.1\ncertfile server.pem\nkeyfile server.key\n\
         cafile ca.pem\ncrlfile crl.pem\nrequire_certificate true"
    ));
    let root = Party::self_signed("root", ca);
    let (server, device) = (root.issue("server", plain), root.issue("device", plain));
    site.write("ca.pem", &root.pem());
    site.write("crl.pem", &root.revoke(&[&device], 2999));
    for (name, party) in [("server", server), ("device", device)] {
        site.write(&format!("{name}.pem"), &party.pem());
        site.write(&format!("{name}.key"), &party.key.serialize_pem());
    }
    let broker = AdminBroker::on(site);
    let port = broker.culex.addresses()[1];
    let after = |attempts: u64| {
        eventually(|| broker.get("/refused")["items"][0]["attempts"] == attempts);
        broker.get("/refused")["items"][0].take()
    };
    drop(dial(port));

    let mut client = SslContext::builder(SslMethod::tls()).unwrap();
    client.set_certificate_chain_file(broker.site.path("device.pem")).unwrap();
    client.set_private_key_file(broker.site.path("device.key"), SslFiletype::PEM).unwrap();
    let stream = Ssl::new(&client.build()).unwrap().connect(dial(port));
    assert!(stream.is_ok_and(|mut it| it.read(&mut [0]).is_err()));
    let entry = after(1);
    assert_eq!((&entry["cause"], &entry["client"]), (&json!("certificate"), &Value::Null));
    assert!(entry["reason"].as_str().unwrap().ends_with("is revoked"), "{entry}");

    assert!(Peer::on(dial(port)).greet("plain").is_err());
    assert_eq!(after(2)["cause"], "tls");
    let client = SslContext::builder(SslMethod::tls()).unwrap().build();
    assert!(Ssl::new(&client).unwrap().connect(Quitter(dial(port))).is_err());
    assert!(after(3)["reason"].as_str().unwrap().contains("did not finish the TLS handshake"));
}
