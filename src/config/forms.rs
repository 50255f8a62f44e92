//! The forms that a value can take.

use std::ffi::CString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use nix::syslog::Facility;

use super::syntax::{ValueExtent, first_word};
use crate::broker::Overflow;
use crate::codec::{MAX_PACKET_SIZE, QoS, Version};
use crate::logging::{Destination, LogTypes};
use crate::login::{JwtKeys, Source, Url};
use crate::server::{Address, Family, Listener};
use crate::store::Durability;
use crate::topic::TopicName;

/// A way to write a `T`.
pub(super) struct Form<T> {
    pub(super) extent: ValueExtent,
    /// What `parse` accepts. The text completes "KEYWORD takes ..." in errors, and is the
    /// reference's value column.
    pub(super) expected: &'static str,
    pub(super) parse: fn(&str) -> Option<T>,
    /// Whether a second line adds to the first, and does not replace it.
    pub(super) adds_up: bool,
    /// Whether the value stays out of messages.
    pub(super) secret: bool,
}

impl<T> Form<T> {
    pub(super) const fn new(
        extent: ValueExtent,
        expected: &'static str,
        parse: fn(&str) -> Option<T>,
    ) -> Self {
        Self { extent, expected, parse, adds_up: false, secret: false }
    }

    pub(super) const fn word(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self::new(ValueExtent::Words(1), expected, parse)
    }

    /// For a list, or a number with a unit, so that `64 M` is never taken for `64`.
    pub(super) const fn phrase(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self::new(ValueExtent::Phrase, expected, parse)
    }

    pub(super) const fn line(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self::new(ValueExtent::Line, expected, parse)
    }

    pub(super) const fn adding_up(self) -> Self {
        Self { adds_up: true, ..self }
    }
}

pub(super) const BOOLEAN: Form<bool> = Form::word("`true` or `false`", |word| {
    lookup(word, &[("true", true), ("false", false), ("1", true), ("0", false)])
});

pub(super) const LOGIN_SOURCES: Form<Vec<Source>> =
    Form::phrase("some of `jwt`, `users_file`, `password_file` and `auth_url`", |phrase| {
        let sources = [
            ("jwt", Source::Jwt),
            ("users_file", Source::Users),
            ("password_file", Source::PasswordFile),
            ("auth_url", Source::Service),
        ];
        let words = phrase.split([',', ' ', '\t']).filter(|word| !word.is_empty());
        words.map(|word| lookup(word, &sources)).collect()
    });

/// A URL may hold a password.
pub(super) const URL: Form<Url> =
    Form { secret: true, ..Form::line("an `https://` or `http://` URL", |line| line.parse().ok()) };

pub(super) const JWT_KEYS: Form<JwtKeys> = Form {
    secret: true,
    ..Form::line("a path in UTF-8, or an `https://` URL", |line| match line.contains("://") {
        true => line.parse().ok().map(JwtKeys::Url),
        false => path(line).map(JwtKeys::File),
    })
};

pub(super) const NAME: Form<String> = Form::line("a name in UTF-8", text);

pub(super) const TEXT: Form<String> = Form::line("text in UTF-8", text);

pub(super) const SECRET: Form<String> = Form { secret: true, ..TEXT };

pub(super) const PATH: Form<PathBuf> = Form::line("a path in UTF-8", path);

pub(super) const HOST: Form<String> = Form::word("an IP address or host name", text);

pub(super) const TOPIC: Form<String> = Form::line("a topic with no `+` or `#`", topic);

pub(super) const INTEGER: Form<i64> = Form::word("a number", |word| word.parse().ok());

pub(super) const ID_PREFIX: Form<String> =
    Form::line("up to 50 bytes of UTF-8", |line| text(line).filter(|prefix| prefix.len() <= 50));

// Our own limits cannot be turned off, so they refuse the 0 that does that to Mosquitto's.

pub(super) const COUNT: Form<usize> =
    Form::word("a number above 0", |word| word.parse().ok().filter(|&count| count > 0));

pub(super) const SIZE: Form<usize> =
    Form::phrase("a size above 0, such as `64M`", |phrase| size(phrase).filter(|&size| size > 0));

pub(super) const DURATION: Form<Duration> =
    Form::phrase("a duration above 0, such as `30s` or `5m`", |phrase| {
        duration(phrase, TIME_UNITS)
    });

pub(super) const DURATION_OR_NEVER: Form<Option<Duration>> =
    Form::phrase("a duration above 0, such as `14d`, or `never`", |phrase| {
        or_never(phrase, TIME_UNITS)
    });

// Mosquitto turns a limit off with 0 or any negative number.

pub(super) const COUNT_LIMIT: Form<Option<usize>> =
    Form::word("a number, or `0` or `-1` for no limit", |word| limit(word, |n| n.parse().ok()));

pub(super) const SIZE_LIMIT: Form<Option<usize>> =
    Form::phrase("a size such as `64M`, or `0` for no limit", |phrase| limit(phrase, size));

pub(super) const PACKET_SIZE: Form<usize> =
    Form::phrase("a size of at least 20 bytes, or `0` for MQTT's own limit", |phrase| {
        let size = limit(phrase, size)?.unwrap_or(MAX_PACKET_SIZE);
        (size >= 20).then_some(size.min(MAX_PACKET_SIZE))
    });

pub(super) const WINDOW: Form<u16> = Form::word("a number up to 65535, or `0` for 65535", |word| {
    Some(limit(word, |n| n.parse().ok())?.unwrap_or(u16::MAX))
});

pub(super) const KEEP_ALIVE: Form<Option<u16>> =
    Form::word("seconds up to 65535, or `0` for no limit", |word| limit(word, |n| n.parse().ok()));

pub(super) const EXPIRATION: Form<Option<Duration>> = Form::phrase(
    "a number above 0 with `s`, `h`, `d`, `w`, `m` (months) or `y`, or `never`",
    |phrase| or_never(phrase, CALENDAR_UNITS),
);

pub(super) const SHORT: Form<u16> =
    Form::word("a number from 0 to 65535", |word| word.parse().ok());

pub(super) const QOS: Form<QoS> =
    Form::word("`0`, `1` or `2`", |word| word.parse::<u8>().ok()?.try_into().ok());

pub(super) const SYS_INTERVAL: Form<Option<Duration>> =
    Form::word("seconds up to 65535, or `0` for never", |word| {
        let seconds: u16 = word.parse().ok()?;
        Some((seconds > 0).then(|| Duration::from_secs(seconds.into())))
    });

pub(super) const PORT: Form<u16> = Form::word("a port from 1 to 65535", port);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Mqtt,
    WebSocket,
    Stomp,
    HttpApi,
}

pub(super) const PROTOCOL: Form<Protocol> =
    Form::word("`mqtt`, `websockets`, `stomp` or `http_api`", |word| {
        let choices = [
            ("mqtt", Protocol::Mqtt),
            ("websockets", Protocol::WebSocket),
            ("stomp", Protocol::Stomp),
            ("http_api", Protocol::HttpApi),
        ];
        lookup(word, &choices)
    });

pub(super) const DURABILITY: Form<Durability> = Form::word("`always` or `periodic`", |word| {
    lookup(word, &[("always", Durability::Always), ("periodic", Durability::Periodic)])
});

pub(super) const FAMILY: Form<Family> = Form::word("`ipv4` or `ipv6`", |word| {
    lookup(word, &[("ipv4", Family::V4), ("ipv6", Family::V6)])
});

pub(super) const VERSIONS: Form<Vec<Version>> =
    Form::phrase("a list of `3`, `4` (MQTT 3.1.1) and `5`", |list| {
        let choices = [("3", Version::V31), ("4", Version::V311), ("5", Version::V5)];
        let words = list.split(',').flat_map(str::split_whitespace);
        let versions: Vec<_> = words.map(|word| lookup(word, &choices)).collect::<Option<_>>()?;
        (!versions.is_empty()).then_some(versions)
    });

pub(super) const ORIGIN: Form<String> =
    Form::word("an origin such as `https://example.org`", text).adding_up();

pub(super) const PROXY_VERSION: Form<u8> =
    Form::word("`1` or `2`", |word| lookup(word, &[("1", 1), ("2", 2)]));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TlsVersion {
    V11,
    V12,
    V13,
}

pub(super) const TLS_VERSION: Form<TlsVersion> = Form::word("`tlsv1.2` or `tlsv1.3`", |word| {
    let choices =
        [("tlsv1.1", TlsVersion::V11), ("tlsv1.2", TlsVersion::V12), ("tlsv1.3", TlsVersion::V13)];
    lookup(word, &choices)
});

pub(super) const KEY_FORM: Form<()> =
    Form::word("`pem` (culex has no OpenSSL engines)", |word| lookup(word, &[("pem", ())]));

pub(super) const OVERFLOW: Form<Overflow> =
    Form::word("`hold`, `drop_newest` or `drop_oldest`", |word| {
        let choices = [
            ("hold", Overflow::Hold),
            ("drop_newest", Overflow::DropNewest),
            ("drop_oldest", Overflow::DropOldest),
        ];
        lookup(word, &choices)
    });

pub(super) const TAKEOVER: Form<crate::Takeover> = Form::word("`owner` or `any`", |word| {
    lookup(word, &[("owner", crate::Takeover::Owner), ("any", crate::Takeover::Any)])
});

pub(super) const LOG_TYPE: Form<LogTypes> = Form::word(
    "`error`, `warning`, `notice`, `information`, `debug`, `subscribe`, `unsubscribe`, `all` or \
     `none`",
    |word| {
        let choices = [
            ("error", LogTypes::ERROR),
            ("warning", LogTypes::WARNING),
            ("notice", LogTypes::NOTICE),
            ("information", LogTypes::INFORMATION),
            ("debug", LogTypes::DEBUG),
            ("subscribe", LogTypes::SUBSCRIBE),
            ("unsubscribe", LogTypes::UNSUBSCRIBE),
            ("websockets", LogTypes::UNUSED),
            ("internal", LogTypes::UNUSED),
            ("all", LogTypes::ALL),
            ("none", LogTypes::NONE),
        ];
        lookup(word, &choices)
    },
)
.adding_up();

pub(super) enum LogDest {
    To(Destination),
    None,
    /// `dlt` or `android`.
    Foreign,
}

pub(super) const LOG_DEST: Form<LogDest> = Form::new(
    ValueExtent::LineAfter("file"),
    "`stdout`, `stderr`, `syslog`, `topic`, `file PATH` or `none`",
    |line| {
        let (word, rest) = first_word(line);
        Some(match word.to_ascii_lowercase().as_str() {
            "stdout" => LogDest::To(Destination::Stdout),
            "stderr" => LogDest::To(Destination::Stderr),
            "syslog" => LogDest::To(Destination::Syslog),
            "topic" => LogDest::To(Destination::Topic),
            "file" if !rest.is_empty() => LogDest::To(Destination::File(path(rest)?)),
            "none" => LogDest::None,
            "dlt" | "android" => LogDest::Foreign,
            _ => return None,
        })
    },
)
.adding_up();

pub(super) const FACILITY: Form<Facility> =
    Form::word("`0` to `7`, for local0 to local7", |word| {
        let local = [
            Facility::LOG_LOCAL0,
            Facility::LOG_LOCAL1,
            Facility::LOG_LOCAL2,
            Facility::LOG_LOCAL3,
            Facility::LOG_LOCAL4,
            Facility::LOG_LOCAL5,
            Facility::LOG_LOCAL6,
            Facility::LOG_LOCAL7,
        ];
        local.get(word.parse::<usize>().ok()?).copied()
    });

pub(super) const TIME_FORMAT: Form<CString> =
    Form::line("a format for strftime(3)", |line| CString::new(text(line)?).ok());

pub(super) const LISTENER: Form<Listener> = Form::new(
    ValueExtent::Words(2),
    "a TCP port and an optional IP address, host name or device, or `0` and a socket's path",
    |words| {
        let (port, host) = first_word(words);
        let port = port.parse().ok()?;
        let address = match (port, host) {
            (0, "") => return None,
            (_, "") => Address::Any,
            // Before an IP address, 0 can only mean a free port.
            (0, _) if host.parse::<IpAddr>().is_err() => Address::Unix(path(host)?),
            _ => Address::Host(text(host)?),
        };
        Some(Listener::new(address, port))
    },
)
.adding_up();

/// Each unit's name, and what it multiplies by.
type Units = &'static [(&'static str, u64)];

const SECOND: u64 = 1000;
const HOUR: u64 = 3600 * SECOND;
const DAY: u64 = 24 * HOUR;

const TIME_UNITS: Units = &[
    ("", SECOND),
    ("ms", 1),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", HOUR),
    ("d", DAY),
    ("w", 7 * DAY),
];

const CALENDAR_UNITS: Units =
    &[("s", SECOND), ("h", HOUR), ("d", DAY), ("w", 7 * DAY), ("m", 30 * DAY), ("y", 365 * DAY)];

#[rustfmt::skip]
const SIZE_UNITS: Units = &[
    ("", 1), ("B", 1), ("bytes", 1),
    ("K", 1 << 10), ("KB", 1 << 10), ("KiB", 1 << 10),
    ("M", 1 << 20), ("MB", 1 << 20), ("MiB", 1 << 20),
    ("G", 1 << 30), ("GB", 1 << 30), ("GiB", 1 << 30),
];

pub(super) fn lookup<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, value)| value)
}

pub(super) fn text(line: &str) -> Option<String> {
    let text = crate::text::check(line.as_bytes())?;
    (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| text.into())
}

fn path(line: &str) -> Option<PathBuf> {
    text(line).map(PathBuf::from)
}

fn topic(line: &str) -> Option<String> {
    text(line).filter(|topic| TopicName::new(topic.as_bytes()).is_ok())
}

pub(super) fn port(word: &str) -> Option<u16> {
    word.parse().ok().filter(|&port| port > 0)
}

fn quantity(phrase: &str, units: Units) -> Option<u64> {
    let number = phrase.trim_end_matches(char::is_alphabetic);
    let unit = lookup(&phrase[number.len()..], units)?;
    number.trim_end().parse::<u64>().ok()?.checked_mul(unit)
}

fn size(phrase: &str) -> Option<usize> {
    quantity(phrase, SIZE_UNITS)?.try_into().ok()
}

fn duration(phrase: &str, units: Units) -> Option<Duration> {
    // MQTT's longest interval, 136 years. Adding it to a clock cannot overflow.
    const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);
    let millis = quantity(phrase, units).filter(|&millis| millis > 0)?;
    Some(Duration::from_millis(millis).min(LONGEST))
}

fn or_never(phrase: &str, units: Units) -> Option<Option<Duration>> {
    lookup(phrase, &[("never", None)]).or_else(|| duration(phrase, units).map(Some))
}

fn limit<T: Default + PartialEq>(text: &str, parse: fn(&str) -> Option<T>) -> Option<Option<T>> {
    if text.parse::<i64>().is_ok_and(i64::is_negative) {
        return Some(None);
    }
    parse(text).map(|limit| (limit != T::default()).then_some(limit))
}
