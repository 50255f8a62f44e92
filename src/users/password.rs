//! New passwords, and their hashes.

use std::io;
use std::sync::Arc;

use base64ct::{Base64UrlUnpadded, Encoding};

use crate::access::{PasswordHash, Scheme};

/// Mosquitto 2.0 reads no other size of salt.
const SALT_LEN: usize = 12;
/// A password of this length is taken to be random. No cost of hashing adds to its strength, and a
/// low one lets a whole fleet log in at once.
const RANDOM_LEN: usize = 20;
/// The costs that Mosquitto 2.0 and 2.1 give every password.
const RANDOM_ROUNDS: u32 = 101;
const CHOSEN_ROUNDS: u32 = 1000;

/// 32 random letters and digits, which need no quoting anywhere.
pub(crate) fn random() -> io::Result<String> {
    loop {
        let password = Base64UrlUnpadded::encode_string(&random_bytes::<24>()?);
        if !password.contains(['-', '_']) {
            return Ok(password);
        }
    }
}

pub(crate) fn hash(password: &str) -> io::Result<Arc<PasswordHash>> {
    let rounds = if password.len() >= RANDOM_LEN { RANDOM_ROUNDS } else { CHOSEN_ROUNDS };
    let (scheme, salt) = (Scheme::Pbkdf2 { rounds }, random_bytes::<SALT_LEN>()?);
    PasswordHash::new(scheme, &salt, password.as_bytes()).map(Arc::new).map_err(io::Error::other)
}

fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
