//! No secret reaches the log, a trace, the metrics or the API.

use std::io::BufRead;

use culex::Config;
use culex::codec::ReasonCode;
use rustix::process::Signal;
use serde_json::json;

use crate::broker::{Broker, bearing, renew, site};
use crate::issuer::{Issuer, SECRET, hs256};
use crate::support::admin::AdminBroker;
use crate::support::web::{Web, ok, response};
use crate::support::{Got, hello, msg};

/// Every secret but the tokens and their key has this in it.
const MARK: &str = "hush";

#[test]
fn no_secret_is_shown_anywhere() {
    let web = Web::new(String::new());
    web.answer_by(|request| match request.body["password"].as_str() {
        Some("hush-good") => ok(json!({"result": "allow"})),
        Some("hush-echo") => ok(&request.body["password"]),
        _ => response(500, "", &request.body.to_string()),
    });
    let url = format!("http://hush:hush@{}/hush?key=hush", web.address);
    let lines = format!("auth_url {url}\nauth_header_file h\njwt_keys {url}\njwt_secret_file s");
    let site = site(&lines, &[("h", "X-Key: hush"), ("s", SECRET)]);
    let mut broker = Broker(AdminBroker::around(site.start(&["-v"]), site));
    let trace = broker.0.open("GET", "/trace?client=c", "").body;

    let tokens = [
        hs256(SECRET, json!({"note": MARK})),
        hs256(SECRET, json!({"exp": 1})),
        hs256("wrong", json!({"sub": MARK})),
        Issuer::new(MARK).token(),
    ];
    let passwords = tokens.iter().map(String::as_str).chain(["hush-good", "hush-echo", "hush-bad"]);
    let admitted =
        passwords.filter(|it| broker.answers(&hello("c").password(it)) == ReasonCode::Success);
    assert_eq!(admitted.count(), 2);
    let method = culex::codec::Property::AuthenticationMethod("JWT");
    let mut peer = broker.admits(&hello("c").password(&tokens[0]).with(method));
    assert_eq!(renew(&mut peer, &tokens[0]), Got::Auth(ReasonCode::Success));
    peer.publish(msg("the/end", "").qos(1));
    broker.admits(&bearing(&tokens[0]));

    let mut shown: String =
        trace.lines().map(Result::unwrap).take_while(|it| !it.contains("the/end")).collect();
    assert!(shown.contains("CONNECT") && broker.warnings().contains("auth_url"), "{shown}");
    shown.extend(
        ["/status", "/clients", "/client?id=c", "/refused"].map(|it| broker.0.get(it).to_string()),
    );
    shown += &broker.0.request("GET /metrics", &[], "").text();
    shown += &format!("{:?}", lines.parse::<Config>().unwrap());
    shown += &format!("auth_url {url} x").parse::<Config>().unwrap_err().to_string();
    broker.0.culex.signal(Signal::TERM);
    while broker.0.culex.read_line() {}
    shown += &broker.0.culex.log;

    let parts = tokens.iter().flat_map(|token| token.split('.').skip(1));
    for secret in parts.chain([MARK, SECRET, "aHVzaDpodXNo"]) {
        assert!(!shown.contains(secret), "{secret} is in:\n{shown}");
    }
}
