//! The cluster's secret, and what follows from it.

use std::path::Path;
use std::{fs, io};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::lines::without_byte_order_mark;
use crate::transport::{ClientTls, PreSharedKey, Tls};

/// Whoever sees a handshake can test guesses at the secret, so it must be long.
const SHORTEST: usize = 32;
const IDENTITY: &str = "culex-node";
/// This suite keeps past traffic secret even if the secret leaks.
const SUITE: &str = "ECDHE-PSK-CHACHA20-POLY1305";
/// Each forwarded client costs a handshake. Some systems prefer P-384, which is many times slower.
const GROUP: &str = "X25519";

/// The secret that all nodes share.
#[derive(Clone)]
pub(crate) struct Key(Hmac<Sha256>);

/// A digest of access rules, by which nodes compare theirs. It tells nothing to whoever lacks the
/// secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct RulesDigest(u64);

impl Key {
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(path)?;
        let secret = without_byte_order_mark(&text).trim();
        if secret.len() < SHORTEST {
            return Err(io::Error::other(format!(
                "it needs at least {SHORTEST} random characters, as from `openssl rand -hex 32`"
            )));
        }
        Ok(Self(Hmac::new_from_slice(secret.as_bytes()).expect("any key length will do")))
    }

    /// The settings for the end that accepts, and for the end that connects.
    pub(crate) fn tls(&self) -> (Tls, ClientTls) {
        let key = self.0.clone().chain_update("tunnel").finalize().into_bytes();
        let (psk, ciphers) = (Some(PreSharedKey::of_bytes(IDENTITY, &key)), Some(SUITE.to_owned()));
        let server = Tls {
            psk_hint: Some(IDENTITY.into()),
            only_psk: psk.clone(),
            ciphers: ciphers.clone(),
            groups: Some(GROUP),
            ..Tls::default()
        };
        (server, ClientTls { psk, ciphers, groups: Some(GROUP), ..ClientTls::default() })
    }

    pub(crate) fn digest(&self, parts: impl IntoIterator<Item: AsRef<[u8]>>) -> RulesDigest {
        let mut mac = self.0.clone().chain_update("rules");
        for part in parts {
            mac.update(&(part.as_ref().len() as u64).to_le_bytes());
            mac.update(part.as_ref());
        }
        let digest = mac.finalize().into_bytes();
        RulesDigest(u64::from_le_bytes(std::array::from_fn(|at| digest[at])))
    }
}

impl RulesDigest {
    pub(super) fn rotated(self, by: usize) -> Self {
        Self(self.0.rotate_left(by as u32))
    }
}

/// The digest of several listeners' rules, in any order.
impl std::iter::Sum for RulesDigest {
    fn sum<I: Iterator<Item = Self>>(digests: I) -> Self {
        Self(digests.fold(0, |sum, it| sum.wrapping_add(it.0)))
    }
}
