//! One hashed password, in the forms that Mosquitto writes.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use argon2::Argon2;
use base64ct::{Base64, Base64Unpadded, Encoding};
use sha2::{Digest, Sha512};
use subtle::ConstantTimeEq;

// Any client can cause a hash to be computed, and none can be interrupted. These limits keep one to
// a few seconds.
const MAX_ROUNDS: u32 = 5_000_000;
const MAX_ARGON2_KIB: u32 = 256 * 1024;
const MAX_ARGON2_PASSES: u32 = 32;

/// The length of what SHA-512 gives, and the most that any digest here has.
const DIGEST_LEN: usize = 64;
/// A shorter Argon2 digest could be matched by guessing.
const MIN_ARGON2_DIGEST_LEN: usize = 12;

/// What a password is checked against.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PasswordHash {
    scheme: Scheme,
    salt: Box<[u8]>,
    digest: Box<[u8]>,
    /// Set if nothing may match. The number tells one decoy from another, as salts do for users.
    decoy: Option<u64>,
}

/// How a password is hashed, and so what checking it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    /// `$6$`: one SHA-512 of the password and then the salt. It is not the `$6$` of crypt(3).
    Sha512,
    /// `$7$`: PBKDF2 with HMAC-SHA512.
    Pbkdf2 {
        /// The iteration count.
        rounds: u32,
    },
    /// `$argon2id$`, version 19.
    Argon2id {
        /// The memory, `m`.
        kib: u32,
        /// The time, `t`.
        passes: u32,
        /// The parallelism, `p`.
        lanes: u32,
    },
}

/// Why text is not a hash that can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum HashError {
    #[error("the password is not hashed as $6$, $7$ or $argon2id$")]
    Unknown,
    #[error("the hash is damaged, or is not in Mosquitto's form")]
    Malformed,
    #[error("the hash asks for more than the limit of {limit} {unit}")]
    TooCostly { limit: u32, unit: &'static str },
}

impl PasswordHash {
    /// Hashes `password`, which is slow.
    pub fn new(scheme: Scheme, salt: &[u8], password: &[u8]) -> Result<Self, HashError> {
        scheme.check(salt, DIGEST_LEN)?;
        let mut digest = [0; DIGEST_LEN];
        scheme.derive(password, salt, &mut digest).map_err(|_| HashError::Malformed)?;
        Ok(Self { scheme, salt: salt.into(), digest: digest.into(), decoy: None })
    }

    /// Whether this is a hash of `password`. The check is slow, and equally slow for any wrong
    /// password.
    pub fn verify(&self, password: &[u8]) -> bool {
        // HMAC pads its key with NULs, so "a\0" would pass for "a", and "\0" for the empty one.
        if matches!(password.last(), None | Some(0)) {
            return false;
        }
        let digest = &mut [0; DIGEST_LEN][..self.digest.len()];
        self.scheme.derive(password, &self.salt, digest).is_ok()
            && bool::from(digest.ct_eq(&self.digest)) & self.decoy.is_none()
    }

    /// How the hash was made.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// All that decides how long [`verify`](Self::verify) takes.
    pub(super) fn cost(&self) -> (Scheme, usize, usize) {
        (self.scheme, self.salt.len(), self.digest.len())
    }

    /// A hash that matches nothing, and costs what `model` costs.
    pub(super) fn decoy(model: Option<&Self>, number: u64) -> Self {
        let (scheme, salt_len, digest_len) =
            model.map_or((Scheme::Sha512, 0, DIGEST_LEN), Self::cost);
        let (salt, digest) = (vec![0; salt_len].into(), vec![0; digest_len].into());
        Self { scheme, salt, digest, decoy: Some(number) }
    }

    /// About how long one core takes to check a password.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(match self.scheme {
            Scheme::Sha512 => 300,
            Scheme::Pbkdf2 { rounds } => 600 * u64::from(rounds),
            Scheme::Argon2id { kib, passes, .. } => 1000 * u64::from(kib) * u64::from(passes),
        })
    }

    /// The hash as a password file has it. This is not `Display`, so that no log line can show a
    /// hash by accident.
    pub fn encode(&self) -> String {
        let parts = [&*self.salt, &*self.digest];
        let padded = || parts.map(Base64::encode_string).join("$");
        match self.scheme {
            Scheme::Sha512 => format!("$6${}", padded()),
            Scheme::Pbkdf2 { rounds } => format!("$7${rounds}${}", padded()),
            Scheme::Argon2id { kib, passes, lanes } => {
                let unpadded = parts.map(Base64Unpadded::encode_string).join("$");
                format!("$argon2id$v=19$m={kib},t={passes},p={lanes}${unpadded}")
            }
        }
    }
}

impl FromStr for PasswordHash {
    type Err = HashError;

    fn from_str(text: &str) -> Result<Self, HashError> {
        let fields: Vec<_> = text.splitn(7, '$').collect();
        let (scheme, salt, digest) = match fields[..] {
            ["", "6", salt, digest] => (Scheme::Sha512, salt, digest),
            ["", "7", rounds, salt, digest] => {
                (Scheme::Pbkdf2 { rounds: cost(Some(rounds), "")? }, salt, digest)
            }
            ["", "argon2id", "v=19", costs, salt, digest] => {
                let mut costs = costs.splitn(3, ',');
                let [kib, passes, lanes] = ["m=", "t=", "p="].map(|key| cost(costs.next(), key));
                (Scheme::Argon2id { kib: kib?, passes: passes?, lanes: lanes? }, salt, digest)
            }
            ["", "6" | "7" | "argon2id", ..] => return Err(HashError::Malformed),
            _ => return Err(HashError::Unknown),
        };
        let decode = |text: &str| {
            Base64Unpadded::decode_vec(text.trim_end_matches('=')).map_err(|_| HashError::Malformed)
        };
        let (salt, digest) = (decode(salt)?, decode(digest)?);
        scheme.check(&salt, digest.len())?;
        Ok(Self { scheme, salt: salt.into(), digest: digest.into(), decoy: None })
    }
}

/// The number after `key`. A number too large for its type counts as too costly, and not as
/// malformed.
fn cost(field: Option<&str>, key: &str) -> Result<u32, HashError> {
    field
        .and_then(|field| field.strip_prefix(key))
        .filter(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
        .map(|digits| digits.parse().unwrap_or(u32::MAX))
        .ok_or(HashError::Malformed)
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordHash").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}

impl Scheme {
    /// Whether [`derive`](Self::derive) can work with these, at a bearable cost.
    fn check(self, salt: &[u8], digest_len: usize) -> Result<(), HashError> {
        let within = |cost, limit, unit| match cost <= limit {
            true => Ok(()),
            false => Err(HashError::TooCostly { limit, unit }),
        };
        let sound = match self {
            Self::Sha512 => digest_len == DIGEST_LEN,
            Self::Pbkdf2 { rounds } => {
                within(rounds, MAX_ROUNDS, "rounds")?;
                rounds > 0 && digest_len == DIGEST_LEN
            }
            Self::Argon2id { kib, passes, lanes } => {
                within(kib, MAX_ARGON2_KIB, "KiB of memory")?;
                within(passes, MAX_ARGON2_PASSES, "passes")?;
                // RFC 9106, 3.1.
                passes > 0
                    && (1..=kib / 8).contains(&lanes)
                    && salt.len() >= argon2::MIN_SALT_LEN
                    && (MIN_ARGON2_DIGEST_LEN..=DIGEST_LEN).contains(&digest_len)
            }
        };
        if sound && !salt.is_empty() { Ok(()) } else { Err(HashError::Malformed) }
    }

    /// Fills `digest`. After [`check`](Self::check), this fails only for want of memory.
    fn derive(self, password: &[u8], salt: &[u8], digest: &mut [u8]) -> argon2::Result<()> {
        match self {
            Self::Sha512 => {
                let hasher = Sha512::new().chain_update(password).chain_update(salt);
                digest.copy_from_slice(&hasher.finalize());
            }
            Self::Pbkdf2 { rounds } => {
                pbkdf2::pbkdf2_hmac::<Sha512>(password, salt, rounds, digest)
            }
            Self::Argon2id { kib, passes, lanes } => {
                let params = argon2::Params::new(kib, passes, lanes, None)?;
                Argon2::new(argon2::Algorithm::Argon2id, argon2::Version::V0x13, params)
                    .hash_password_into(password, salt, digest)?;
            }
        }
        Ok(())
    }
}
