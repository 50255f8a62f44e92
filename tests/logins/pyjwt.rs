//! Keys and tokens from an independent library, which `.ci/install` puts in `target/interop`.

use std::path::Path;
use std::process::Command;

use culex::codec::ReasonCode;
use serde_json::Value;

use crate::broker::{Broker, bearing, may_publish, site};
use crate::support::Got;
use crate::support::program::feed;
use crate::support::wait::eventually;
use crate::support::web::{Web, ok};

/// New keys in each format, and a token for each algorithm. The keys' ids begin with `name`.
fn issue(name: &str) -> Value {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", root.join("target/interop/python"));
    serde_json::from_str(&feed(python.arg(root.join("tests/logins/issue.py")).arg(name), "").ok())
        .unwrap()
}

fn text<'a>(issued: &'a Value, field: &str) -> &'a str {
    issued[field].as_str().unwrap()
}

fn tokens<'a>(issued: &'a Value, field: &str) -> Vec<&'a str> {
    issued[field].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs PyJWT"]
fn every_algorithm_works_from_files_through_a_change_of_keys() {
    let [old, new] = ["old", "new"].map(issue);
    let all = |issued| [tokens(issued, "signed"), tokens(issued, "with_secret")].concat();
    assert_eq!(all(&old).len(), 12);
    for format in ["jwks", "pem", "certificates"] {
        let files = [("keys", text(&old, format)), ("secret", text(&old, "secret"))];
        let broker =
            Broker::new("jwt_keys keys\njwt_secret_file secret\njwt_audience mqtt", &files);
        let mut peers: Vec<_> = all(&old).iter().map(|it| broker.admits(&bearing(it))).collect();
        assert!(peers.iter_mut().all(|it| may_publish(it, "alice/a") && !may_publish(it, "bob/a")));
        for token in [all(&new), tokens(&old, "bad")].concat() {
            assert_eq!(broker.answers(&bearing(token)), ReasonCode::NotAuthorized, "{token}");
        }

        broker.0.site.write("keys", text(&new, format));
        broker.0.site.write("secret", text(&new, "secret"));
        broker.reload();
        all(&new).iter().for_each(|it| _ = broker.admits(&bearing(it)));
        for peer in &mut peers {
            assert_eq!(peer.next().unwrap(), Got::Disconnect(ReasonCode::NotAuthorized));
        }
    }
}

#[test]
#[ignore = "needs PyJWT"]
fn every_algorithm_works_from_a_url_through_a_change_of_keys() {
    let [old, new] = ["old", "new"].map(issue);
    let web = Web::new(ok(text(&old, "jwks")));
    let lines =
        format!("jwt_keys http://{}\njwt_keys_refresh 100ms\njwt_audience mqtt", web.address);
    let broker = Broker::new(&lines, &[]);
    tokens(&old, "signed").iter().for_each(|it| _ = broker.admits(&bearing(it)));
    web.answer(ok(text(&new, "jwks")));
    for token in tokens(&old, "signed") {
        eventually(|| broker.answers(&bearing(token)) == ReasonCode::NotAuthorized);
    }
    tokens(&new, "signed").iter().for_each(|it| _ = broker.admits(&bearing(it)));
}

#[test]
#[ignore = "needs PyJWT"]
fn a_weak_rsa_key_is_a_fault() {
    let site = site("jwt_keys keys", &[("keys", text(&issue("a"), "weak_pem"))]);
    let ran = feed(site.command().arg("--test-config"), "");
    assert!(ran.code != Some(0) && ran.err.contains("RSA of 2,048"), "{ran:?}");
}

#[test]
#[ignore = "needs PyJWT and mosquitto_pub"]
fn mosquittos_client_presents_a_token_in_either_place() {
    let issued = issue("a");
    let broker = Broker::new("jwt_keys keys\njwt_audience mqtt", &[("keys", text(&issued, "pem"))]);
    let (token, port) = (tokens(&issued, "signed")[0], broker.address().port().to_string());
    let mut reader = broker.admits(&bearing(token)).subscribed("alice/#", 0);
    let method = ["-V", "5", "-D", "connect", "authentication-method", "JWT"];
    let by_method = [&method[..], &["-D", "connect", "authentication-data", token]].concat();
    for login in [&["-u", "any", "-P", token][..], &by_method] {
        let mut command = Command::new("mosquitto_pub");
        command.args(["-h", "127.0.0.1", "-p", &port, "-t", "alice/a", "-m", "1"]).args(login);
        feed(&mut command, "").ok();
        assert_eq!(reader.take(1)[0].topic, "alice/a");
    }
}
