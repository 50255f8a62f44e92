//! The tokens with less power than the admin token, of which only hashes are kept.
//!
//! A token is 192 random bits, so one round of SHA-256 is all the hashing that it needs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use base64ct::{Base64UrlUnpadded, Encoding};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use super::lock;
use super::scope::Scope;
use crate::lines::{check_unique_keys, without_byte_order_mark};
use crate::store::sync;
use crate::{replace, text};

/// Each request is compared with them all.
const MAX_TOKENS: usize = 1000;
const MAX_NAME_LEN: usize = 100;

/// What is known of a token.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct TokenInfo {
    name: String,
    created_at: u64,
    #[serde(flatten)]
    scope: Scope,
}

#[derive(Clone, Deserialize, Serialize)]
struct Entry {
    #[serde(flatten)]
    info: TokenInfo,
    sha256: String,
}

#[derive(Default)]
pub(super) struct LimitedTokens {
    /// Without a file, the tokens end with the process.
    file: Option<PathBuf>,
    entries: Mutex<Arc<Vec<Entry>>>,
    /// This lock is held while the file is read or written, so that no request waits for the disk.
    changing: Mutex<()>,
}

impl TokenInfo {
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }
}

impl Entry {
    /// Refuses an unknown key, which may be a misspelt limit. Serde cannot do that for a struct
    /// with flattened fields.
    fn read(object: &Value) -> io::Result<Self> {
        let entry = Self::deserialize(object)?;
        let known = serde_json::to_value(&entry)?;
        let mut keys = object.as_object().into_iter().flat_map(|object| object.keys());
        match keys.find(|key| known.get(key).is_none()) {
            Some(key) => {
                Err(io::Error::other(format!("{} has the unknown key {key:?}", entry.info.name)))
            }
            None => Ok(entry),
        }
    }
}

impl LimitedTokens {
    /// The tokens in a file, which is not read yet.
    pub(super) fn in_file(file: PathBuf) -> Self {
        Self { file: Some(file), ..Self::default() }
    }

    pub(super) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Reads the file. If there is none, there are no tokens.
    pub(super) fn read(&self) -> io::Result<()> {
        let _turn = lock(&self.changing);
        let objects: Vec<Value> = match self.file.as_ref().map(fs::read_to_string) {
            None => return Ok(()),
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Some(text) => {
                let text = text?;
                let json = without_byte_order_mark(&text);
                check_unique_keys(json).map_err(io::Error::other)?;
                serde_json::from_str(json)?
            }
        };
        let entries = objects.iter().map(Entry::read).collect::<io::Result<Vec<_>>>()?;
        // An edit by hand must not turn one of these into a second admin token.
        if let Some(entry) = entries.iter().find(|entry| !entry.info.scope.is_limited()) {
            return Err(io::Error::other(format!("{} has no limit", entry.info.name)));
        }
        *lock(&self.entries) = Arc::new(entries);
        Ok(())
    }

    /// The tokens, oldest first.
    pub(super) fn list(&self) -> Vec<TokenInfo> {
        self.entries().iter().map(|entry| entry.info.clone()).collect()
    }

    pub(super) fn find(&self, offered: &str) -> Option<TokenInfo> {
        let (hash, entries) = (digest(offered), self.entries());
        let is_offered = |entry: &&Entry| entry.sha256.as_bytes().ct_eq(hash.as_bytes()).into();
        entries.iter().find(is_offered).map(|entry| entry.info.clone())
    }

    /// Makes `secret` a token. This blocks until that is on disk.
    pub(super) fn add(
        &self,
        name: &str,
        scope: Scope,
        secret: &str,
    ) -> Result<TokenInfo, ApiError> {
        if !text::is_name(name) || name.len() > MAX_NAME_LEN {
            let why = format!("a token's name is 1 to {MAX_NAME_LEN} bytes of plain text");
            return Err(ApiError::invalid(why));
        } else if !scope.is_limited() {
            return Err(ApiError::invalid("a token must be read-only, or have a filter, or both"));
        }
        let info = TokenInfo { name: name.into(), created_at: crate::clock::unix_millis(), scope };
        self.change(|entries| {
            if entries.iter().any(|entry| entry.info.name == name) {
                return Err(ApiError::conflict("there is a token of that name already"));
            } else if entries.len() >= MAX_TOKENS {
                return Err(ApiError::conflict(format!(
                    "there can be at most {MAX_TOKENS} tokens"
                )));
            }
            entries.push(Entry { info: info.clone(), sha256: digest(secret) });
            Ok(())
        })?;
        log::info!("An administrator has added the token {name}.");
        Ok(info)
    }

    /// This blocks until the token is gone from the disk.
    pub(super) fn revoke(&self, name: &str) -> Result<(), ApiError> {
        self.change(|entries| {
            let at = entries.iter().position(|entry| entry.info.name == name);
            entries
                .remove(at.ok_or_else(|| ApiError::not_found("there is no token of that name"))?);
            Ok(())
        })?;
        log::info!("An administrator has revoked the token {name}.");
        Ok(())
    }

    fn change(
        &self,
        change: impl FnOnce(&mut Vec<Entry>) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let _turn = lock(&self.changing);
        let mut entries = Vec::clone(&self.entries());
        change(&mut entries)?;
        if let Some(file) = &self.file {
            save(file, &entries).map_err(|error| {
                ApiError::unavailable(format!("cannot write {}: {error}", file.display()))
            })?;
        }
        *lock(&self.entries) = Arc::new(entries);
        Ok(())
    }

    fn entries(&self) -> Arc<Vec<Entry>> {
        Arc::clone(&lock(&self.entries))
    }
}

fn save(file: &Path, entries: &[Entry]) -> io::Result<()> {
    sync::all(&replace::by_rename(file, None, &serde_json::to_vec_pretty(entries)?)?)
}

fn digest(secret: &str) -> String {
    Base64UrlUnpadded::encode_string(&Sha256::digest(secret))
}
