//! The secret that the API asks for, its file, and the codes that stand in for it in a link.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64ct::{Base64UrlUnpadded, Encoding};
use hmac::{Hmac, KeyInit, Mac};
use rustix::fs::{StatVfsMountFlags, statvfs};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use tempfile::TempPath;

use super::limited::LimitedTokens;
use crate::lines::without_byte_order_mark;

const SHORTEST: usize = 20;
const LONGEST: usize = 1024;
/// How long a code is good for, and how many may be unused.
const CODE_LIFE: Duration = Duration::from_secs(3600);
const CODES: usize = 32;

/// A token or a code. The type has no `Debug` or `Display`, so that a secret cannot slip into the
/// log.
#[derive(Clone)]
pub(crate) struct Secret(String);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the admin token in {}: {problem}", .path.display())]
pub(crate) struct TokenError {
    path: PathBuf,
    problem: TokenFileError,
}

#[derive(Debug, thiserror::Error)]
enum TokenFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it must be one line of {SHORTEST} to {LONGEST} ASCII characters with no blank")]
    Form,
    #[error("any user can open the file; run `chmod o-rw` on it, or delete it to get a new token")]
    Exposed,
}

impl Secret {
    pub(crate) fn random() -> io::Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        Ok(Self(Base64UrlUnpadded::encode_string(&bytes)))
    }

    /// The token in a file, however an editor has saved it.
    pub(crate) fn read(path: &Path) -> Result<Self, TokenError> {
        let read = || {
            // Open without blocking, or a FIFO of that name would hang the reader.
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
            Self::parse(&io::read_to_string(file.take(2 * LONGEST as u64))?)
                .ok_or(TokenFileError::Form)
        };
        read().map_err(|problem| TokenError { path: path.into(), problem })
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = without_byte_order_mark(text).trim();
        let is_fit = (SHORTEST..=LONGEST).contains(&text.len());
        (is_fit && text.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Self(text.into()))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    pub(super) fn is(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }

    /// Shows that whoever serves `address` knows the token, and does not give it away.
    pub(crate) fn proof(&self, nonce: &str, address: SocketAddr) -> String {
        let challenge = format!("{} {} {nonce}", address.ip().to_canonical(), address.port());
        let mac =
            Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).expect("any key length will do");
        // The API defines the proof as one round of PBKDF2, which appends its block number.
        let mac = mac.chain_update(challenge).chain_update(1u32.to_be_bytes());
        Base64UrlUnpadded::encode_string(&mac.finalize().into_bytes())
    }
}

/// A broker's token.
pub(crate) struct Token {
    path: PathBuf,
    current: Mutex<TokenState>,
    limited: LimitedTokens,
}

struct TokenState {
    secret: Secret,
    /// The unused codes, oldest first.
    codes: VecDeque<(Secret, Instant)>,
}

impl Token {
    /// Reads the file, after making it if there is none.
    pub(crate) fn open(path: &Path) -> Result<Self, TokenError> {
        let blame = |problem| TokenError { path: path.into(), problem };
        let path = path::absolute(path).map_err(|error| blame(error.into()))?;
        let current = TokenState { secret: load(&path)?, codes: VecDeque::new() };
        let limited = limited_beside(&path)?;
        Ok(Self { path, current: Mutex::new(current), limited })
    }

    /// A token for one run, in a temporary file that goes when its guard is dropped.
    pub(crate) fn temporary() -> Result<(Self, TempPath), TokenError> {
        let folder = std::env::temp_dir();
        let file =
            draft(&folder).map_err(|error| TokenError { path: folder, problem: error.into() })?;
        let current = Mutex::new(TokenState { secret: load(file.path())?, codes: VecDeque::new() });
        let token = Self { path: file.path().into(), current, limited: LimitedTokens::default() };
        Ok((token, file.into_temp_path()))
    }

    /// Checks the file as [`open`](Self::open) would, if it exists, and writes nothing.
    pub(crate) fn check(path: &Path) -> Result<(), TokenError> {
        limited_beside(path)?;
        if path.exists() { load(path).map(drop) } else { Ok(()) }
    }

    /// Opens the file again. A new token ends the old one's codes too.
    pub(crate) fn renew(&self) -> Result<(), TokenError> {
        let (secret, mut current) = (load(&self.path)?, self.current());
        if !current.secret.is(secret.expose()) {
            *current = TokenState { secret, codes: VecDeque::new() };
        }
        drop(current);
        read_limited(&self.limited)
    }

    /// The tokens with less power, which outlast a change of this one.
    pub(super) fn limited(&self) -> &LimitedTokens {
        &self.limited
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn secret(&self) -> Secret {
        self.current().secret.clone()
    }

    /// A code that can be traded for the token once. Unlike the token, it does no harm in a
    /// browser's history or a terminal's scrollback after that.
    pub(crate) fn issue_code(&self) -> io::Result<Secret> {
        let (code, codes) = (Secret::random()?, &mut self.current().codes);
        if codes.len() == CODES {
            codes.pop_front();
        }
        codes.push_back((code.clone(), Instant::now()));
        Ok(code)
    }

    pub(super) fn redeem(&self, offered: &str) -> Option<Secret> {
        let TokenState { secret, codes } = &mut *self.current();
        let (_, issued) = codes.remove(codes.iter().position(|(code, _)| code.is(offered))?)?;
        (issued.elapsed() < CODE_LIFE).then(|| secret.clone())
    }

    fn current(&self) -> MutexGuard<'_, TokenState> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Only its own pod sees a Secret's volume, whose mode the pod cannot change. The kubelet reaches
/// each file there through a link called `..data`.
fn is_kubernetes_secret(path: &Path) -> bool {
    path.with_file_name("..data").is_symlink()
        && statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn load(path: &Path) -> Result<Secret, TokenError> {
    let prepare = || {
        if !path.try_exists()? {
            let folder = path.parent().unwrap_or(path);
            draft(folder)?.persist_noclobber(path).map_err(|failure| failure.error)?;
        }
        match fs::metadata(path)?.permissions().mode() & 0o006 {
            0 => Ok(()),
            0o004 if is_kubernetes_secret(path) => Ok(()),
            _ => Err(TokenFileError::Exposed),
        }
    };
    prepare().map_err(|problem| TokenError { path: path.into(), problem })?;
    Secret::read(path)
}

fn limited_beside(token_file: &Path) -> Result<LimitedTokens, TokenError> {
    let tokens = LimitedTokens::in_file(token_file.with_added_extension("limited"));
    read_limited(&tokens).map(|()| tokens)
}

fn read_limited(tokens: &LimitedTokens) -> Result<(), TokenError> {
    let path = || tokens.file().map(Path::to_owned).unwrap_or_default();
    tokens.read().map_err(|error| TokenError { path: path(), problem: error.into() })
}

/// A new token, in a file that only its owner can open.
fn draft(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("culex-token-").tempfile_in(folder)?;
    writeln!(file, "{}", Secret::random()?.expose())?;
    crate::store::sync::all(file.as_file())?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proof_is_one_round_of_pbkdf2() {
        let (token, mut expected) = ("a-token-of-twenty-characters", [0; 32]);
        pbkdf2::pbkdf2_hmac::<Sha256>(token.as_bytes(), b"127.0.0.1 9883 nonce", 1, &mut expected);
        let proof = Secret::parse(token).unwrap().proof("nonce", ([127, 0, 0, 1], 9883).into());
        assert_eq!(proof, Base64UrlUnpadded::encode_string(&expected));
    }
}
