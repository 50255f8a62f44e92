//! The settings for logins with a JWT.

use std::path::PathBuf;
use std::time::Duration;

use crate::http_client::Url;

/// Which JWTs a listener takes in place of a password. It needs `keys`, a `secret_file` or both.
///
/// ```
/// use culex::login::{Jwt, JwtKeys};
///
/// let mut jwt = Jwt::default();
/// jwt.keys = Some(JwtKeys::Url("https://id.example.org/.well-known/jwks.json".parse()?));
/// jwt.audience = Some("mqtt".into());
///
/// let mut listener = culex::Listener::new(culex::Address::Any, 1883);
/// listener.jwt = Some(jwt);
/// # Ok::<(), culex::login::UrlError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Jwt {
    /// The public keys that may have signed a token.
    pub keys: Option<JwtKeys>,
    /// The CAs for a URL of keys, instead of the system's.
    pub keys_cafile: Option<PathBuf>,
    /// How often a URL of keys is fetched. 5 minutes by default.
    pub keys_refresh: Duration,
    /// A file with the shared secret for HS256, HS384 and HS512, of at least 32 bytes.
    pub secret_file: Option<PathBuf>,
    /// What a token's `iss` must be. By default it may be anything.
    pub issuer: Option<String>,
    /// What a token's `aud` must include. By default a token must have no `aud`.
    pub audience: Option<String>,
    /// The claim that holds the user name, `sub` by default.
    pub username_claim: String,
}

/// Where the public keys for a [`Jwt`] are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JwtKeys {
    /// A JWKS, or public keys and certificates in PEM. It is read at the start and at each reload.
    File(PathBuf),
    /// The same from a server, by HTTPS unless that is on loopback.
    Url(Url),
}

impl Jwt {
    /// What is wrong with the settings, whatever their files hold.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        match &self.keys {
            None if self.secret_file.is_none() => {
                Some("no token can be checked without `jwt_keys` or `jwt_secret_file`")
            }
            Some(JwtKeys::Url(url)) if url.is_exposed() => Some(
                "`jwt_keys` needs https://, except on loopback, or anyone on the way could put \
                 in a key of their own",
            ),
            _ if self.keys_refresh.is_zero() => Some("`jwt_keys_refresh` must be above 0"),
            _ => None,
        }
    }
}

impl Default for Jwt {
    fn default() -> Self {
        Self {
            keys: None,
            keys_cafile: None,
            keys_refresh: Duration::from_secs(300),
            secret_file: None,
            issuer: None,
            audience: None,
            username_claim: "sub".into(),
        }
    }
}
