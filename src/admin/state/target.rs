//! The topic or the filter that a request names, if its token may use that.

use axum::extract::Query;
use axum::http::Uri;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::admin::VALUES;
use crate::admin::error::ApiError;
use crate::admin::scope::{FilterParam, Scope};
use crate::topic::TopicName;

/// A valid topic that can be sent to the loop.
pub(super) struct Topic(Box<[u8]>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilterParams {
    filter: Option<FilterParam>,
}

impl Topic {
    /// The topic in the path, or else the one `in_query`. Clients remove the segments `.` and `..`
    /// from a path even if those are escaped, so two topics can be named only in the query.
    pub(super) fn of(uri: &Uri, in_query: Option<String>, scope: &Scope) -> Result<Self, ApiError> {
        let name: Vec<u8> = match (uri.path().strip_prefix(VALUES).unwrap_or_default(), in_query) {
            ("", Some(name)) => name.into(),
            (escaped, None) => percent_decode_str(escaped).collect(),
            _ => return Err(ApiError::invalid("the topic is both in the path and in the query")),
        };
        scope.check_topic(TopicName::new(&name)?)?;
        Ok(Self(name.into()))
    }

    pub(super) fn get(&self) -> TopicName<'_> {
        TopicName::from_checked(&self.0)
    }
}

/// The filter in the query, or else the token's own, or else `#`.
pub(super) fn filter(uri: &Uri, scope: &Scope) -> Result<FilterParam, ApiError> {
    let Query(FilterParams { filter }) = Query::try_from_uri(uri)?;
    let Some(filter) = filter else {
        return Ok(scope.filter().cloned().map_or_else(|| String::from("#").try_into(), Ok)?);
    };
    // The usual slip would otherwise be answered with nothing, as if no topic matched.
    if uri.query().is_some_and(|it| it.contains('+'))
        && filter.as_str().split('/').any(|it| it == " ")
    {
        return Err(ApiError::invalid("`+` is a space in a query, so write the wildcard as %2B"));
    }
    scope.check_filter(&filter)?;
    Ok(filter)
}
