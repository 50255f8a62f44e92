//! Signing a request as Standard Webhooks 1.0 has it, with HMAC-SHA256.

use base64ct::{Base64, Base64Unpadded, Encoding};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::lines::{self, LineError};

/// The shortest secret that the specification allows.
const SHORTEST: usize = 24;
/// Each secret adds a signature to a header, whose size servers limit.
const MOST_SECRETS: usize = 8;

/// The secrets of one webhook. There are several while one takes another's place.
#[derive(Default)]
pub(crate) struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    /// Reads one secret a line, in base64 with or without `whsec_`. There must be one.
    pub(crate) fn parse(file: &[u8]) -> Result<Self, LineError> {
        let mut keys = Vec::new();
        for line in lines::split(file)? {
            let Some(text) = line.content() else { continue };
            let text = String::from_utf8_lossy(text.strip_prefix(b"whsec_").unwrap_or(text));
            let secret = Base64Unpadded::decode_vec(text.trim_end_matches('='));
            let secret = secret.ok().filter(|secret| secret.len() >= SHORTEST);
            let key = secret.and_then(|secret| Hmac::new_from_slice(&secret).ok());
            keys.push(key.ok_or_else(|| {
                line.fault(format!(
                    "a secret is `whsec_` and at least {SHORTEST} bytes in base64, as from \
                     `openssl rand -base64 32`"
                ))
            })?);
            if keys.len() > MOST_SECRETS {
                return Err(line.fault(format!("there may be at most {MOST_SECRETS} secrets")));
            }
        }
        match keys.is_empty() {
            true => Err(LineError { line: 1, cause: "there is no secret".into() }),
            false => Ok(Self(keys)),
        }
    }

    /// The value of `webhook-signature`, unless there is no secret.
    pub(super) fn sign(&self, id: &str, unix_seconds: u64, body: &[u8]) -> Option<String> {
        let sign = |key: &Hmac<Sha256>| {
            let mac = key.clone().chain_update(format!("{id}.{unix_seconds}.")).chain_update(body);
            format!("v1,{}", Base64::encode_string(&mac.finalize().into_bytes()))
        };
        (!self.0.is_empty()).then(|| Vec::from_iter(self.0.iter().map(sign)).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let sign =
            |file: &str| Signer::parse(file.as_bytes()).unwrap().sign("a", 1, b"{}").unwrap();
        // This is what `openssl dgst -sha256 -mac hmac` makes of `a.1.{}`.
        let expected = "v1,GYqGXZ214H/q44wzM9mHb9Lg2SXAvrtZD0S+zz3sjAA=";
        assert_eq!(sign(SECRET), expected);
        let file = format!("\u{FEFF}# New:\r\n  whsec_{SECRET}\t\r\n\r\n{SECRET}");
        assert_eq!(sign(&file), format!("{expected} {expected}"));
    }

    #[test]
    fn a_weak_secret_is_refused_and_not_quoted() {
        for (file, line) in
            [("", 1), ("\nwhsec_c2hvcnQ=", 2), ("my long password, not base64 at all", 1)]
        {
            let error = Signer::parse(file.as_bytes()).err().unwrap();
            assert_eq!(error.line, line);
            assert!(!error.cause.contains("c2hv") && !error.cause.contains("password"));
        }
    }
}
