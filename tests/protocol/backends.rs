//! Logins that a backend decides: the order of sources, rules that come with a login, its end, and
//! the AUTH exchange.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use culex::broker::AuthMethod::{Jwt, Program, Service};
use culex::codec::ReasonCode::{
    self, BadAuthenticationMethod, ContinueAuthentication, NotAuthorized, ProtocolError,
    Reauthenticate, ServerUnavailable, Success,
};
use culex::codec::{Packet, Property, PropertyList, QoS, Verdict, Version};
use culex::login::{Action, Decision, Grant, Request, Rule, TopicRules};

use crate::support::*;

const DENIED: u8 = NotAuthorized as u8;

fn accept(_: &Request) -> Decision {
    Decision::Accept(Grant::default())
}

/// Takes the password for the filter that the client may use.
fn confine(request: &Request) -> Decision {
    let filter = String::from_utf8_lossy(
        [&request.data, &request.password][usize::from(request.data.is_empty())],
    );
    let rules = TopicRules::new([Rule::allow(Action::All, filter)]).unwrap();
    Decision::Accept(Grant::default().with_rules(rules))
}

fn closed() -> Rules {
    rules().anonymous(false)
}

fn with_method(hello: Hello, data: &str) -> Hello {
    hello
        .with(Property::AuthenticationMethod("m"))
        .with(Property::AuthenticationData(data.as_bytes()))
}

fn send_auth(client: &Client, code: ReasonCode, method: &str, data: &str) {
    let properties =
        [Property::AuthenticationMethod(method), Property::AuthenticationData(data.as_bytes())];
    let list = PropertyList::from_iter(properties);
    client.send_packet(Packet::Auth(Verdict { code, properties: list.as_properties() }));
}

/// The Authentication Data of the last reply, which must name the method.
fn reply_data(client: &Client) -> String {
    let list = client.reply_properties();
    assert!(list.as_properties().iter().any(|it| it == Property::AuthenticationMethod("m")));
    let data = list.as_properties().iter().find_map(|property| match property {
        Property::AuthenticationData(data) => Some(String::from_utf8_lossy(data).into()),
        _ => None,
    });
    data.unwrap_or_default()
}

/// In virtual time the date starts at 1970.
fn second(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

#[test]
fn the_first_source_that_knows_a_client_decides() {
    let net = Net::new();
    let service = |request: &Request| match request.username.as_deref() {
        Some("ann" | "bob") => Decision::Accept(Grant::default()),
        Some("eve") => Decision::Refuse("she has left".into()),
        Some("dan") => Decision::Unavailable("no route".into()),
        _ => Decision::Pass,
    };
    let file = password_file("salt", &[("ann", "right")]);
    let door = net.listen(closed().passwords(&file).backend(Service, service));
    let farewell =
        |name, version| net.attempt(door.user(name).password("x").version(version)).farewell();
    net.connect(door.user("ann").password("right"));
    net.connect(door.user("bob").password("x"));
    for version in VERSIONS {
        for name in ["ann", "eve", "nobody"] {
            assert_eq!(farewell(name, version), Some(NotAuthorized), "{name}");
        }
        assert_eq!(farewell("dan", version), Some(ServerUnavailable));
    }
    net.assert_logged("the service at auth_url has refused it: she has left.");
    net.assert_logged("its login cannot be checked now: no route.");

    let door = net.listen(closed().backend(Service, service).passwords(&file));
    net.connect(door.user("ann").password("x"));
}

#[test]
fn the_client_is_not_told_the_cause() {
    let net = Net::new();
    let door =
        net.listen(closed().backend(Program, |_: &Request| Decision::Refuse("hidden".into())));
    let client = net.attempt(door.user("ann").password("x"));
    assert_eq!((client.farewell(), &*client.reason()), (Some(NotAuthorized), "not authorised"));
}

#[test]
fn a_backend_that_never_answers_holds_up_nobody_else_and_is_timed_out() {
    let net = Net::new();
    let door = net.listen(closed().backend(Program, accept));
    net.set_hashing(false);
    let waiting = net.attempt(door.user("ann"));
    assert!(net.connect("other").ping());
    net.wait(60);
    assert_eq!(waiting.farewell(), Some(ServerUnavailable));
}

#[test]
fn a_grant_names_the_user_whose_rules_id_and_session_the_client_gets() {
    let net = Net::new();
    let name = |it: &Request| {
        Decision::Accept(Grant::default().with_username(String::from_utf8_lossy(&it.password)))
    };
    let listener = closed().backend(Jwt, name).acl("user ann\ntopic mine");
    let door = net.listen(listener.clone());
    let ann = net.connect(door.hello("id").user("whoever").password("ann"));
    ann.publish_all(["mine", "other"].map(|topic| msg(topic, "").qos(1)));
    assert_eq!(ann.receipts(), [ReasonCode::NoMatchingSubscribers, NotAuthorized]);
    assert!(net.attempt(door.hello("id").user("ann").password("eve")).is_closed() && ann.ping());
    assert_eq!(net.attempt(door.hello("x").password("a\u{1}")).farewell(), Some(NotAuthorized));

    let door = net.listen(listener.policy(|it| it.use_username_as_clientid = true));
    let _bob = net.connect(door.hello("ignored").password("bob"));
    assert_eq!(net.shown("bob").username.as_deref(), Some("bob"));
}

#[test]
fn a_backend_is_told_the_id_that_a_client_with_none_then_gets() {
    let net = Net::new();
    let echo = |it: &Request| Decision::Accept(Grant::default().with_username(&it.client_id));
    let client = net.connect(net.listen(closed().backend(Service, echo)).hello(""));
    let list = client.reply_properties();
    let id = list.as_properties().iter().find_map(|property| match property {
        Property::AssignedClientId(id) => Some(id),
        _ => None,
    });
    assert_eq!(net.shown(id.unwrap()).username.as_deref(), id);
}

#[test]
fn rules_that_come_with_a_login_replace_the_listeners_on_both_paths() {
    let net = Net::new();
    let narrow = |_: &Request| {
        let rules = TopicRules::new([
            Rule::deny(Action::Publish, "d/${clientid}/#").with_retain(true),
            Rule::deny(Action::All, "d/+/secret"),
            Rule::allow(Action::All, "d/${clientid}/#").at_qos([QoS::AtMostOnce, QoS::AtLeastOnce]),
        ]);
        Decision::Accept(Grant::default().with_rules(rules.unwrap()))
    };
    let client = net.connect(net.listen(closed().acl("pattern #").backend(Jwt, narrow)).user("a"));
    let filters =
        [filter("d/a/#", 1), filter("d/a/#", 2), filter("d/+/x", 1), filter("$share/g/d/a/y", 0)];
    assert_eq!(client.subscribe(filters), [1, DENIED, DENIED, 0]);
    let denied =
        [msg("d/b/x", 0).qos(1), msg("d/a/x", 0).qos(2), msg("d/a/x", 0).qos(1).retained()];
    for message in denied {
        client.publish_all([message.clone(), message]);
        assert_eq!(client.receipts(), [NotAuthorized; 2]);
    }
    net.connect("writer").publish_all([msg("d/a/secret", "withheld"), msg("d/a/x", "sent")]);
    assert_eq!(client.texts(), ["sent"]);
}

#[test]
fn a_session_keeps_its_rules_offline_and_across_reloads_restarts_and_compactions() {
    let disk = FakeDisk::new(1);
    let net = Net::on(&disk, |_| {});
    let listener = || closed().backend(Service, confine);
    let door = net.listen(listener());
    net.connect(door.user("ann").password("#").persistent()).subscribed("#", 1).disconnect();
    net.connect(door.user("ann").password("mine").persistent()).disconnect();
    net.reload(door, listener());
    for round in 0..3 {
        net.connect("writer").publish_all(["mine", "other"].map(|it| msg(it, it).qos(1)));
        assert_eq!(net.shown("ann").queued, round + 1);
        net.compact();
        net.stop(Stop::Kill);
        net.listen(listener());
        net.start().unwrap();
    }
    let door = net.listen(listener());
    let eve = net.attempt(door.hello("ann").user("eve").password("#").persistent());
    assert_eq!(eve.farewell(), Some(NotAuthorized));
    assert_eq!(net.connect(door.user("ann").password("#").persistent()).texts(), ["mine"; 3]);
}

#[test]
fn a_will_is_judged_by_its_logins_rules_after_a_crash() {
    let net = Net::on(&FakeDisk::new(1), |_| {});
    let listener = || closed().backend(Service, confine);
    let door = net.listen(listener());
    let _clients = ["mine", "other"].map(|topic| {
        net.connect(door.user(topic).password("mine").will(msg(topic, topic).retained()))
    });
    net.stop(Stop::Kill);
    net.listen(listener());
    net.start().unwrap();
    assert_eq!(net.connect("reader").subscribed("#", 0).texts(), ["mine"]);
}

#[test]
fn a_reload_asks_no_service_again_and_a_token_only_under_new_keys() {
    let (net, calls) = (Net::new(), Arc::new(AtomicUsize::new(0)));
    let counted = || {
        let calls = Arc::clone(&calls);
        move |request: &Request| {
            calls.fetch_add(1, Ordering::Relaxed);
            accept(request)
        }
    };
    let tokens = closed().backend(Jwt, counted());
    let doors = [net.listen(closed().backend(Service, counted())), net.listen(tokens.clone())];
    let (by_service, by_token) = (net.connect(doors[0].user("a")), net.connect(doors[1].user("b")));
    net.reload(doors[0], closed().backend(Service, counted()));
    net.reload(doors[1], tokens);
    assert_eq!(calls.load(Ordering::Relaxed), 2);

    net.reload(doors[1], closed().backend(Jwt, counted()));
    net.reload(doors[1], closed().backend(Jwt, |_: &Request| Decision::Unavailable(String::new())));
    assert!(calls.load(Ordering::Relaxed) == 3 && by_token.ping() && by_service.ping());
    net.reload(doors[1], closed().backend(Jwt, |_: &Request| Decision::Refuse(String::new())));
    net.reload(doors[0], rules());
    assert_eq!([by_token.farewell(), by_service.farewell()], [Some(NotAuthorized); 2]);
}

/// The data is the second at which the login ends, after the user's name and a blank if it has one.
fn timed(request: &Request) -> Decision {
    let text = String::from_utf8_lossy(&request.data);
    let (name, end) = text.split_once(' ').unwrap_or(("ann", &text));
    match end.parse() {
        Ok(end) => Decision::Accept(Grant::default().with_username(name).until(second(end))),
        Err(_) => Decision::Refuse("no number".into()),
    }
}

#[test]
fn a_connection_ends_with_its_login_unless_that_is_renewed() {
    let net = Net::new();
    let door = net.listen(closed().backend(Jwt, timed));
    let [idle, renewing] = ["a", "b"].map(|id| net.connect(with_method(door.hello(id), "100")));
    net.wait(99);
    send_auth(&renewing, Reauthenticate, "m", "500");
    assert_eq!((renewing.next(), &*reply_data(&renewing)), (Some(Got::Auth(Success)), ""));
    assert!(idle.ping());
    net.wait(1);
    idle.assert_closed(NotAuthorized, "its login has run out");
    net.wait(399);
    assert!(renewing.ping());
    net.wait(1);
    assert_eq!(renewing.farewell(), Some(NotAuthorized));
    assert_eq!(net.attempt(with_method(door.hello("c"), "500")).farewell(), Some(NotAuthorized));
}

#[test]
fn a_renewal_that_fails_changes_the_user_or_hangs_ends_the_connection() {
    let net = Net::new();
    let door = net.listen(closed().backend(Jwt, timed));
    for data in ["junk", "eve 9000", ""] {
        let client = net.connect(with_method(door.hello("a"), "9000"));
        send_auth(&client, Reauthenticate, "m", data);
        client.assert_closed(NotAuthorized, "its login was not renewed");
    }
    let client = net.connect(with_method(door.hello("a"), "9000"));
    net.set_hashing(false);
    send_auth(&client, Reauthenticate, "m", "9000");
    net.wait(60);
    assert_eq!(client.farewell(), Some(NotAuthorized));
}

#[test]
fn the_packets_behind_a_renewal_are_under_its_rules() {
    let net = Net::new();
    let door = net.listen(closed().backend(Jwt, confine));
    let reader = net.connect("reader").subscribed("#", 0);
    let client = net.connect(with_method(door.user("a"), "old"));
    net.at_once(|| {
        client.publish_all(["old", "new"].map(|it| msg(it, format!("{it} before"))));
        send_auth(&client, Reauthenticate, "m", "new");
        client.publish_all(["old", "new"].map(|it| msg(it, format!("{it} after"))));
    });
    assert_eq!(reader.texts(), ["old before", "new after"]);
}

#[test]
fn the_answer_to_a_recheck_is_not_taken_for_that_to_a_renewal() {
    let net = Net::new();
    let door = net.listen(closed().backend(Jwt, timed));
    let client = net.connect(with_method(door.hello("a"), "9000"));
    net.set_hashing(false);
    net.reload(door, closed().backend(Jwt, timed));
    send_auth(&client, Reauthenticate, "m", "junk");
    net.set_hashing(true);
    client.assert_closed(NotAuthorized, "its login was not renewed");
}

/// Asks the client to repeat its data, and then to say "done".
fn two_steps(first: &Request) -> Decision {
    let expected = first.data.clone();
    Decision::challenge("again", move |second: &Request| match second.data == expected {
        false => Decision::Refuse(String::new()),
        true => Decision::challenge("last", |third: &Request| match &third.data[..] {
            b"done" => Decision::Accept(Grant::default().with_data("proof")),
            _ => Decision::Refuse(String::new()),
        }),
    })
}

#[test]
fn an_exchange_takes_several_steps_at_connect_and_at_a_renewal() {
    let net = Net::new();
    let client =
        net.attempt(with_method(net.listen(closed().backend(Program, two_steps)).user("a"), "one"));
    let finish = |data| {
        for (challenge, response) in [("again", data), ("last", "done")] {
            assert_eq!(client.next(), Some(Got::Auth(ContinueAuthentication)));
            assert_eq!(reply_data(&client), challenge);
            send_auth(&client, ContinueAuthentication, "m", response);
        }
        (client.next(), reply_data(&client))
    };
    let accepted = Got::ConnAck { session_present: false, code: Success };
    assert_eq!(finish("one"), (Some(accepted), "proof".into()));
    send_auth(&client, Reauthenticate, "m", "two");
    assert_eq!(finish("two"), (Some(Got::Auth(Success)), "proof".into()));
    assert!(client.ping());
}

#[test]
fn a_client_that_breaks_the_rules_of_an_exchange_is_refused() {
    let net = Net::new();
    let door = net.listen(closed().backend(Program, two_steps));
    let faults: [(fn(&Client), _); 5] = [
        (|it| send_auth(it, ContinueAuthentication, "m", "wrong"), Some(NotAuthorized)),
        (|it| send_auth(it, ContinueAuthentication, "other", "one"), Some(ProtocolError)),
        (|it| send_auth(it, Reauthenticate, "m", "one"), Some(ProtocolError)),
        (|it| it.publish(msg("t", "")), Some(ProtocolError)),
        (|it| it.disconnect(), None),
    ];
    for (fault, code) in faults {
        let client = net.attempt(with_method(door.user("a"), "one"));
        assert_eq!(client.next(), Some(Got::Auth(ContinueAuthentication)));
        fault(&client);
        assert_eq!((client.is_closed(), client.farewell()), (true, code));
    }
    let silent = net.attempt(with_method(door.user("a"), "one"));
    net.wait(60);
    assert!(silent.is_closed());
    assert_eq!(net.attempt(door.user("a").version(Version::V311)).farewell(), Some(NotAuthorized));

    let door = net.listen(closed().backend(Program, accept));
    let (plain, named) =
        (net.connect(door.user("a")), net.connect(with_method(door.user("b"), "")));
    send_auth(&plain, Reauthenticate, "m", "");
    send_auth(&named, ContinueAuthentication, "m", "");
    assert_eq!([plain.farewell(), named.farewell()], [Some(ProtocolError); 2]);

    let door = net.listen(rules().backend(Jwt, |_: &Request| Decision::Pass));
    assert_eq!(
        net.attempt(with_method(door.hello("a"), "")).farewell(),
        Some(BadAuthenticationMethod)
    );
}

#[test]
fn a_certified_client_keeps_its_name_whatever_a_service_says() {
    let net = Net::new();
    let service = |request: &Request| match request.certificate_name.as_deref() {
        Some("eve") => Decision::Refuse(String::new()),
        Some("bob") => Decision::Accept(Grant::default().with_username("admin")),
        _ => Decision::Pass,
    };
    let certified = |it: &mut culex::Policy| {
        it.username_from_certificate = Some(culex::CertificateName::CommonName)
    };
    let door = net.listen(closed().policy(certified).backend(Service, service));
    let got_in = |name| !net.attempt(door.hello(name).certified(name)).is_closed();
    assert_eq!(["ann", "bob", "eve"].map(got_in), [true, false, false]);
}
