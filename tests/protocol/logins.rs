//! Who gets in: anonymous clients, passwords and certificate names, and what the log says of it.

use culex::CertificateName;
use culex::codec::ReasonCode::*;
use culex::codec::Version::*;

use crate::support::*;

fn staff() -> Rules {
    rules().anonymous(false).passwords(&password_file("salt", &[("ann", "right")]))
}

fn certified(rules: Rules) -> Rules {
    rules.policy(|policy| policy.username_from_certificate = Some(CertificateName::CommonName))
}

#[test]
fn who_gets_in_depends_on_allow_anonymous_and_the_password_file() {
    let logins = [
        (None, None),
        (Some("ann"), Some("right")),
        (Some("ann"), Some("wrong")),
        (Some("ann"), Some("")),
        (Some("ann"), None),
        (Some("eve"), Some("right")),
        (Some(""), Some("right")),
        (Some(""), Some("")),
        (Some(""), None),
    ];
    for (rules, expected) in [
        (rules().anonymous(false), "---------"),
        (rules(), "+++++++++"),
        (staff(), "-+-------"),
        (staff().anonymous(true), "++----+++"),
    ] {
        let net = Net::new();
        let door = net.listen(rules);
        for version in VERSIONS {
            let outcomes = logins.map(|(name, password)| {
                let hello = name.into_iter().fold(door.hello("id").version(version), Hello::user);
                let client = net.attempt(password.into_iter().fold(hello, Hello::password));
                if client.is_closed() {
                    assert_eq!(client.farewell(), Some(NotAuthorized));
                }
                let is_in = client.ping();
                client.hang_up();
                if is_in { '+' } else { '-' }
            });
            assert_eq!(String::from_iter(outcomes), expected, "{version:?}");
        }
    }
}

#[test]
fn each_listener_has_its_own_users() {
    let net = Net::new();
    let first = net.listen(staff());
    let second = net.listen(staff().passwords(&password_file("salt", &[("ann", "other")])));
    net.connect(first.user("ann").password("right"));
    assert!(net.attempt(second.user("ann").password("right")).is_closed());
    net.connect(second.user("ann").password("other"));
}

#[test]
fn an_unknown_user_waits_for_a_hash_and_is_told_what_a_wrong_password_is() {
    let net = Net::new();
    let door = net.listen(staff());
    net.set_hashing(false);
    let clients = ["ann", "eve"].map(|name| net.attempt(door.user(name).password("wrong")));
    assert!(clients.iter().all(|client| !client.is_closed() && client.inbox().is_empty()));
    net.set_hashing(true);
    assert_eq!(net.hashed(), ["ann", "eve"]);
    let [known, unknown] = clients.map(|client| (client.inbox(), client.reply_properties()));
    assert_eq!(known, unknown);
}

#[test]
fn nothing_happens_before_the_password_is_checked_however_long_that_takes() {
    for (password, expected) in [("right", vec!["early"]), ("wrong", vec![])] {
        let net = Net::new();
        let door = net.listen(staff());
        let watcher = net.connect("watcher").subscribed("t", 0);
        let holder = net.connect(hello("ann").persistent());

        net.set_hashing(false);
        let hello = door.user("ann").password(password).keep_alive(2).will(msg("t", "will"));
        let client = net.attempt(hello);
        client.publish(msg("t", "early"));
        net.wait(60);
        assert!(holder.ping() && watcher.texts().is_empty() && !client.is_closed());

        net.set_hashing(true);
        net.wait(1);
        assert_eq!(watcher.texts(), expected);
        assert_eq!((client.ping(), holder.ping()), (password == "right", password == "wrong"));
    }
}

#[test]
fn clients_that_wait_for_a_hash_count_as_pending() {
    let net = Net::with(|settings| settings.max_pending_connections = 2);
    let door = net.listen(staff());
    net.set_hashing(false);
    let [first, second, third] =
        ["a", "b", "c"].map(|id| net.attempt(door.hello(id).user("ann").password("right")));
    second.assert_closed(ServerBusy, "max_pending_connections");
    net.set_hashing(true);
    assert!(first.ping() && third.ping());
    assert_eq!(net.hashed().len(), 2);
}

#[test]
fn a_certificate_name_replaces_the_login_and_gets_that_users_rules() {
    let net = Net::new();
    let door = net.listen(certified(staff()).acl("user ann\ntopic #\nuser pump 7\ntopic pump"));
    let pump = net.connect(door.user("ann").password("wrong").certified("pump 7"));
    pump.publish_all([msg("pump", 1).qos(1), msg("valve", 2).qos(1)]);
    assert_eq!(pump.receipts(), [NoMatchingSubscribers, NotAuthorized]);
    assert_eq!(net.hashed(), [""; 0]);
    net.assert_logged("u'pump 7')");
}

#[test]
fn without_a_usable_certificate_name_no_login_will_do() {
    let net = Net::new();
    let door = net.listen(certified(staff().anonymous(true)));
    for version in VERSIONS {
        let ann = door.user("ann").password("right").version(version);
        for name in [None, Some(""), Some("ann\0.example"), Some("a\nb")] {
            let client = net.attempt(name.into_iter().fold(ann.clone(), Hello::certified));
            assert_eq!(client.farewell(), Some(BadUserNameOrPassword));
        }
    }
}

#[test]
fn a_certificate_name_counts_only_where_the_listener_asks_for_it() {
    let net = Net::new();
    let door = net.listen(staff());
    assert_eq!(net.attempt(door.user("ann").certified("ann")).farewell(), Some(NotAuthorized));
}

#[test]
fn use_username_as_clientid_keeps_one_user_from_taking_over_another() {
    let net = Net::new();
    let by_name = rules().policy(|policy| policy.use_username_as_clientid = true);
    let (door, tls) = (net.listen(by_name.clone()), net.listen(certified(by_name)));
    let ann = net.connect(door.hello("same").user("ann"));
    let bob = net.connect(door.hello("same").user("bob"));
    assert!(ann.ping());
    assert_eq!(net.attempt(door.hello("ann")).farewell(), Some(NotAuthorized));
    net.connect(tls.user("ann").certified("bob"));
    assert!(ann.ping() && bob.is_closed());
}

#[test]
fn clientid_prefixes_refuses_other_ids() {
    let net = Net::with(|settings| settings.clientid_prefixes = Some("site-".into()));
    net.connect("site-7");
    assert_eq!(net.attempt("site7").farewell(), Some(NotAuthorized));
    assert_eq!(net.attempt("").farewell(), Some(NotAuthorized));
}

#[test]
fn refusals_are_logged_for_filters_of_both_mosquitto_versions() {
    let net = Net::new();
    let door = net.listen(staff());
    net.set_hashing(false);
    net.attempt(door.user("eve").password("secret").proxied("[2001:db8::1]:5"));
    net.attempt(door.hello("").proxied("192.0.2.9:6").version(V311));
    net.open().hang_up();
    net.attempt(door.hello("a1").user("ann").password("right").keep_alive(60));
    net.set_hashing(true);
    assert_eq!(
        net.log(""),
        [
            "Refusing the CONNECT from 192.0.2.9:6: it has no user name, and allow_anonymous is false.",
            "New connection from 192.0.2.9:6 on port 1883.",
            "Client <unknown> disconnected, not authorised.",
            "Client <unknown> [192.0.2.9:6] disconnected: not authorised.",
            "Refusing the CONNECT from 2001:db8::1:5: its user name is not known.",
            "New connection from 2001:db8::1:5 on port 1883.",
            "Client <unknown> disconnected, not authorised.",
            "Client eve [2001:db8::1:5] disconnected: not authorised.",
            "New connection from 127.0.0.1:40003 on port 1883.",
            "New client connected from 127.0.0.1:40003 as a1 (p5, c1, k60, u'ann').",
        ]
    );
}

#[test]
fn an_empty_user_name_has_the_rights_of_an_anonymous_client() {
    let net = Net::new();
    let door = net.listen(rules().acl("topic public/#"));
    let reader = net.connect(door.hello("reader").user("")).subscribed("#", 0);
    let writer = net.connect(door.hello("writer").user("").password("x"));
    writer.publish(msg("public/a", "open"));
    writer.publish(msg("private/a", "closed"));
    assert_eq!(reader.texts(), ["open"]);
}

#[test]
fn the_log_and_not_the_client_is_told_which_part_of_a_login_is_wrong() {
    let net = Net::new();
    let door = net.listen(staff());
    for (hello, cause) in [
        (door.hello("a").user(""), "it has no user name"),
        (door.hello("a").user("ann"), "and no password"),
        (door.hello("a").user("ann").password("wrong"), "its password is wrong"),
        (door.hello("a").user("eve").password("right"), "its user name is not known"),
    ] {
        assert_eq!(net.attempt(hello).reason(), "not authorised");
        assert!(net.take_log()[0].contains(cause), "{cause}");
    }
}
