//! What a service is sent, and what its answers mean. Both are as in EMQX 5.

use http::{Response, StatusCode, header};
use serde_json::{Map, Value, json};

use crate::access::{Decision, Grant, Request, RuleError, TopicRules, from_unix_seconds};

/// Why an answer decides nothing. The text does not quote the body, which may echo the password.
#[derive(Debug, thiserror::Error)]
pub(super) enum AnswerError {
    #[error("it answers {0}")]
    Status(StatusCode),
    #[error("its answer is not a JSON object")]
    Body,
    #[error("its `result` is none of allow, deny and ignore")]
    Result,
    #[error("its `expire_at` is not a Unix time in seconds")]
    ExpireAt,
    #[error("its `acl` cannot be used: {0}")]
    Acl(RuleError),
}

/// The JSON for a login, in which what is missing is empty. `None` if the password is not UTF-8.
/// To replace its bad bytes would let different passwords pass for one.
pub(super) fn encode_request(request: &Request) -> Option<String> {
    let body = json!({
        "clientid": request.client_id,
        "username": request.username.as_deref().unwrap_or_default(),
        "password": str::from_utf8(&request.password).ok()?,
        "peerhost": request.peer.map(|it| it.ip().to_canonical().to_string()).unwrap_or_default(),
        "cert_common_name": request.certificate_name.as_deref().unwrap_or_default(),
    });
    Some(body.to_string())
}

pub(super) fn decode_answer(
    response: &Response<impl AsRef<[u8]>>,
) -> Result<Decision, AnswerError> {
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NO_CONTENT => return Ok(Decision::Accept(Grant::default())),
        // These two are about the service's load, and say nothing of the client.
        status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) => {
            return Err(AnswerError::Status(status));
        }
        status if status.is_client_error() => return Ok(Decision::Pass),
        status => return Err(AnswerError::Status(status)),
    }
    let fields = fields(response)?;
    match fields.get("result").map_or(Some("ignore"), Value::as_str) {
        Some("allow") => grant(&fields).map(Decision::Accept),
        Some("deny") => Ok(Decision::Refuse(String::new())),
        Some("ignore") => Ok(Decision::Pass),
        _ => Err(AnswerError::Result),
    }
}

fn fields(response: &Response<impl AsRef<[u8]>>) -> Result<Map<String, Value>, AnswerError> {
    let (body, kind) = (response.body().as_ref(), response.headers().get(header::CONTENT_TYPE));
    if kind.is_some_and(|it| it.as_bytes().starts_with(b"application/x-www-form-urlencoded")) {
        let pairs = form_urlencoded::parse(body.trim_ascii());
        return Ok(pairs.map(|(name, value)| (name.into(), value.into())).collect());
    }
    serde_json::from_slice(body).or(Err(AnswerError::Body))
}

fn grant(fields: &Map<String, Value>) -> Result<Grant, AnswerError> {
    let mut grant = Grant::default();
    if let Some(value) = fields.get("expire_at") {
        // A form has only text.
        let seconds = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        grant = grant.until(seconds.and_then(from_unix_seconds).ok_or(AnswerError::ExpireAt)?);
    }
    let is_true = |value: &Value| value == true || value == 1 || value == "true" || value == "1";
    Ok(match fields.get("acl") {
        _ if fields.get("is_superuser").is_some_and(is_true) => {
            grant.with_rules(TopicRules::everything())
        }
        Some(acl) => grant.with_rules(TopicRules::from_json(acl).map_err(AnswerError::Acl)?),
        None => grant,
    })
}
