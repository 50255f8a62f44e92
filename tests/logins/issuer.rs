//! Just enough of an identity provider to sign tokens, good and bad.

use std::time::SystemTime;

use base64ct::{Base64UrlUnpadded, Encoding};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use ring::hmac;
use serde_json::{Value, json};

pub(crate) const SECRET: &str = "a shared secret of more than 32 bytes";

/// The holder of an Ed25519 key with an id.
pub(crate) struct Issuer {
    id: &'static str,
    pub(crate) key: KeyPair,
}

impl Issuer {
    pub(crate) fn new(id: &'static str) -> Self {
        Self { id, key: KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap() }
    }

    pub(crate) fn pem(&self) -> String {
        self.key.public_key_pem()
    }

    pub(crate) fn jwk(&self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "kid": self.id, "x": base64(self.key.der_bytes())})
    }

    /// A token for `alice` that lasts an hour.
    pub(crate) fn token(&self) -> String {
        self.sign(json!({}))
    }

    /// The same, with these claims changed. A claim that is `null` is left out.
    pub(crate) fn sign(&self, changes: Value) -> String {
        self.sign_under(json!({"alg": "EdDSA", "kid": self.id}), changes)
    }

    pub(crate) fn sign_under(&self, header: Value, changes: Value) -> String {
        assemble(header, changes, |message| self.key.sign(message).unwrap())
    }
}

pub(crate) fn jwks(issuers: &[&Issuer]) -> String {
    json!({"keys": issuers.iter().map(|it| it.jwk()).collect::<Vec<_>>()}).to_string()
}

pub(crate) fn hs256(secret: &str, changes: Value) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    assemble(json!({"alg": "HS256"}), changes, |message| hmac::sign(&key, message).as_ref().into())
}

pub(crate) fn assemble(header: Value, changes: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut claims = json!({"sub": "alice", "exp": from_now(3600)}).as_object().unwrap().clone();
    claims.extend(changes.as_object().unwrap().clone());
    claims.retain(|_, value| !value.is_null());
    let message = [header, claims.into()].map(|part| base64(part.to_string().as_bytes())).join(".");
    format!("{message}.{}", base64(&sign(message.as_bytes())))
}

pub(crate) fn from_now(seconds: i64) -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds
}

fn base64(bytes: &[u8]) -> String {
    Base64UrlUnpadded::encode_string(bytes)
}
