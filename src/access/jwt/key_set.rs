//! Reading keys: a JWKS, PEM, or a shared secret.

use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::x509::X509;
use serde_json::Value;

use super::key::Key;
use crate::lines;

/// A token that names no key is tried against each, so this bounds what a forged one costs.
const MAX_KEYS: usize = 100;
/// RFC 7518, section 3.2. Whoever has one token can try secrets against it at leisure.
const MIN_SECRET: usize = 32;
const BEGIN: &str = "-----BEGIN ";
const SUPPORTED: &str = "RSA of 2,048 to 8,192 bits, P-256, P-384 or Ed25519";

/// The keys that may have signed a token. The default has none.
#[derive(Default, PartialEq)]
pub(crate) struct KeySet(Vec<Key>);

/// Why keys cannot be used. The text quotes nothing of them.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("it is neither a JWKS nor PEM")]
    Format,
    #[error("its JSON is damaged at line {0}")]
    Json(usize),
    #[error("this is an OpenID configuration, and the keys are at its `jwks_uri`")]
    Discovery,
    #[error("it has no public key for signatures that is {SUPPORTED}")]
    NoKey,
    #[error("it has more than {MAX_KEYS} keys")]
    TooMany,
    #[error("its PEM section {0} is neither a whole public key nor a whole certificate")]
    Damaged(usize),
    #[error("the key in its PEM section {0} is not {SUPPORTED}")]
    Unsupported(usize),
    #[error("it holds a private key; `openssl pkey -in FILE -pubout` prints the public one")]
    Private,
    #[error(
        "the secret has {0} bytes, and needs {MIN_SECRET} or more; `openssl rand -hex 32` makes one"
    )]
    ShortSecret(usize),
    #[error("it holds a key and not a secret; a public key belongs in jwt_keys")]
    KeyAsSecret,
    #[error("it is in UTF-16; save it as UTF-8")]
    Utf16,
}

impl KeySet {
    /// Reads a JWKS, a single JWK, or public keys and certificates in PEM.
    pub(crate) fn parse(file: &[u8]) -> Result<Self, KeyError> {
        let text = String::from_utf8_lossy(without_mark(file)?);
        let keys = match text.trim_start().starts_with('{') {
            true => from_json(&text)?,
            false if text.contains(BEGIN) => from_pem(&text)?,
            false => return Err(KeyError::Format),
        };
        match keys.len() {
            0 => Err(KeyError::NoKey),
            1..=MAX_KEYS => Ok(Self(keys)),
            _ => Err(KeyError::TooMany),
        }
    }

    /// Reads a shared secret, which is the whole file without what an editor puts around it.
    pub(crate) fn parse_secret(file: &[u8]) -> Result<Self, KeyError> {
        let mut secret = without_mark(file)?;
        while let [rest @ .., b'\n' | b'\r'] = secret {
            secret = rest;
        }
        if secret.len() < MIN_SECRET {
            Err(KeyError::ShortSecret(secret.len()))
        } else if secret.trim_ascii().starts_with(BEGIN.as_bytes()) || Self::parse(file).is_ok() {
            // Anyone who knew the public key could sign with it.
            Err(KeyError::KeyAsSecret)
        } else {
            Ok(Self(vec![Key::from_secret(secret)]))
        }
    }

    #[cfg(feature = "http-client")]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.iter()
    }
}

fn without_mark(file: &[u8]) -> Result<&[u8], KeyError> {
    match file {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Err(KeyError::Utf16),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => Ok(rest),
    }
}

/// A key that is not understood is passed over, as RFC 7517, section 5, asks.
fn from_json(text: &str) -> Result<Vec<Key>, KeyError> {
    let mut json: Value = serde_json::from_str(text).map_err(|it| KeyError::Json(it.line()))?;
    if json.get("jwks_uri").is_some() {
        return Err(KeyError::Discovery);
    }
    let jwks = match json.get_mut("keys").map(Value::take) {
        Some(Value::Array(jwks)) => jwks,
        _ => vec![json],
    };
    Ok(jwks.into_iter().filter_map(|it| Key::from_jwk(serde_json::from_value(it).ok()?)).collect())
}

/// A certificate only carries its key. Neither its dates nor its issuer are checked.
fn from_pem(text: &str) -> Result<Vec<Key>, KeyError> {
    let parse = |(section, number): (&str, usize)| {
        let lines: Vec<_> = lines::split_text(section).map(|(_, line)| line.trim()).collect();
        let pem = format!("{BEGIN}{}", lines.join("\n")).into_bytes();
        let key = match section.split('-').next().unwrap_or_default() {
            "PUBLIC KEY" => PKey::public_key_from_pem(&pem),
            "RSA PUBLIC KEY" => Rsa::public_key_from_pem_pkcs1(&pem).and_then(PKey::from_rsa),
            "CERTIFICATE" => X509::from_pem(&pem).and_then(|it| it.public_key()),
            _ => return Err(KeyError::Damaged(number)),
        };
        Key::from_public(&key.or(Err(KeyError::Damaged(number)))?)
            .ok_or(KeyError::Unsupported(number))
    };
    if text.contains("PRIVATE KEY-----") {
        return Err(KeyError::Private);
    }
    text.split(BEGIN).skip(1).zip(1..).map(parse).collect()
}
