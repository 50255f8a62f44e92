//! The forms that a value can take.

use std::net::IpAddr;
use std::time::Duration;

use super::syntax::{Extent, first_word};
use crate::broker::Overflow;
use crate::codec::{MAX_PACKET_SIZE, QoS};
use crate::logging::LogTypes;
use crate::server::{Address, Listener};

/// A way to write a `T`.
pub(super) struct Form<T> {
    pub(super) extent: Extent,
    /// What `parse` accepts. It completes "KEYWORD takes ..." in errors, and is the reference's
    /// value column.
    pub(super) expected: &'static str,
    pub(super) parse: fn(&str) -> Option<T>,
}

impl<T> Form<T> {
    const fn word(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self { extent: Extent::Words(1), expected, parse }
    }

    /// For a number with a unit, so that `64 M` is never taken for `64`.
    const fn phrase(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self { extent: Extent::Phrase, expected, parse }
    }

    const fn line(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self { extent: Extent::Line, expected, parse }
    }
}

pub(super) const BOOLEAN: Form<bool> = Form::word("`true` or `false`", |word| {
    lookup(word, &[("true", true), ("false", false), ("1", true), ("0", false)])
});

pub(super) const NAME: Form<String> = Form::line("a name in UTF-8", text);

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

pub(super) const ALIASES: Form<u16> =
    Form::word("a number from 0 to 65535", |word| word.parse().ok());

pub(super) const QOS: Form<QoS> =
    Form::word("`0`, `1` or `2`", |word| word.parse::<u8>().ok()?.try_into().ok());

pub(super) const PROTOCOL: Form<()> =
    Form::word("only `mqtt`", |word| lookup(word, &[("mqtt", ())]));

pub(super) const OVERFLOW: Form<Overflow> =
    Form::word("`hold`, `drop_newest` or `drop_oldest`", |word| {
        let choices = [
            ("hold", Overflow::Hold),
            ("drop_newest", Overflow::DropNewest),
            ("drop_oldest", Overflow::DropOldest),
        ];
        lookup(word, &choices)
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
);

pub(super) const LISTENER: Form<Listener> = Form {
    extent: Extent::Words(2),
    expected: "a TCP port, then an optional IP address or host name",
    parse: |words| {
        let (port, host) = first_word(words);
        let port = port.parse().ok()?;
        // To Mosquitto, `0 PATH` is a Unix socket. Before an IP address, 0 can only be a free port.
        if port == 0 && host.parse::<IpAddr>().is_err() {
            return None;
        }
        let address = if host.is_empty() { Address::Any } else { Address::Host(text(host)?) };
        Some(Listener::new(address, port))
    },
};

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

fn lookup<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, value)| value)
}

fn text(line: &str) -> Option<String> {
    let text = crate::text::check(line.as_bytes())?;
    (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| text.into())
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
