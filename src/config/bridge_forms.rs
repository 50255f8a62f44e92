//! The forms that only a bridge's values take.

use std::time::Duration;

use super::forms::{Form, QOS, lookup, port, text};
use super::setup::DEFAULT_PORT;
use super::syntax::{ValueExtent, quoted_word};
use crate::bridge::{Direction, Remote, RestartTimeout, StartType, TopicMapping};
use crate::client::{Endpoint, Url};
use crate::codec::{QoS, Version};
use crate::topic::{TopicFilter, TopicName};

pub(super) const BRIDGE_NAME: Form<String> = Form::word("a name of one word", text).adding_up();

/// A URL that is refused may hold a password.
pub(super) const REMOTES: Form<Vec<Remote>> = Form {
    secret: true,
    ..Form::phrase(
        "one or more of `HOST[:PORT]`, or of URLs with `mqtt`, `mqtts`, `ws` or `wss` and no login",
        |list| list.split_whitespace().map(remote).collect(),
    )
};

pub(super) const ROUTE: Form<TopicMapping> = Form::line(
    "`PATTERN [DIRECTION [QOS [LOCAL_PREFIX [REMOTE_PREFIX]]]]`, where DIRECTION is `out`, `in` \
     or `both`, and each prefix followed by the pattern is a topic filter",
    route,
)
.adding_up();

pub(super) const VERSION: Form<Version> =
    Form::word("`mqttv31`, `mqttv311` or `mqttv50`", |word| {
        let choices =
            [("mqttv31", Version::V31), ("mqttv311", Version::V311), ("mqttv50", Version::V5)];
        lookup(word, &choices)
    });

pub(super) const START_TYPE: Form<StartType> =
    Form::word("`automatic`, `lazy` or `once`", |word| {
        let choices = [
            ("automatic", StartType::Automatic),
            ("lazy", StartType::Lazy),
            ("once", StartType::Once),
        ];
        lookup(word, &choices)
    });

pub(super) const RELOAD_TYPE: Form<bool> = Form::word("`lazy` or `immediate`", |word| {
    lookup(word, &[("lazy", false), ("immediate", true)])
});

pub(super) const SECONDS: Form<u32> =
    Form::word("seconds up to 4294967295", |word| word.parse().ok());

pub(super) const AT_LEAST_ONE: Form<u32> =
    Form::word("a number; 0 is read as 1", |word| Some(word.parse::<u32>().ok()?.max(1)));

pub(super) const RECEIVE_MAXIMUM: Form<u16> =
    Form::word("a number from 1 to 65535", |word| word.parse().ok().filter(|&most| most > 0));

pub(super) const BACKOFF: Form<RestartTimeout> = Form::new(
    ValueExtent::Words(3),
    "seconds, as `BASE [CAP [STABLE]]`, with CAP at least BASE",
    |words| {
        let numbers = numbers(words)?;
        // Mosquitto's bounds.
        let base = (*numbers.first()?).clamp(1, 3600);
        let cap = numbers.get(1).map_or(base, |&cap| cap.min(7200));
        let stable_after = numbers.get(2).copied().unwrap_or(0);
        let [base, cap, stable_after] =
            [base, cap, stable_after].map(|seconds| Duration::from_secs(seconds.into()));
        (cap >= base).then_some(RestartTimeout { base, cap, stable_after })
    },
);

pub(super) const TCP_KEEP_ALIVE: Form<()> =
    Form::new(ValueExtent::Words(3), "three numbers", |words| {
        (numbers(words)?.len() == 3).then_some(())
    });

fn numbers(words: &str) -> Option<Vec<u32>> {
    words.split_whitespace().map(|word| word.parse().ok()).collect()
}

/// The last colon ends the host, so an IPv6 address needs a port or brackets.
fn remote(word: &str) -> Option<Remote> {
    if word.contains("://") {
        return remote_at_url(word);
    }
    let (host, port) = match word.rsplit_once(':') {
        Some((host, number)) if !word.ends_with(']') => (host, port(number)?),
        _ => (word, DEFAULT_PORT),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let plausible = !host.is_empty() && host != ":" && !host.contains(['/', '[', ']']);
    plausible.then_some(Remote { host: text(host)?, port, is_tls: None, websocket_path: None })
}

fn remote_at_url(url: &str) -> Option<Remote> {
    match text(url)?.parse().ok()? {
        Url {
            endpoint: Endpoint::Tcp(host, port @ 1..),
            tls,
            websocket_path,
            username: None,
            ..
        } => Some(Remote { host, port, is_tls: Some(tls), websocket_path }),
        _ => None,
    }
}

fn route(line: &str) -> Option<TopicMapping> {
    let (pattern, rest) = quoted_word(line)?;
    let mut words = rest.split_whitespace().take_while(|word| !word.starts_with('#'));
    let directions = [("out", Direction::Out), ("in", Direction::In), ("both", Direction::Both)];
    let direction = words.next().map_or(Some(Direction::Out), |word| lookup(word, &directions))?;
    let qos = words.next().map_or(Some(QoS::AtMostOnce), QOS.parse)?;
    let mut prefix = || {
        let prefix = words.next().filter(|&word| word != "\"\"").unwrap_or_default();
        let plain = prefix.is_empty() || TopicName::new(prefix.as_bytes()).is_ok();
        let filter = TopicFilter::new([prefix, pattern].concat().as_bytes()).is_ok();
        text(prefix).filter(|_| plain && filter)
    };
    let (local_prefix, remote_prefix) = (prefix()?, prefix()?);
    let route =
        TopicMapping { pattern: text(pattern)?, direction, qos, local_prefix, remote_prefix };
    words.next().is_none().then_some(route)
}
