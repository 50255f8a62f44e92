//! Headers from a file, which keeps their secrets out of the configuration.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::lines::{self, LineError};

/// Reads lines of the form `Name: value`. There must be one.
pub(crate) fn parse_headers(file: &[u8]) -> Result<HeaderMap, LineError> {
    let mut headers = HeaderMap::new();
    for line in lines::split(file)? {
        let Some(text) = line.content() else { continue };
        let (name, value) =
            parse_header(text).ok_or_else(|| line.fault("expected `Name: value`"))?;
        if [header::CONTENT_LENGTH, header::CONTENT_TYPE, header::TRANSFER_ENCODING].contains(&name)
        {
            return Err(line.fault(format!("culex sets `{name}` itself")));
        }
        headers.try_append(name, value).map_err(|_| line.fault("there are too many headers"))?;
    }
    match headers.is_empty() {
        true => Err(LineError { line: 1, cause: "there is no header".into() }),
        false => Ok(headers),
    }
}

fn parse_header(text: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, rest) = text.split_at(memchr::memchr(b':', text)?);
    let mut value = HeaderValue::from_bytes(rest[1..].trim_ascii()).ok()?;
    value.set_sensitive(true);
    Some((HeaderName::from_bytes(name).ok()?, value))
}
