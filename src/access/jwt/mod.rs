//! Judging a JWT, by the keys that may have signed it and by its claims.
//!
//! `jsonwebtoken` reads tokens and JWKs, and ring checks signatures. The crate's own `decode` is not
//! used, because it takes its cryptography from a provider that is set once for the whole process.
//! Whichever this library chose would break a host program that had chosen another.

mod claims;
mod key;
mod key_set;

use base64ct::{Base64UrlUnpadded, Encoding};
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde_json::{Map, Value};

pub(crate) use self::claims::Expectations;
use self::key::Key;
pub(crate) use self::key_set::KeySet;
use super::{Request, RuleError};

/// A signed token, of which nothing may be believed yet.
pub(crate) struct Token<'a> {
    text: &'a [u8],
    /// The header and the claims, as they were signed.
    signed: &'a [u8],
    signature: Vec<u8>,
    algorithm: Algorithm,
    key_id: Option<String>,
}

/// The claims of a token whose signature is good.
pub(crate) struct Claims(Map<String, Value>);

/// Why a token is refused. The text repeats nothing that is not signed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenFault {
    #[error("it is not a JWT")]
    NotJwt,
    #[error("it is malformed")]
    Malformed,
    #[error("it is not signed")]
    Unsigned,
    #[error("its algorithm is not supported")]
    UnknownAlgorithm,
    #[error("it needs an extension (`crit`)")]
    Extension,
    #[error("no key is for its algorithm, {0:?}, and its `kid`")]
    NoKey(Algorithm),
    #[error("its signature is wrong")]
    Signature,
    #[error("it has no `exp`, and would never expire")]
    NoExpiry,
    #[error("its `{0}` is not a Unix time in seconds")]
    BadTime(&'static str),
    #[error("it expired {0} s ago")]
    Expired(u64),
    #[error("it is not valid for another {0} s")]
    NotYet(u64),
    #[error("its `iss` is {0}, which is not jwt_issuer")]
    Issuer(Value),
    #[error("its `aud` is {0}, which does not include jwt_audience")]
    Audience(Value),
    #[error("its `aud` is {0}, and jwt_audience is not set")]
    UnexpectedAudience(Value),
    #[error("it has no user name in `{0}`")]
    NoUsername(String),
    #[error("its `acl` cannot be used: {0}")]
    Acl(RuleError),
}

/// The part of a request that is meant as a token, if any is. This only looks at the characters, so
/// it is cheap enough for the loop.
pub(crate) fn presented(request: &Request) -> Option<&[u8]> {
    // A token that was read from a file often has the end of its line.
    let (password, data) = (request.password.trim_ascii(), request.data.trim_ascii());
    let Some(method) = &request.method else { return is_shaped(password).then_some(password) };
    let is_for_jwt = method.as_bytes().windows(3).any(|it| it.eq_ignore_ascii_case(b"jwt"));
    is_for_jwt.then_some(if data.is_empty() { password } else { data })
}

/// Whether the text is three parts in base64url, of which the first begins with a `{`.
fn is_shaped(text: &[u8]) -> bool {
    matches!(text, [b'e', b'w'..=b'z' | b'0'..=b'9' | b'-' | b'_', ..])
        && memchr::memchr_iter(b'.', text).count() == 2
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
}

impl<'a> Token<'a> {
    pub(crate) fn parse(text: &'a [u8]) -> Result<Self, TokenFault> {
        let mut parts = text.split(|&byte| byte == b'.');
        let [Some(header), Some(claims), Some(signature), None] = [(); 4].map(|()| parts.next())
        else {
            return Err(TokenFault::NotJwt);
        };
        let parsed = jsonwebtoken::decode_header(text).map_err(|_| fault_in_header(header))?;
        if parsed.crit.is_some() {
            return Err(TokenFault::Extension);
        }
        Ok(Self {
            text,
            signed: &text[..header.len() + 1 + claims.len()],
            signature: decode(signature).ok_or(TokenFault::Malformed)?,
            algorithm: parsed.alg,
            key_id: parsed.kid,
        })
    }

    /// Whether the token is signed with a shared secret, and not with a private key.
    pub(crate) fn needs_secret(&self) -> bool {
        self.algorithm.family() == AlgorithmFamily::Hmac
    }

    /// The claims, if one of the keys has signed them.
    pub(crate) fn verify(&self, keys: &KeySet) -> Result<Claims, TokenFault> {
        let fits = |key: &&Key| key.is_for(self.algorithm, self.key_id.as_deref());
        let mut candidates = keys.iter().filter(fits).peekable();
        if candidates.peek().is_none() {
            return Err(TokenFault::NoKey(self.algorithm));
        } else if !candidates
            .any(|key| key.has_signed(self.algorithm, self.signed, &self.signature))
        {
            return Err(TokenFault::Signature);
        }
        let claims = jsonwebtoken::dangerous::insecure_decode_claims(self.text);
        claims.map(Claims).or(Err(TokenFault::Malformed))
    }

    /// Whether the token names one of the keys. If it does not, a newer key may have signed it.
    #[cfg(feature = "http-client")]
    pub(crate) fn names_key_in(&self, keys: &KeySet) -> bool {
        self.key_id.is_some() && keys.iter().any(|key| key.id() == self.key_id.as_deref())
    }
}

/// Why a header cannot be read. The crate's own error may quote it.
fn fault_in_header(header: &[u8]) -> TokenFault {
    let header = decode(header).and_then(|json| serde_json::from_slice::<Value>(&json).ok());
    match header.as_ref().and_then(|it| it["alg"].as_str()) {
        None => TokenFault::NotJwt,
        Some(name) if name.eq_ignore_ascii_case("none") => TokenFault::Unsigned,
        Some(name) if name.parse::<Algorithm>().is_err() => TokenFault::UnknownAlgorithm,
        Some(_) => TokenFault::Malformed,
    }
}

fn decode(base64: &[u8]) -> Option<Vec<u8>> {
    Base64UrlUnpadded::decode_vec(str::from_utf8(base64).ok()?).ok()
}
