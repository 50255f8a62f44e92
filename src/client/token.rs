//! Tokens that a client logs in with, and where it gets them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64ct::{Base64UrlUnpadded, Encoding};
use serde::Deserialize;

use super::Error;

/// A secret that is good for a while. Debug output leaves it out.
#[derive(Clone)]
pub struct Token {
    pub(super) bytes: Vec<u8>,
    pub(super) lifetime: Option<Duration>,
}

/// Gives a client a fresh [`Token`] for each connection, and for each renewal.
///
/// ```no_run
/// use culex::client::{Client, Options, Token, TokenSource};
///
/// let mut options = Options::new("mqtts://broker.example.org")?;
/// options.token = Some(TokenSource::new(|| {
///     Ok(Token::new(std::fs::read_to_string("/run/secrets/token")?.trim()))
/// }));
/// let client = Client::connect_with(options)?;
/// # Ok::<(), culex::client::Error>(())
/// ```
#[derive(Clone)]
pub struct TokenSource {
    fetch: Arc<dyn Fn() -> Result<Token, FetchError> + Send + Sync>,
    pub(super) method: Option<String>,
}

type FetchError = Box<dyn std::error::Error + Send + Sync>;

/// The claims of a JWT that say how long it lasts.
#[derive(Deserialize)]
struct Times {
    exp: f64,
    iat: Option<f64>,
}

impl Token {
    /// A JWT is renewed before its `exp`. Any other token is renewed only if it is given a
    /// [lifetime](Self::valid_for).
    pub fn new(token: impl Into<Vec<u8>>) -> Self {
        let bytes = token.into();
        Self { lifetime: lifetime_of_jwt(&bytes, SystemTime::now()), bytes }
    }

    /// The same token, which lasts this long from now, as in OAuth's `expires_in`. Unlike `exp`,
    /// that does not depend on this machine's clock being right.
    #[must_use]
    pub fn valid_for(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}

impl TokenSource {
    /// `fetch` is called on a thread of its own, and may block. A client has one call under way at
    /// most.
    ///
    /// In MQTT 5 the token is the data for the Authentication Method `JWT`, and is renewed by AUTH
    /// after three quarters of its lifetime. In MQTT 3 it is the password.
    pub fn new(fetch: impl Fn() -> Result<Token, FetchError> + Send + Sync + 'static) -> Self {
        Self { fetch: Arc::new(fetch), method: Some("JWT".into()) }
    }

    /// The same source, under another Authentication Method.
    #[must_use]
    pub fn with_method(self, method: impl Into<String>) -> Self {
        Self { method: Some(method.into()), ..self }
    }

    /// The same source, for a broker that takes a token only as the password. That cannot be
    /// renewed, so the client reconnects if the broker ends the connection.
    #[must_use]
    pub fn in_password(self) -> Self {
        Self { method: None, ..self }
    }

    pub(super) fn fetch(&self) -> Result<Token, Error> {
        (self.fetch)().map_err(|error| Error::Token(error.into()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("lifetime", &self.lifetime).finish_non_exhaustive()
    }
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenSource").field("method", &self.method).finish_non_exhaustive()
    }
}

/// A device's clock may be far off. It is believed only if it is within the token's own span, and
/// otherwise the token is taken to be new.
fn lifetime_of_jwt(token: &[u8], now: SystemTime) -> Option<Duration> {
    let claims = Base64UrlUnpadded::decode_vec(str::from_utf8(token).ok()?.split('.').nth(1)?);
    let Times { exp, iat } = serde_json::from_slice(&claims.ok()?).ok()?;
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let begins = iat.filter(|&iat| !(iat..exp).contains(&now)).unwrap_or(now);
    Duration::try_from_secs_f64(exp - begins).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_does_not_decide_a_lifetime() {
        let lifetime = |claims: &str, now| {
            let token = format!("e30.{}.", Base64UrlUnpadded::encode_string(claims.as_bytes()));
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now);
            lifetime_of_jwt(token.as_bytes(), now).map(|it| it.as_secs())
        };
        let both = r#"{"iat":1000,"exp":1600}"#;
        assert_eq!([0, 1200, 9000].map(|now| lifetime(both, now)), [600, 400, 600].map(Some));
        assert_eq!([1200, 9000].map(|now| lifetime(r#"{"exp":1600}"#, now)), [Some(400), None]);
        assert_eq!(lifetime("{}", 0), None);
    }
}
