//! The client library, with a source of tokens.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use culex::Version;
use culex::client::{Client, Error, Message, Options, Outcome, Status, Token, TokenSource};
use serde_json::json;

use crate::broker::Broker;
use crate::issuer::{SECRET, from_now, hs256};
use crate::support::library::{ms, next_status, options};

fn broker() -> Broker {
    Broker::new("jwt_secret_file secret", &[("secret", SECRET)])
}

/// A source that is told how often it has been called before.
fn counting(
    fetch: impl Fn(usize) -> Result<Token, &'static str> + Send + Sync + 'static,
) -> TokenSource {
    let calls = AtomicUsize::new(0);
    TokenSource::new(move || Ok(fetch(calls.fetch_add(1, Ordering::Relaxed))?))
}

fn lasting(seconds: i64) -> Token {
    Token::new(hs256(SECRET, json!({"exp": from_now(seconds)})))
}

fn with_source(broker: &Broker, source: TokenSource) -> Options {
    let mut options = options(broker.address());
    options.token = Some(source);
    options
}

#[test]
fn a_token_is_renewed_before_its_exp_on_the_same_connection() {
    let broker = broker();
    let only = |topic| Token::new(hs256(SECRET, json!({"acl": {"pub": [topic]}})));
    let source = counting(move |call| Ok(if call == 0 { lasting(8) } else { only("new") }));
    let client = Client::start(with_source(&broker, source)).unwrap();
    assert!(matches!(next_status(&client), Status::Connected { .. }));
    assert!(matches!(next_status(&client), Status::Renewed));
    assert_eq!(client.publish(Message::new("new", "")).wait(), Outcome::Acknowledged);
    assert!(matches!(client.publish(Message::new("old", "")).wait(), Outcome::Rejected(_)));
}

#[test]
fn a_source_that_fails_or_blocks_does_not_disturb_the_connection() {
    let (broker, (release, released)) = (broker(), mpsc::channel());
    let (released, (begin, begun)) = (Mutex::new(released), mpsc::channel());
    let source = counting(move |call| match call {
        0 => Ok(lasting(3600).valid_for(Duration::ZERO)),
        1 => Err("the provider is down"),
        _ => {
            begin.send(()).unwrap();
            Ok(released.lock().unwrap().recv().unwrap())
        }
    });
    let client = Client::start(with_source(&broker, source)).unwrap();
    assert!(matches!(next_status(&client), Status::Connected { .. }));
    let Status::NotRenewed { cause, .. } = next_status(&client) else { panic!() };
    assert_eq!(cause.to_string(), "there is no token: the provider is down");
    begun.recv().unwrap();
    assert_eq!(client.publish(Message::new("t", "")).wait(), Outcome::Acknowledged);
    release.send(lasting(3600)).unwrap();
    assert!(matches!(next_status(&client), Status::Renewed));
}

#[test]
fn each_attempt_to_connect_has_a_fresh_token() {
    let broker = broker();
    for (version, in_password) in
        [(Version::V5, false), (Version::V5, true), (Version::V311, false)]
    {
        let source = counting(|call| match call {
            0 => panic!("as the test intends"),
            1 => Ok(Token::new(vec![b'x'; 1 << 16])),
            2 => Ok(lasting(-1)),
            _ => Ok(lasting(3600)),
        });
        let mut options =
            with_source(&broker, if in_password { source.in_password() } else { source });
        (options.version, options.username) = (version, Some("any".into()));
        let client = Client::start(options).unwrap();
        for why in ["panicked", "65,535 bytes", "NotAuthorized"] {
            let Status::Disconnected { cause, .. } = next_status(&client) else { panic!("{why}") };
            assert!(cause.to_string().contains(why), "{cause}");
        }
        assert!(matches!(next_status(&client), Status::Connected { .. }));
    }
}

#[test]
fn a_source_that_hangs_is_not_called_again() {
    let (broker, calls) = (broker(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&calls);
    let source = TokenSource::new(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        loop {
            std::thread::park();
        }
    });
    let mut options = with_source(&broker, source);
    options.connect_timeout = ms(20);
    let client = Client::start(options).unwrap();
    for _ in 0..5 {
        assert!(matches!(
            next_status(&client),
            Status::Disconnected { cause: Error::Token(_), .. }
        ));
    }
    assert!(calls.load(Ordering::Relaxed) <= 1);
}
