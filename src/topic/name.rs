//! Valid topic names and filters (MQTT 5, 4.7 and 4.8.2).

use std::fmt;

use super::level::{Level, Levels};
use crate::text;

/// Why bytes are not a topic name or filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum TopicError {
    #[error("the topic is empty")]
    Empty,
    #[error("the topic is longer than 65,535 bytes")]
    TooLong,
    #[error("the topic is not UTF-8, or holds a control character")]
    Text,
    #[error("a topic name cannot hold + or #")]
    WildcardInName,
    #[error("+ and # must each fill a level, and # must come last")]
    MisplacedWildcard,
    #[error("a shared subscription is $share/GROUP/FILTER, with no wildcard in GROUP")]
    Share,
}

/// What a message is published to: text, not empty, with no wildcards.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TopicName<'a>(&'a [u8]);

impl<'a> TopicName<'a> {
    /// Checks `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self, TopicError> {
        let usual = match bytes.last_chunk::<16>() {
            Some(last) => {
                bytes.len() <= 0xFFFF
                    && is_plain(last)
                    && bytes.as_chunks::<16>().0.iter().all(is_plain)
            }
            None => {
                bytes.first_chunk::<8>().is_some_and(is_plain)
                    && bytes.last_chunk::<8>().is_some_and(is_plain)
            }
        };
        if !usual && checked_text(bytes)?.bytes().any(|byte| matches!(byte, b'+' | b'#')) {
            return Err(TopicError::WildcardInName);
        }
        Ok(Self(bytes))
    }

    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    #[inline]
    pub(crate) fn from_checked(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The name, which is UTF-8.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether the name starts with `$`, which hides it from a leading wildcard.
    #[inline]
    pub fn is_reserved(self) -> bool {
        self.0.starts_with(b"$")
    }

    /// Whether the name is under `$CONTROL`, where the broker takes commands.
    #[inline]
    pub fn is_control(self) -> bool {
        self.0.starts_with(b"$CONTROL")
    }

    /// Whether the name has more `/` separators than this.
    #[inline]
    pub fn is_deeper_than(self, separators: usize) -> bool {
        self.0.len() > separators && self.depth() > separators
    }

    /// The number of `/` separators.
    pub fn depth(self) -> usize {
        depth(self.0)
    }
}

/// What a client subscribes to: a topic in which levels may be `+`, and the last may be `#`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TopicFilter<'a>(&'a [u8]);

impl<'a> TopicFilter<'a> {
    /// Checks `bytes`.
    pub fn new(bytes: &'a [u8]) -> Result<Self, TopicError> {
        checked_text(bytes)?;
        for at in memchr::memchr2_iter(b'+', b'#', bytes) {
            let starts_level = at == 0 || bytes[at - 1] == b'/';
            let ends_level =
                bytes.get(at + 1).is_none_or(|&next| next == b'/' && bytes[at] == b'+');
            if !(starts_level && ends_level) {
                return Err(TopicError::MisplacedWildcard);
            }
        }
        Ok(Self(bytes))
    }

    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    pub(crate) fn from_checked(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Whether the filter matches a name. For many filters or names, the trees are quicker.
    pub fn matches(self, name: TopicName<'_>) -> bool {
        // A leading wildcard does not match a leading `$` [MQTT-4.7.2-1].
        if name.is_reserved() && matches!(self.0, [b'+' | b'#', ..]) {
            return false;
        }
        let mut levels = Levels::of(name.0);
        for wanted in Levels::of(self.0) {
            match (wanted, levels.next()) {
                (Level::HASH, _) => return true,
                (_, Some(level)) if wanted == Level::PLUS || wanted == level => {}
                _ => return false,
            }
        }
        levels.next().is_none()
    }

    /// The filter, which is UTF-8.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The number of `/` separators.
    pub fn depth(self) -> usize {
        depth(self.0)
    }
}

/// An entry of SUBSCRIBE or UNSUBSCRIBE: a filter, perhaps behind `$share/GROUP/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// The name of the group that shares the subscription.
    pub group: Option<&'a str>,
    /// The filter itself.
    pub filter: TopicFilter<'a>,
}

impl<'a> Subscription<'a> {
    /// Checks `bytes`.
    pub fn new(bytes: &'a [u8]) -> Result<Self, TopicError> {
        if !bytes.starts_with(b"$share/") {
            return Ok(Self { group: None, filter: TopicFilter::new(bytes)? });
        }
        match checked_text(bytes)?["$share/".len()..].split_once('/') {
            Some((group, filter)) if !group.is_empty() && !group.contains(['+', '#']) => {
                Ok(Self { group: Some(group), filter: TopicFilter::new(filter.as_bytes())? })
            }
            _ => Err(TopicError::Share),
        }
    }
}

/// Whether the chunk is printable ASCII with no wildcard. The loop has no early exit, and so
/// becomes a few vector instructions.
#[inline(always)]
fn is_plain<const N: usize>(chunk: &[u8; N]) -> bool {
    let is_odd =
        |byte: u8| (byte.wrapping_sub(b' ') > b'~' - b' ') | (byte == b'+') | (byte == b'#');
    chunk.iter().fold(0, |odd, &byte| odd | u8::from(is_odd(byte))) == 0
}

fn checked_text(bytes: &[u8]) -> Result<&str, TopicError> {
    match bytes.len() {
        0 => Err(TopicError::Empty),
        0x1_0000.. => Err(TopicError::TooLong),
        _ => text::check(bytes).ok_or(TopicError::Text),
    }
}

fn depth(topic: &[u8]) -> usize {
    memchr::memchr_iter(b'/', topic).count()
}

macro_rules! shown_as_text {
    ($($name:ident),+) => {$(
        impl fmt::Display for $name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&String::from_utf8_lossy(self.0))
            }
        }

        impl fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:?}", String::from_utf8_lossy(self.0))
            }
        }
    )+};
}

shown_as_text!(TopicName, TopicFilter);

impl fmt::Display for Subscription<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group {
            Some(group) => write!(f, "$share/{group}/{}", self.filter),
            None => self.filter.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_found_at_any_place_in_a_name() {
        for length in 1..40 {
            assert!(TopicName::new(&vec![b'a'; length]).is_ok());
            for (at, bad) in (0..length).flat_map(|at| b"+#\0\x7F\xFF".map(|bad| (at, bad))) {
                let mut name = vec![b'a'; length];
                name[at] = bad;
                assert!(TopicName::new(&name).is_err(), "{name:?}");
            }
        }
        assert!(TopicName::new("küche/température".as_bytes()).is_ok());
        assert_eq!(TopicName::new(b""), Err(TopicError::Empty));
    }

    #[test]
    fn wildcards_fill_a_level_and_hash_comes_last() {
        for filter in ["#", "+", "/", "+/+", "a/+/b", "a//#", "/+/", "$SYS/#"] {
            assert!(TopicFilter::new(filter.as_bytes()).is_ok(), "{filter}");
        }
        for filter in ["a#", "#/a", "#/", "a+", "+a/b", "a/++", "a/##"] {
            assert_eq!(TopicFilter::new(filter.as_bytes()), Err(TopicError::MisplacedWildcard));
        }
    }

    #[test]
    fn a_shared_subscription_needs_a_group_and_a_filter() {
        let shared = Subscription::new(b"$share/crew/jobs/#").unwrap();
        assert_eq!((shared.group, shared.filter.as_bytes()), (Some("crew"), &b"jobs/#"[..]));
        for text in ["$share/", "$share/crew", "$share/crew/", "$share//a", "$share/+/a"] {
            assert!(Subscription::new(text.as_bytes()).is_err(), "{text}");
        }
        assert_eq!(Subscription::new(b"$shared/a").unwrap().group, None);
    }
}
