//! The keywords, the files that they name, and the same settings in a program.

use culex::client::{Client, Password};
use culex::codec::ReasonCode;
use culex::login::{Jwt, Service};
use culex::{Address, Config, Listener, Server};
use serde_json::json;

use crate::broker::{Broker, bearing, site};
use crate::issuer::{Issuer, SECRET, hs256};
use crate::support::library::options;
use crate::support::program::{Ran, feed};
use crate::support::server::config;
use crate::support::web::{Web, status};

fn test_config(lines: &str, file: &str) -> Ran {
    feed(site(lines, &[("f", file)]).command().arg("--test-config"), "")
}

#[test]
fn a_line_that_is_unsafe_or_of_no_effect_is_a_fault() {
    let cases = [
        ("auth_url http://192.0.2.1/", "auth_allow_plain_http"),
        ("auth_url example.test/login", "takes an `https://` or `http://` URL"),
        ("auth_header_file f", "needs an `auth_url`"),
        ("jwt_keys http://192.0.2.1/", "needs https://"),
        ("jwt_audience mqtt", "without `jwt_keys` or `jwt_secret_file`"),
    ];
    for (line, cause) in cases {
        let error = format!("listener 1883\n{line}").parse::<Config>().unwrap_err().to_string();
        assert!(error.contains(":2: ") && error.contains(cause), "{error}");
    }
    "auth_url http://192.0.2.1/\nauth_allow_plain_http true".parse::<Config>().unwrap();
}

#[test]
fn a_file_that_cannot_serve_is_a_fault() {
    let issuer = Issuer::new("a");
    let cases = [
        ("jwt_keys missing", "", "cannot read jwt_keys missing"),
        ("jwt_keys f", "", "neither a JWKS nor PEM"),
        ("jwt_keys f", "{\n\"keys\": [", "damaged at line 2"),
        ("jwt_keys f", r#"{"jwks_uri": ""}"#, "OpenID configuration"),
        ("jwt_keys f", &issuer.key.serialize_pem(), "private key"),
        ("jwt_keys f", &(issuer.pem() + &issuer.pem()[..40]), "PEM section 2"),
        ("jwt_secret_file f", &format!("{}\r\n", &SECRET[..31]), "has 31 bytes"),
        ("jwt_secret_file f", &issuer.pem(), "belongs in jwt_keys"),
        (
            "auth_url http://localhost\nauth_header_file f",
            "\nBearer x",
            "line 2: expected `Name: value`",
        ),
        ("auth_url https://localhost\nauth_cafile f", "", "no certificate"),
    ];
    for (lines, file, cause) in cases {
        let ran = test_config(lines, file);
        assert!(ran.code != Some(0) && ran.err.contains(cause), "{cause}: {ran:?}");
    }
}

#[test]
fn testing_a_configuration_asks_no_server() {
    let web = Web::new(status(204));
    let ran = test_config(&format!("jwt_keys http://{0}\nauth_url http://{0}", web.address), "");
    assert_eq!((ran.code, web.connections()), (Some(0), 0), "{ran:?}");
}

#[test]
fn a_secret_is_the_same_whichever_editor_saved_it() {
    for file in [format!("{SECRET}\n"), format!("\u{FEFF}{SECRET}\r\n\r\n")] {
        let broker = Broker::new("jwt_secret_file f", &[("f", &file)]);
        broker.admits(&bearing(&hs256(SECRET, json!({}))));
        assert_eq!(broker.answers(&bearing(&hs256(&file, json!({})))), ReasonCode::NotAuthorized);
    }
}

#[test]
fn each_listener_may_have_its_own_sources() {
    let text =
        "per_listener_settings true\nlistener 1\njwt_keys k\nlistener 2\nauth_url http://[::1]";
    let listeners = text.parse::<Config>().unwrap().listeners;
    let sources: Vec<_> =
        listeners.iter().map(|it| (it.jwt.is_some(), it.login_service.is_some())).collect();
    assert_eq!(sources, [(true, false), (false, true)]);
}

#[test]
fn a_program_has_the_same_settings_and_checks() {
    let (site, mut jwt) = (site("", &[("f", SECRET)]), Jwt::default());
    let mut listener = Listener::new(Address::Host("127.0.0.1".into()), 0);
    jwt.secret_file = Some(site.path("f"));
    listener.jwt = Some(jwt);
    let broker = Server::start(config(listener.clone())).unwrap();
    let mut options = options(broker.address());
    assert!(Client::connect_with(options.clone()).is_err());
    options.password = Some(Password::new(hs256(SECRET, json!({}))));
    Client::connect_with(options).unwrap();

    listener.login_service = Some(Service::new("http://192.0.2.1".parse().unwrap()));
    assert!(config(listener).check().unwrap_err().to_string().contains("unencrypted"));
}
