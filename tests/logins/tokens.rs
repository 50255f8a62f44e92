//! Tokens that are checked against files.

use culex::codec::{Property, ReasonCode};
use serde_json::json;

use crate::broker::{Broker, bearing, by_method, connack, may_publish, renew, site};
use crate::issuer::{Issuer, SECRET, assemble, from_now, hs256, jwks};
use crate::support::admin::AdminBroker;
use crate::support::{Got, filter, hello, msg};

const DISMISSED: Got = Got::Disconnect(ReasonCode::NotAuthorized);

fn broker(lines: &str) -> (Broker, Issuer) {
    let issuer = Issuer::new("a");
    (Broker::new(&format!("jwt_keys keys\n{lines}"), &[("keys", &issuer.pem())]), issuer)
}

#[test]
fn the_user_is_the_tokens_whatever_name_the_client_gives() {
    let files = [("secret", SECRET), ("acl", "pattern readwrite users/%u")];
    let broker = Broker::new("jwt_secret_file secret\nacl_file acl", &files);
    let mut peer = broker.admits(&bearing(&hs256(SECRET, json!({}))).user("root"));
    assert!(may_publish(&mut peer, "users/alice") && !may_publish(&mut peer, "users/root"));

    broker.reload_with("jwt_secret_file secret\nacl_file acl\njwt_username_claim device");
    assert_eq!(peer.next().unwrap(), DISMISSED);
    let mut peer = broker.admits(&bearing(&hs256(SECRET, json!({"device": 7}))));
    assert!(may_publish(&mut peer, "users/7"));
}

#[test]
fn each_bad_token_is_refused_with_its_cause() {
    let (mut broker, issuer) = broker("");
    let (good, other) = (issuer.token(), issuer.sign(json!({"sub": "root"})));
    let spliced =
        format!("{}.{}", other.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1);
    let stranger = Issuer::new("a");
    let cases = [
        (assemble(json!({"alg": "none"}), json!({}), |_| Vec::new()), "it is not signed"),
        (assemble(json!({"alg": "EdDSA"}), json!({}), |_| Vec::new()), "signature is wrong"),
        (hs256(&issuer.pem(), json!({})), "no key is for its algorithm, HS256"),
        (issuer.sign_under(json!({"alg": "ES256"}), json!({})), "no key is for its algorithm"),
        (issuer.sign_under(json!({"alg": "XS1"}), json!({})), "algorithm is not supported"),
        (issuer.sign_under(json!({"alg": "EdDSA", "crit": ["x"]}), json!({})), "`crit`"),
        (
            stranger.sign_under(json!({"alg": "EdDSA", "jwk": stranger.jwk()}), json!({})),
            "is wrong",
        ),
        (spliced, "signature is wrong"),
        (issuer.sign(json!({"exp": null})), "it has no `exp`"),
        (issuer.sign(json!({"exp": "never"})), "`exp` is not a Unix time"),
        (issuer.sign(json!({"exp": from_now(60) * 1000})), "`exp` is not a Unix time"),
        (issuer.sign(json!({"exp": from_now(-1)})), "it expired"),
        (issuer.sign(json!({"nbf": from_now(600)})), "not valid for another"),
        (issuer.sign(json!({"aud": "shop"})), "jwt_audience is not set"),
        (issuer.sign(json!({"sub": null})), "no user name in `sub`"),
        (issuer.sign(json!({"sub": "a\nb"})), "not one that MQTT allows"),
        (issuer.sign(json!({"acl": "#"})), "`acl` cannot be used"),
        (issuer.sign(json!({"acl": {"pub": ["a/#/b"]}})), "`acl` cannot be used"),
    ];
    for (token, cause) in cases {
        broker.refuses(&bearing(&token), cause);
    }
    broker.admits(&bearing(&format!("{good}\n")));
    broker.admits(&bearing(&issuer.sign(json!({"nbf": from_now(30)}))));
}

#[test]
fn the_issuer_and_the_audience_must_be_there_and_match() {
    let (mut broker, issuer) = broker("jwt_issuer https://id.test/\njwt_audience mqtt");
    let with = |iss, aud| bearing(&issuer.sign(json!({"iss": iss, "aud": aud})));
    broker.admits(&with(Some("https://id.test/"), json!("mqtt")));
    broker.admits(&with(Some("https://id.test/"), json!(["shop", "mqtt"])));
    broker.refuses(&with(Some("https://id.test"), json!("mqtt")), "not jwt_issuer");
    broker.refuses(&with(None, json!("mqtt")), "not jwt_issuer");
    for aud in [json!(null), json!([]), json!("mqtt2"), json!(["shop"])] {
        broker.refuses(&with(Some("https://id.test/"), aud), "does not include jwt_audience");
    }
}

#[test]
fn a_jwk_serves_only_its_own_id_use_and_algorithm() {
    let [good, for_encryption, for_other] = ["a", "b", "c"].map(Issuer::new);
    let mut keys = [&good, &for_encryption, &for_other].map(Issuer::jwk).to_vec();
    (keys[1]["use"], keys[2]["alg"]) = (json!("enc"), json!("ES256"));
    keys.extend([json!({"kty": "future"}), json!({"kty": "oct", "k": "c2VjcmV0"})]);
    let file = format!("\u{FEFF}{:#}", json!({"keys": keys}));
    let mut broker = Broker::new("jwt_keys keys", &[("keys", &file)]);
    broker.admits(&bearing(&good.token()));
    broker.admits(&bearing(&good.sign_under(json!({"alg": "EdDSA"}), json!({}))));
    let renamed = good.sign_under(json!({"alg": "EdDSA", "kid": "z"}), json!({}));
    for token in [renamed, for_encryption.token(), for_other.token(), hs256("secret", json!({}))] {
        broker.refuses(&bearing(&token), "no key is for");
    }
}

#[test]
fn an_acl_claim_in_either_form_gives_the_permissions() {
    let (broker, issuer) = broker("");
    let lists = json!({"pub": ["up/${username}"], "sub": ["down/#"]});
    let rules = json!([
        {"permission": "deny", "action": "publish", "topic": "up/bob"},
        {"permission": "allow", "action": "publish", "topic": "up/+"},
        {"permission": "allow", "action": "subscribe", "topic": "down/#"},
    ]);
    let mut free = broker.admits(&bearing(&issuer.token()));
    for acl in [lists, rules] {
        let mut peer = broker.admits(&bearing(&issuer.sign(json!({"acl": acl}))));
        assert_eq!(
            ["up/alice", "up/bob", "down/a"].map(|it| may_publish(&mut peer, it)),
            [true, false, false]
        );
        assert_eq!(peer.subscribe([filter("down/+", 0), filter("#", 0)]), [0, 0x87]);
        free.publish(msg("down/a", "hello").qos(1));
        assert_eq!(peer.take(1)[0].payload, b"hello");
    }
}

#[test]
fn other_passwords_and_methods_are_left_to_other_sources() {
    let site = site("jwt_secret_file secret\npassword_file passwd", &[("secret", SECRET)]);
    site.set_user("bob");
    let mut broker = Broker(AdminBroker::on(site));
    broker.admits(&hello("").user("bob").password("secret"));
    broker.refuses(&hello("").user("bob").password("eyes.are.blue"), "its password is wrong");

    let token = hs256(SECRET, json!({}));
    broker.admits(&by_method("OAUTH2-jwt", &token));
    broker.admits(&bearing(&token).with(Property::AuthenticationMethod("JWT")));
    broker.refuses(&by_method("JWT", "secret"), "it is not a JWT");
    assert_eq!(
        broker.answers(&by_method("SCRAM-SHA-1", &token)),
        ReasonCode::BadAuthenticationMethod
    );

    broker.admits(&bearing(&token).user("bob"));
    broker.reload_with("jwt_secret_file secret\npassword_file passwd\nauth_order password_file");
    broker.refuses(&bearing(&token).user("bob"), "its password is wrong");
}

#[test]
fn a_connection_ends_with_its_token_unless_it_is_renewed() {
    let (broker, issuer) = broker("");
    let brief = issuer.sign(json!({"exp": from_now(5), "acl": {"pub": ["old"]}}));
    let mut renewed = broker.admits(&by_method("JWT", &brief));
    let mut left = broker.admits(&by_method("JWT", &brief));
    let next = issuer.sign(json!({"acl": {"pub": ["new"]}}));
    assert_eq!(renew(&mut renewed, &next), Got::Auth(ReasonCode::Success));
    assert_eq!(left.next().unwrap(), DISMISSED);
    assert!(may_publish(&mut renewed, "new") && !may_publish(&mut renewed, "old"));
}

#[test]
fn a_renewal_needs_a_good_token_of_the_same_user() {
    let (broker, issuer) = broker("");
    for token in [issuer.sign(json!({"sub": "root"})), Issuer::new("a").token(), String::new()] {
        let mut peer = broker.admits(&by_method("JWT", &issuer.token()));
        assert_eq!(renew(&mut peer, &token), DISMISSED);
    }
}

#[test]
fn a_reload_disconnects_only_those_whose_key_is_gone() {
    let (mut broker, old) = broker("");
    let new = Issuer::new("b");
    let mut first = broker.admits(&bearing(&old.token()));
    broker.refuses(&bearing(&new.token()), "signature is wrong");

    broker.0.site.write("keys", &(old.pem() + &new.pem()));
    broker.reload();
    let mut second = broker.admits(&bearing(&new.token()));
    assert!(first.ping());

    broker.0.site.write("keys", &jwks(&[&new]));
    broker.reload();
    assert_eq!(first.next().unwrap(), DISMISSED);
    assert!(second.ping());
    broker.refuses(&bearing(&old.token()), "no key is for");
}

#[test]
fn a_crowd_gets_in() {
    let (broker, issuer) = broker("");
    let hello = bearing(&issuer.token());
    let mut crowd: Vec<_> = (0..200).map(|_| broker.knock(&hello)).collect();
    assert!(crowd.iter_mut().all(|peer| connack(peer) == ReasonCode::Success));
}
