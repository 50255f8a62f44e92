//! Entity tags, and the conditions that a request sets on them (RFC 9110, 13.1).
//!
//! A condition on a date is not used, because a topic may change many times within the second
//! that an HTTP date names.

use axum::http::{HeaderMap, HeaderName, StatusCode, header};

use crate::admin::error::ApiError;
use crate::broker::ops::DatedMessage;

/// The tags that a request lists in `If-Match` and in `If-None-Match`, if it has those.
pub(super) struct Preconditions {
    one_of: Option<Vec<String>>,
    none_of: Option<Vec<String>>,
}

/// A tag that depends only on what is stored, and so outlasts a restart and a failover. The
/// checksum tells apart the messages of one millisecond.
pub(super) fn entity_tag(DatedMessage { message, at, .. }: &DatedMessage) -> String {
    let (mut checksum, parts) = (crc32fast::Hasher::new(), message.parts());
    checksum.update(parts.properties.as_bytes());
    checksum.update(parts.payload);
    format!("\"{:x}-{:08x}\"", at.map_or(0, |it| it.unix_millis()), checksum.finalize())
}

impl Preconditions {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        // A tag with a comma in it is cut in two, and is not one of this broker's either way.
        let list = |name: HeaderName| {
            let lines = headers.get_all(&name).iter().flat_map(|it| it.to_str());
            let tags = lines.flat_map(|line| line.split(',')).map(|tag| tag.trim().to_owned());
            headers.contains_key(&name).then(|| tags.collect())
        };
        Self { one_of: list(header::IF_MATCH), none_of: list(header::IF_NONE_MATCH) }
    }

    /// As [`of`](Self::of), for a change, which must not be made under a condition that is ignored.
    pub(super) fn for_write(headers: &HeaderMap) -> Result<Self, ApiError> {
        if headers.contains_key(header::IF_UNMODIFIED_SINCE)
            && !headers.contains_key(header::IF_MATCH)
        {
            return Err(ApiError::invalid("If-Unmodified-Since is too coarse; use If-Match"));
        }
        Ok(Self::of(headers))
    }

    /// Checks `If-Match` against the present message's tag. A weak tag never matches.
    pub(super) fn check_match(&self, present: Option<&str>) -> Result<(), ApiError> {
        let matches = |tag: &String| present.is_some_and(|it| tag == "*" || tag == it);
        match self.one_of.as_ref().is_none_or(|tags| tags.iter().any(matches)) {
            true => Ok(()),
            false => Err(failed("If-Match does not name the topic's retained message")),
        }
    }

    /// Whether `If-None-Match` names the present message.
    pub(super) fn is_known(&self, present: Option<&str>) -> bool {
        let matches = |tag: &String| {
            present.is_some_and(|it| tag == "*" || tag.strip_prefix("W/").unwrap_or(tag) == it)
        };
        self.none_of.iter().flatten().any(matches)
    }

    /// Checks both conditions. The payload is read for its tag only if there is one.
    pub(super) fn check_write(&self, present: Option<&DatedMessage>) -> Result<(), ApiError> {
        let is_conditional = self.one_of.is_some() || self.none_of.is_some();
        let tag = present.filter(|_| is_conditional).map(entity_tag);
        self.check_match(tag.as_deref())?;
        match self.is_known(tag.as_deref()) {
            true => Err(failed("If-None-Match names the topic's retained message")),
            false => Ok(()),
        }
    }
}

fn failed(why: &str) -> ApiError {
    ApiError(StatusCode::PRECONDITION_FAILED, why.into())
}
