//! A password file: one `NAME:HASH` a line.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::{HashError, PasswordHash};
use crate::lines::{self, LineError, TextLine};
use crate::text;

/// The users of a password file.
#[derive(Clone)]
pub struct Passwords {
    users: HashMap<Box<str>, Arc<PasswordHash>>,
    /// The same entries, in order of cost, for decoys to imitate.
    by_cost: Vec<Arc<PasswordHash>>,
    /// Chooses each name's decoy. It is primed with the file's first hash, a secret that outlasts
    /// restarts and most edits.
    decoy_chooser: DefaultHasher,
}

impl Passwords {
    /// Reads a file, and gives warnings with it.
    ///
    /// As in Mosquitto 2.0, a line that makes no sense costs only its own user the login. The
    /// file is refused if it is not text, or if a hash would hold up every other login.
    pub fn parse(bytes: &[u8]) -> Result<(Self, Vec<LineError>), Vec<LineError>> {
        let (mut warnings, mut errors) = (Vec::new(), Vec::new());
        let mut entries = HashMap::new();
        let mut decoy_chooser = None;

        for line in lines::split(bytes).map_err(|fault| vec![fault])? {
            if line.content().is_none() {
                continue;
            }
            // No message quotes the name: on a mangled line, it may be the password.
            let Some((name, hash)) = line.entry() else {
                warnings.push(line.fault("the line is not NAME:HASH, and is skipped"));
                continue;
            };
            let Some(name) = text::check(name).filter(|name| !name.is_empty()) else {
                let cause = "the name is empty or is not UTF-8 text, so the line is skipped";
                warnings.push(line.fault(cause));
                continue;
            };
            let hash = PasswordHash::from_field(hash);
            match &hash {
                Ok(hash) => _ = decoy_chooser.get_or_insert_with(|| primed_with(hash)),
                Err(error @ HashError::TooCostly { .. }) => {
                    errors.push(line.fault(error.to_string()))
                }
                Err(error) => {
                    warnings.push(line.fault(format!("{error}, so this user cannot log in")))
                }
            }
            if let Some((earlier, _)) = entries.insert(name, (line.number, hash.ok())) {
                warnings.push(line.fault(format!("this replaces the same user on line {earlier}")));
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }

        let users: HashMap<_, _> = entries
            .into_iter()
            .filter_map(|(name, (_, hash))| Some((name.into(), Arc::new(hash?))))
            .collect();
        let mut by_cost: Vec<_> = users.values().cloned().collect();
        by_cost.sort_unstable_by_key(|hash| hash.cost());
        Ok((Self { users, by_cost, decoy_chooser: decoy_chooser.unwrap_or_default() }, warnings))
    }

    /// Whether the file has this user. Only someone who has logged in may be shown the answer.
    pub fn contains(&self, username: &str) -> bool {
        self.users.contains_key(username)
    }

    /// Every user's hash.
    pub fn hashes(&self) -> impl Iterator<Item = &PasswordHash> {
        self.by_cost.iter().map(Arc::as_ref)
    }

    /// Whether an unknown name gets this file's decoy, where another source has one too. Each gets
    /// half of the names, so that the cost of neither shows that a user exists.
    pub fn takes_decoy(&self, username: &str) -> bool {
        !self.users.is_empty() && self.number(username).is_multiple_of(2)
    }

    fn number(&self, username: &str) -> u64 {
        let mut chooser = self.decoy_chooser.clone();
        username.hash(&mut chooser);
        chooser.finish()
    }

    /// What to check the password of `username` against.
    ///
    /// An unknown name gets a decoy, which nothing matches. Decoys cost what this file's entries
    /// cost, in the same proportions, and a name keeps its decoy. So timing does not reveal which
    /// users exist.
    pub fn entry(&self, username: &str) -> Arc<PasswordHash> {
        let number = self.number(username);
        self.users.get(username).cloned().unwrap_or_else(|| {
            // Scale the number. A remainder would give most names another cost when a user is
            // added.
            let place = (u128::from(number) * self.by_cost.len() as u128) >> 64;
            Arc::new(PasswordHash::decoy(self.by_cost.get(place as usize).map(Arc::as_ref), number))
        })
    }
}

fn primed_with(secret: &PasswordHash) -> DefaultHasher {
    let mut hasher = DefaultHasher::new();
    secret.hash(&mut hasher);
    hasher
}

impl fmt::Debug for Passwords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passwords").field("users", &self.users.len()).finish_non_exhaustive()
    }
}

impl<'a> TextLine<'a> {
    /// The name and what follows it, trimmed. The name ends at the first colon that a hash follows,
    /// or on a line with no hash at the first of all.
    pub(crate) fn entry(self) -> Option<(&'a [u8], &'a [u8])> {
        let content = self.content()?;
        let colon = colon_before_hash(content).or_else(|| memchr::memchr(b':', content))?;
        Some((content[..colon].trim_ascii(), content[colon + 1..].trim_ascii()))
    }
}

/// Where a colon is followed by the start of a hash, which no user name may hold.
pub(crate) fn colon_before_hash(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b':', text).find(|&at| {
        let rest = text[at + 1..].trim_ascii_start();
        ["$6$", "$7$", "$argon2id$"].iter().any(|start| rest.starts_with(start.as_bytes()))
    })
}

impl PasswordHash {
    /// Reads the hash that follows a name. As in Mosquitto, any further colon and field are
    /// ignored.
    pub(crate) fn from_field(field: &[u8]) -> Result<Self, HashError> {
        let end = memchr::memchr(b':', field).unwrap_or(field.len());
        String::from_utf8_lossy(field[..end].trim_ascii()).parse()
    }
}
