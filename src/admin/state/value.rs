//! Getting, setting and deleting one topic's retained message, whose payload is the body.

use std::time::{Duration, SystemTime};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::preconditions::{Preconditions, entity_tag};
use super::target::Topic;
use crate::admin::error::{ApiError, Params};
use crate::admin::guard::Authorization;
use crate::admin::{AdminState, State};
use crate::broker::ops::DatedMessage;
use crate::codec::{Property, PropertyList, QoS};
use crate::server::LoopView;
use crate::text;

/// The longest Content Type that becomes a header. Proxies refuse a head of a few kilobytes.
const MAX_CONTENT_TYPE: usize = 1024;
/// Whoever publishes chooses the payload and its type, so a browser must never take it for a
/// document of the admin page's origin.
const INERT: [(header::HeaderName, &str); 2] = [
    (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'; frame-ancestors 'none'"),
    (header::CONTENT_DISPOSITION, "attachment"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TopicParams {
    topic: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PutParams {
    topic: Option<String>,
    qos: Option<u8>,
    /// The Message Expiry Interval, in seconds.
    expiry: Option<std::num::NonZeroU32>,
}

/// A change to a topic's retained message. One with an empty payload is a deletion.
struct Write {
    topic: Topic,
    properties: PropertyList,
    payload: Bytes,
    qos: QoS,
    expiry: Option<u32>,
    preconditions: Preconditions,
}

pub(super) async fn get(
    shared: State,
    Extension(caller): Extension<Authorization>,
    (uri, headers): (Uri, HeaderMap),
    params: Params<TopicParams>,
) -> Result<Response, ApiError> {
    let topic = Topic::of(&uri, params?.0.topic, caller.scope())?;
    let look = move |it: LoopView<'_>| it.broker.inspect().retained_message(topic.get());
    let value = shared.shards.first().ask(look).await?;
    let value = value.ok_or_else(|| ApiError::not_found("that topic has no retained message"))?;
    let (tag, preconditions) = (entity_tag(&value), Preconditions::of(&headers));
    preconditions.check_match(Some(&tag))?;
    let metadata = metadata(&value, &tag);
    if preconditions.is_known(Some(&tag)) {
        return Ok((StatusCode::NOT_MODIFIED, metadata).into_response());
    }
    let content_type = [(header::CONTENT_TYPE, content_type(&value))];
    Ok((metadata, content_type, INERT, value.message.shared_payload()).into_response())
}

pub(super) async fn put(
    shared: State,
    Extension(caller): Extension<Authorization>,
    (uri, headers): (Uri, HeaderMap),
    params: Params<PutParams>,
    body: Body,
) -> Result<Response, ApiError> {
    let Query(PutParams { topic, qos, expiry }) = params?;
    let topic = Topic::of(&uri, topic, caller.scope())?;
    let qos = qos.map_or(Ok(QoS::AtLeastOnce), QoS::try_from);
    let qos = qos.map_err(|_| ApiError::invalid("`qos` must be 0, 1 or 2"))?;
    let (properties, preconditions) = (properties(&headers)?, Preconditions::for_write(&headers)?);
    let limit = shared.shards.first().ask(|it| it.broker.inspect().max_payload()).await?;
    let (payload, _turn) = shared.uploads.read(body, limit).await?;
    if payload.is_empty() {
        return Err(ApiError::invalid("MQTT cannot retain an empty payload; use DELETE to delete"));
    }
    let write =
        Write { topic, properties, payload, qos, expiry: expiry.map(u32::from), preconditions };
    let (existed, value) = write.carry_out(&shared).await?;
    let value = value.ok_or_else(|| ApiError::unavailable("it was published, but not retained"))?;
    let status = if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED };
    Ok((status, metadata(&value, &entity_tag(&value))).into_response())
}

/// This publishes the deletion even if the topic has nothing here, since in a cluster an earlier
/// message may be on its way from another shard.
pub(super) async fn delete(
    shared: State,
    Extension(caller): Extension<Authorization>,
    (uri, headers): (Uri, HeaderMap),
    params: Params<TopicParams>,
) -> Result<StatusCode, ApiError> {
    let write = Write {
        topic: Topic::of(&uri, params?.0.topic, caller.scope())?,
        properties: PropertyList::default(),
        payload: Bytes::new(),
        qos: QoS::AtLeastOnce,
        expiry: None,
        preconditions: Preconditions::for_write(&headers)?,
    };
    write.carry_out(&shared).await.map(|_| StatusCode::NO_CONTENT)
}

impl Write {
    /// Returns, once the change is durable, whether the topic had a message and what it then had.
    /// The preconditions are checked in the same step of the loop, so no publish comes between.
    async fn carry_out(
        self,
        shared: &AdminState,
    ) -> Result<(bool, Option<DatedMessage>), ApiError> {
        let write = move |it: LoopView<'_>| {
            let old = it.broker.inspect().retained_message(self.topic.get());
            self.preconditions.check_write(old.as_ref())?;
            let content = (self.properties.as_properties(), &*self.payload);
            let done =
                it.broker.operate().retain(self.topic.get(), content, self.qos, self.expiry)?;
            Ok::<_, ApiError>((old.is_some(), done))
        };
        let first = shared.shards.first();
        let (existed, done) = first.ask(write).await??;
        Ok((existed, first.await_durable(done).await?))
    }
}

/// The properties that the headers of a PUT stand for.
fn properties(headers: &HeaderMap) -> Result<PropertyList, ApiError> {
    // With either of these, the body is not the payload that the caller means.
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(ApiError::invalid("a payload can be set only whole, with no Content-Range"));
    } else if headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
        let why = "a payload is retained as it is sent, so it can have no Content-Encoding";
        return Err(ApiError(StatusCode::UNSUPPORTED_MEDIA_TYPE, why.into()));
    }
    let Some(given) = headers.get(header::CONTENT_TYPE).filter(|it| !it.is_empty()) else {
        return Ok(PropertyList::default());
    };
    let name = text::check(given.as_bytes()).filter(|it| is_header_value(it)).ok_or_else(|| {
        ApiError::invalid(format!(
            "Content-Type may have {MAX_CONTENT_TYPE} ASCII characters at most"
        ))
    })?;
    Ok([Property::ContentType(name)].into_iter().collect())
}

fn content_type(value: &DatedMessage) -> HeaderValue {
    let given = value.message.parts().properties.iter().find_map(|property| match property {
        Property::ContentType(name) if is_header_value(name) => name.trim().parse().ok(),
        _ => None,
    });
    given.unwrap_or(HeaderValue::from_static("application/octet-stream"))
}

/// Whether an MQTT string, which has no control character, can stand as a Content-Type.
fn is_header_value(name: &str) -> bool {
    name.is_ascii() && name.len() <= MAX_CONTENT_TYPE && !name.trim().is_empty()
}

/// The headers that describe a retained message. A time that is not known is left out.
fn metadata(DatedMessage { message, at, expires_at }: &DatedMessage, tag: &str) -> HeaderMap {
    let value = |text: &str| HeaderValue::from_str(text).expect("a tag and a date are ASCII");
    let mut headers = HeaderMap::new();
    headers.insert(header::ETAG, value(tag));
    headers.insert("culex-qos", (message.parts().qos as u16).into());
    if let Some(millis) = at.map(|it| it.unix_millis()) {
        let date = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_millis(millis));
        headers.insert(header::LAST_MODIFIED, value(&date));
        headers.insert("culex-retained-at", millis.into());
    }
    if let Some(millis) = *expires_at {
        headers.insert("culex-expires-at", millis.into());
    }
    headers
}
