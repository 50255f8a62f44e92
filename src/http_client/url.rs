//! Where a request goes.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base64ct::{Base64, Encoding};
use http::uri::{Scheme, Uri};
use percent_encoding::percent_decode_str;

/// An `http://` or `https://` URL. A `USER:PASSWORD@` in it is sent by Basic authentication.
///
/// It is displayed as its scheme, host and port alone, since any other part may hold a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// The URL without its credentials.
    pub(super) uri: Uri,
    /// The value of the Authorization header that stands for them.
    pub(super) authorization: Option<String>,
}

/// A text is not a [`Url`]. The error does not repeat it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a valid http:// or https:// URL")]
#[non_exhaustive]
pub struct UrlError;

impl Url {
    pub(crate) fn is_https(&self) -> bool {
        self.uri.scheme() == Some(&Scheme::HTTPS)
    }

    pub(crate) fn has_login(&self) -> bool {
        self.authorization.is_some()
    }

    /// Whether a request would cross a network unencrypted.
    pub(crate) fn is_exposed(&self) -> bool {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
        !self.is_https() && !is_loopback
    }
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let mut parts = text.parse::<Uri>().or(Err(UrlError))?.into_parts();
        let authority = parts.authority.take().ok_or(UrlError)?;
        let (login, place) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        parts.authority = Some(place.parse().or(Err(UrlError))?);
        let uri = Uri::from_parts(parts).or(Err(UrlError))?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(UrlError)?;
        // A `/` in a password would leave its first half where the port belongs.
        let has_bad_port = host != place && uri.port().is_none();
        if has_bad_port || !matches!(uri.scheme_str(), Some("http" | "https")) {
            return Err(UrlError);
        }
        let authorization = (!login.is_empty()).then(|| {
            let mut pair: Vec<u8> = percent_decode_str(login).collect();
            pair.extend((!login.contains(':')).then_some(b':'));
            format!("Basic {}", Base64::encode_string(&pair))
        });
        Ok(Self { uri, authorization })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.uri.authority().map_or("", |it| it.as_str());
        write!(f, "{}://{place}", self.uri.scheme_str().unwrap_or_default())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Url({self}/..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_origin_is_shown() {
        let url: Url = "https://Aladdin:open%20sesame@example.org:444/a?key=b".parse().unwrap();
        assert_eq!(
            format!("{url} {url:?}"),
            "https://example.org:444 Url(https://example.org:444/..)"
        );
        assert_eq!(url.uri, "https://example.org:444/a?key=b");
        assert_eq!(url.authorization.unwrap(), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
    }

    #[test]
    fn what_could_reach_the_wrong_place_is_refused() {
        let texts = [
            "example.org",
            "/a",
            "ftp://a/",
            "http://",
            "http://a:99999/",
            "http://u:p/w@a/",
            "http://a/ b",
        ];
        for text in texts {
            assert_eq!(text.parse::<Url>(), Err(UrlError), "{text}");
        }
    }

    #[test]
    fn only_loopback_is_safe_without_tls() {
        let is_exposed = |text: &str| text.parse::<Url>().unwrap().is_exposed();
        for text in ["http://localhost", "http://127.0.0.2:1/", "http://[::1]:1", "https://a.test"]
        {
            assert!(!is_exposed(text), "{text}");
        }
        for text in ["http://localhost.test", "http://127.0.0.1@a.test/", "http://192.0.2.1"] {
            assert!(is_exposed(text), "{text}");
        }
    }
}
