//! What a token may do. An operation that is not named here needs the admin token.

use std::sync::Arc;

use axum::http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::VALUES;
use super::error::ApiError;
use crate::topic::{TopicFilter, TopicName};

/// The limits on a token.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Scope {
    read_only: bool,
    filter: Option<FilterParam>,
}

/// What an operation needs of a token.
enum Need {
    /// Any token will do. An operation on topics keeps to the token's filter by itself.
    ReadTopics,
    /// As above, for a token that is not read-only.
    WriteTopics,
    /// A token with no filter.
    ReadBroker,
    Everything,
}

impl Need {
    fn of(method: &Method, path: &str) -> Self {
        match (method.as_str(), path) {
            ("GET", "/token" | "/openapi.json") => Self::ReadTopics,
            ("GET", "/retained/count") => Self::ReadTopics,
            ("GET", "/retained" | "/topics" | "/topic" | "/trace") => Self::ReadTopics,
            ("GET", "/state" | "/follow") => Self::ReadTopics,
            ("GET" | "HEAD", _) if path.starts_with(VALUES) => Self::ReadTopics,
            ("PUT" | "DELETE", _) if path.starts_with(VALUES) => Self::WriteTopics,
            ("POST", "/publish") | ("DELETE", "/retained") => Self::WriteTopics,
            ("GET", "/status" | "/clients" | "/client" | "/groups" | "/bridges" | "/cluster") => {
                Self::ReadBroker
            }
            ("GET", "/refused" | "/group" | "/history" | "/events") => Self::ReadBroker,
            ("GET", "/webhooks" | "/webhook/rejected") => Self::ReadBroker,
            ("GET", "/users" | "/user" | "/users/groups" | "/users/roles") => Self::ReadBroker,
            _ => Self::Everything,
        }
    }
}

impl Scope {
    /// That of the admin token and of the control socket, and of nothing else.
    pub(super) const UNLIMITED: Self = Self { read_only: false, filter: None };

    pub(super) fn new(read_only: bool, filter: Option<FilterParam>) -> Self {
        Self { read_only, filter }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.read_only || self.filter.is_some()
    }

    pub(super) fn filter(&self) -> Option<&FilterParam> {
        self.filter.as_ref()
    }

    /// Refuses an operation that the token is not for. `path` lies under the API's root.
    pub(super) fn check_operation(&self, method: &Method, path: &str) -> Result<(), ApiError> {
        match Need::of(method, path) {
            Need::WriteTopics if self.read_only => Err(forbidden("this token is read-only")),
            Need::ReadBroker => self.check_clients(),
            Need::Everything if self.is_limited() => Err(forbidden("this needs the admin token")),
            Need::ReadTopics | Need::WriteTopics | Need::Everything => Ok(()),
        }
    }

    /// Refuses a token that may see nothing but messages.
    pub(super) fn check_clients(&self) -> Result<(), ApiError> {
        self.check(|_| false)
    }

    pub(super) fn check_topic(&self, topic: TopicName<'_>) -> Result<(), ApiError> {
        self.check(|own| own.get().matches(topic))
    }

    /// Refuses a filter that could match any topic outside the token's.
    pub(super) fn check_filter(&self, filter: &FilterParam) -> Result<(), ApiError> {
        self.check(|own| covers(own.as_str(), filter.as_str()))
    }

    fn check(&self, allows: impl FnOnce(&FilterParam) -> bool) -> Result<(), ApiError> {
        match &self.filter {
            Some(own) if !allows(own) => {
                Err(forbidden(format!("this token is only for the topics {}", own.as_str())))
            }
            _ => Ok(()),
        }
    }
}

fn forbidden(why: impl Into<String>) -> ApiError {
    ApiError(StatusCode::FORBIDDEN, why.into())
}

/// Whether `outer` matches every topic that `inner` does.
fn covers(outer: &str, inner: &str) -> bool {
    // A leading wildcard does not match a leading `$` [MQTT-4.7.2-1].
    if inner.starts_with('$') && outer.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = inner.split('/');
    for wanted in outer.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            (_, Some(level)) if level != "#" && (wanted == "+" || wanted == level) => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

/// A valid filter that can be sent to the loop.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct FilterParam(Arc<str>);

impl FilterParam {
    pub(super) fn get(&self) -> TopicFilter<'_> {
        TopicFilter::from_checked(self.0.as_bytes())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for FilterParam {
    type Error = crate::topic::TopicError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        TopicFilter::new(text.as_bytes())?;
        Ok(Self(text.into()))
    }
}

impl From<FilterParam> for String {
    fn from(filter: FilterParam) -> Self {
        filter.as_str().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every text of one to three of these levels.
    fn texts(levels: &[&str]) -> Vec<String> {
        let deeper = |texts: &Vec<String>| {
            let longer = |text| levels.iter().map(move |level| format!("{text}/{level}"));
            Some(texts.iter().flat_map(longer).collect())
        };
        let first = levels.iter().map(|&level| level.to_owned()).collect();
        std::iter::successors(Some(first), deeper).take(3).flatten().collect()
    }

    #[test]
    fn a_filter_that_is_covered_matches_no_topic_outside() {
        let (filters, topics) = (texts(&["a", "$s", "", "+", "#"]), texts(&["a", "b", "$s", ""]));
        let filters: Vec<_> = filters.into_iter().flat_map(FilterParam::try_from).collect();
        let topics: Vec<_> = topics.iter().flat_map(|it| TopicName::new(it.as_bytes())).collect();
        for outer in &filters {
            assert!(covers(outer.as_str(), outer.as_str()));
            for inner in filters.iter().filter(|it| covers(outer.as_str(), it.as_str())) {
                let escapes =
                    |it: &&TopicName<'_>| inner.get().matches(**it) && !outer.get().matches(**it);
                assert_eq!(topics.iter().find(escapes), None, "{} {}", outer.get(), inner.get());
            }
        }
        assert!(covers("a/#", "a") && covers("a/#", "a/+/b") && covers("a/+", "a/b"));
    }
}
