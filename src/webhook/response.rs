//! What a service's response means for the messages of its request.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Response, StatusCode, header};

use super::answer::Answer;
use crate::text;

/// The statuses that blame the body. The other 4xx blame the URL, the login or the rate, and
/// would set every message aside.
const REJECTIONS: [StatusCode; 4] = [
    StatusCode::BAD_REQUEST,
    StatusCode::CONFLICT,
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::UNPROCESSABLE_ENTITY,
];
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// How many bytes of a rejection's body are kept with the message.
const EXCERPT: usize = 256;

impl Answer {
    pub(super) fn of(response: &Response<Bytes>, now: SystemTime) -> Self {
        let (status, retry_after) = (response.status(), retry_after(response, now));
        let name = status.canonical_reason().map(|name| format!(" {name}")).unwrap_or_default();
        let status_line = format!("{}{name}", status.as_u16());
        if status.is_success() {
            Self::Taken
        } else if REJECTIONS.contains(&status) && retry_after.is_none() {
            let body = &response.body()[..response.body().len().min(EXCERPT)];
            let body = String::from_utf8_lossy(body).replace(text::is_banned, " ");
            Self::Rejected(match body.trim() {
                "" => status_line,
                body => format!("{status_line}: {body}"),
            })
        } else {
            Self::Failed { cause: format!("it answers {status_line}"), retry_after }
        }
    }
}

/// RFC 9110, 10.2.3: a number of seconds, or a date.
fn retry_after(response: &Response<Bytes>, now: SystemTime) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, retry_after: Option<&str>, body: &'static [u8]) -> Answer {
        let mut response = Response::builder().status(status);
        if let Some(value) = retry_after {
            response = response.header(header::RETRY_AFTER, value);
        }
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_777);
        Answer::of(&response.body(Bytes::from_static(body)).unwrap(), now)
    }

    #[test]
    fn only_a_status_that_blames_the_body_rejects_a_message() {
        for status in 200..600 {
            let answer = answer(status, None, b"");
            assert_eq!(answer == Answer::Taken, status < 300, "{status}");
            let is_rejected = matches!(answer, Answer::Rejected(_));
            assert_eq!(is_rejected, [400, 409, 413, 422].contains(&status), "{status}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (value, seconds) in [
            ("120", Some(120)),
            ("99999999999", Some(86_400)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("soon", None),
        ] {
            let (cause, retry_after) =
                ("it answers 429 Too Many Requests".into(), seconds.map(Duration::from_secs));
            assert_eq!(answer(429, Some(value), b""), Answer::Failed { cause, retry_after });
        }
        assert!(matches!(answer(413, Some("5"), b""), Answer::Failed { .. }));
    }

    #[test]
    fn a_rejection_is_explained_in_text_that_mqtt_takes() {
        let expected = "400 Bad Request: no  such\u{FFFD} [1m order";
        let body = b"no\r\nsuch\xff\x1b[1m\xef\xbf\xbforder\0";
        assert_eq!(answer(400, None, body), Answer::Rejected(expected.into()));
    }
}
