//! Keys at a URL.

use std::sync::{Arc, Mutex};

use culex::codec::ReasonCode;
use serde_json::json;

use crate::broker::{Broker, bearing, connack};
use crate::issuer::{Issuer, SECRET, hs256, jwks};
use crate::support::Got;
use crate::support::certificates::{Party, ca, plain};
use crate::support::wait::eventually;
use crate::support::web::{Web, ok, status};

#[test]
fn an_unknown_key_is_fetched_once_however_many_ask() {
    let [old, new, forged] = ["a", "b", "c"].map(Issuer::new);
    let web = Web::new(ok(jwks(&[&old])));
    let broker = Broker::new(&format!("jwt_keys http://{}/keys", web.address), &[]);
    let mut connected = broker.admits(&bearing(&old.token()));
    assert_eq!(web.requests().len(), 1);
    assert!(web.requests()[0].head.starts_with("GET /keys HTTP/1.1"));

    web.answer(ok(jwks(&[&new])));
    let mut forgers: Vec<_> = (0..50).map(|_| broker.knock(&bearing(&forged.token()))).collect();
    broker.admits(&bearing(&new.token()));
    assert!(forgers.iter_mut().all(|peer| connack(peer) == ReasonCode::NotAuthorized));
    // On a busy machine some may have come too late for the second fetch.
    assert!((2..=4).contains(&web.requests().len()));
    assert!(connected.ping());
}

#[test]
fn a_withdrawn_key_admits_nobody_and_a_reload_disconnects_its_clients() {
    let [old, new] = ["a", "b"].map(Issuer::new);
    let web = Web::new(ok(jwks(&[&old, &new])));
    let broker =
        Broker::new(&format!("jwt_keys http://{}\njwt_keys_refresh 50ms", web.address), &[]);
    let [mut first, mut second] = [&old, &new].map(|it| broker.admits(&bearing(&it.token())));
    web.answer(ok(jwks(&[&new])));
    eventually(|| broker.answers(&bearing(&old.token())) == ReasonCode::NotAuthorized);
    assert!(first.ping());
    broker.reload();
    assert_eq!(first.next().unwrap(), Got::Disconnect(ReasonCode::NotAuthorized));
    assert!(second.ping());
}

#[test]
fn the_last_good_keys_survive_an_outage_and_a_reload() {
    let [known, new] = ["a", "b"].map(Issuer::new);
    let web = Web::new(ok(jwks(&[&known])));
    let lines = |every| format!("jwt_keys http://{}\njwt_keys_refresh {every}", web.address);
    let broker = Broker::new(&lines("50ms"), &[]);
    broker.admits(&bearing(&known.token()));

    let failures =
        [(status(503), "503"), (ok("<html>"), "neither a JWKS"), (ok(jwks(&[])), "no public key")];
    for (response, cause) in failures {
        web.answer(response);
        eventually(|| broker.warnings().contains(cause));
        broker.admits(&bearing(&known.token()));
        assert_eq!(broker.answers(&bearing(&new.token())), ReasonCode::ServerUnavailable);
    }
    broker.reload_with(&lines("60ms"));
    broker.admits(&bearing(&known.token()));
    eventually(|| broker.warnings().contains("The last good ones stay in use"));

    web.answer(ok(jwks(&[&new])));
    eventually(|| !broker.warnings().contains("jwt_keys"));
    broker.admits(&bearing(&new.token()));
}

#[test]
fn logins_wait_for_the_first_fetch_and_hold_up_no_other() {
    let (issuer, gate) = (Issuer::new("a"), Arc::new(Mutex::new(())));
    let (web, keys, closed) = (Web::new(status(503)), ok(jwks(&[&issuer])), gate.lock().unwrap());
    let at_gate = Arc::clone(&gate);
    web.answer_by(move |_| at_gate.lock().map(|_| keys.clone()).unwrap());
    let lines = format!("jwt_keys http://{}\njwt_secret_file secret", web.address);
    let broker = Broker::new(&lines, &[("secret", SECRET)]);
    let mut waiting = broker.knock(&bearing(&issuer.token()));
    broker.admits(&bearing(&hs256(SECRET, json!({}))));
    drop(closed);
    assert_eq!(connack(&mut waiting), ReasonCode::Success);
}

#[test]
fn the_servers_certificate_must_be_from_the_ca_and_for_its_name() {
    let (issuer, root) = (Issuer::new("a"), Party::self_signed("root", ca));
    let web = Web::with_tls(&root.issue("keys", plain), ok(jwks(&[&issuer])));
    let start = |host, root: &Party| {
        let lines = format!("jwt_keys https://{host}:{}\njwt_keys_cafile ca", web.address.port());
        Broker::new(&lines, &[("ca", &root.pem())])
    };
    start("localhost", &root).admits(&bearing(&issuer.token()));
    for broker in [start("127.0.0.1", &root), start("localhost", &Party::self_signed("other", ca))]
    {
        assert_eq!(broker.answers(&bearing(&issuer.token())), ReasonCode::ServerUnavailable);
        assert!(broker.warnings().contains("invalid peer certificate"), "{}", broker.warnings());
    }
}
