//! A key for TLS-PSK, with the identity that it belongs to.

use std::fmt;

/// OpenSSL's limits.
const MAX_IDENTITY: usize = 255;
const MAX_KEY: usize = 512;

/// A secret that a client and a broker share, in place of certificates.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PreSharedKey {
    identity: Box<str>,
    key: Box<[u8]>,
}

/// Why text is not a [`PreSharedKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PskError {
    /// The identity is empty, too long or has a control character.
    #[error("a PSK identity is 1 to {MAX_IDENTITY} bytes of text")]
    Identity,
    /// The key is empty, too long or not hexadecimal.
    #[error("a pre-shared key is 1 to {MAX_KEY} bytes in hexadecimal, with no 0x")]
    Key,
}

impl PreSharedKey {
    /// Takes the key in hexadecimal, as Mosquitto's files and flags have it.
    pub fn new(identity: &str, hex: &str) -> Result<Self, PskError> {
        let is_text = crate::text::check(identity.as_bytes()).is_some();
        if !is_text || !(1..=MAX_IDENTITY).contains(&identity.len()) {
            return Err(PskError::Identity);
        }
        let key = decode(hex).filter(|key| (1..=MAX_KEY).contains(&key.len()));
        Ok(Self { identity: identity.into(), key: key.ok_or(PskError::Key)?.into() })
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn of_bytes(identity: &'static str, key: &[u8]) -> Self {
        Self { identity: identity.into(), key: key.into() }
    }

    /// The name by which the broker looks the key up.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.key
    }
}

/// Mosquitto takes each leading `00` for a byte and the rest for a number, which decides what an
/// odd count of digits means.
fn decode(hex: &str) -> Option<Vec<u8>> {
    let number = hex.trim_start_matches('0');
    let mut key = vec![0; (hex.len() - number.len()) / 2];
    for digits in number.as_bytes().rchunks(2).rev() {
        let add = |byte, &digit| Some(byte << 4 | char::from(digit).to_digit(16)? as u8);
        key.push(digits.iter().try_fold(0, add)?);
    }
    Some(key)
}

impl fmt::Debug for PreSharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreSharedKey").field("identity", &self.identity).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::{PreSharedKey, PskError};

    #[test]
    fn digits_mean_what_they_mean_to_mosquitto() {
        let key = |hex| PreSharedKey::new("plug", hex).map(|it| it.key().to_vec());
        assert_eq!(key("deadBEEF"), Ok(vec![0xDE, 0xAD, 0xBE, 0xEF]));
        assert_eq!(key("00000a00"), Ok(vec![0, 0, 0x0A, 0]));
        assert_eq!(key("12345"), Ok(vec![0x01, 0x23, 0x45]));
        assert_eq!(key("0ab"), Ok(vec![0xAB]));
        for bad in ["", "0", "0x12", "+1", "12 34", "é"] {
            assert_eq!(key(bad), Err(PskError::Key), "{bad}");
        }
    }
}
