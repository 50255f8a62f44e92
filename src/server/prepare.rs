//! Reading the files that a configuration names. This blocks, so it never runs on the loop.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use log::warn;

use super::backends::Backends;
use super::filters::Transport;
use super::membership::Membership;
use super::{Config, Listener, StartError};
use crate::access::{Acl, LineError, PasswordHash, Passwords};
use crate::broker::{AuthMethod, ListenerRules, LoginSource};
use crate::login::Source;
use crate::users::UsersFile;

/// The CPU time for all of a file's passwords above which the log warns.
const SLOW_RETURN: Duration = Duration::from_secs(60);

/// All that a listener needs in order to serve, apart from its sockets.
#[derive(Clone)]
pub(super) struct PreparedListener {
    pub(super) rules: ListenerRules,
    pub(super) transport: Transport,
    #[cfg(feature = "cluster")]
    pub(super) digest: crate::cluster::tunnel::RulesDigest,
}

impl Config {
    /// Reads every file that the configuration names and looks up every address, as starting would.
    /// Nothing is bound or written.
    pub fn check(&self) -> Result<(), StartError> {
        self.check_files()?;
        super::resolve::check_addresses(&self.listeners)
    }

    pub(crate) fn check_files(&self) -> Result<(), StartError> {
        self.check_bridges()?;
        Backends::default().webhooks(&self.webhooks)?;
        self.users_file()?.map(UsersFile::check).transpose()?;
        prepare(&mut self.clone(), Membership::of(self)?.as_ref(), &mut Backends::default())
            .map(drop)
    }

    pub(super) fn check_bridges(&self) -> Result<(), StartError> {
        self.bridges.iter().try_for_each(|it| {
            for (keyword, path) in it.files() {
                let unreadable =
                    |source| StartError::Unreadable { keyword, path: path.into(), source };
                std::fs::File::open(path).map_err(unreadable)?;
            }
            crate::bridge::check(it)
                .map_err(|source| StartError::Bridge { name: it.name.clone(), source })
        })
    }
}

/// A cluster's node gets one more listener, for the other nodes.
pub(super) fn prepare(
    config: &mut Config,
    membership: Option<&Membership>,
    backends: &mut Backends,
) -> Result<Vec<PreparedListener>, StartError> {
    config.listeners.extend(membership.map(Membership::listener));
    let mut passwords = FileCache::new("password_file", Passwords::parse);
    let mut acls = FileCache::new("acl_file", Acl::parse);
    let prepare = |listener: &Listener| {
        let mut source = |kind| {
            Ok::<_, StartError>(match kind {
                Source::Jwt => backends.jwt(listener)?,
                Source::Service => backends.service(listener, &config.settings)?,
                Source::Users => listener.users_file.as_ref().map(|_| LoginSource::Users),
                Source::PasswordFile => {
                    let file = listener.password_file.as_deref().map(|path| passwords.load(path));
                    file.transpose()?.map(LoginSource::Passwords)
                }
                Source::Authenticator => (listener.authenticator.as_ref())
                    .map(|hook| LoginSource::Backend(AuthMethod::Program, hook.backend())),
            })
        };
        let sources = Source::all_after(&listener.login_order).into_iter();
        let rules = ListenerRules {
            is_for_bridges: false,
            is_for_nodes: listener.is_for_nodes,
            port: listener.port,
            policy: listener.policy.clone(),
            sources: sources
                .filter_map(|kind| source(kind).transpose())
                .collect::<Result<_, _>>()?,
            acl: listener.acl_file.as_deref().map(|path| acls.load(path)).transpose()?,
        };
        Ok(PreparedListener {
            rules,
            transport: Transport::load(listener)?,
            #[cfg(feature = "cluster")]
            digest: membership.map(|it| it.digest(listener)).unwrap_or_default(),
        })
    };
    let prepared = config.listeners.iter().map(prepare).collect();
    passwords.loaded.iter().for_each(|(path, file)| warn_if_slow(path, file.hashes()));
    prepared
}

/// Warns if the users of a file would take long to log in after a start.
pub(super) fn warn_if_slow<'a>(path: &Path, hashes: impl Iterator<Item = &'a PasswordHash>) {
    let (count, time) =
        hashes.fold((0, Duration::ZERO), |it, hash| (it.0 + 1, it.1 + hash.duration()));
    if time > SLOW_RETURN {
        warn!(
            "Checking all {count} passwords in {} takes about {} CPU minutes, which its users wait \
             for after each start. Devices need no slow hash if their passwords are long and \
             random: add them with `culex ctl users add`, or hash them with `culex passwd -I 101`.",
            path.display(),
            time.as_secs().div_ceil(60),
        );
    }
}

/// Parses a file, and returns its contents with any warnings, or its errors.
type Parser<T> = fn(&[u8]) -> Result<(T, Vec<LineError>), Vec<LineError>>;

/// Files of one kind, each read once however many listeners name it.
struct FileCache<T> {
    keyword: &'static str,
    parse: Parser<T>,
    loaded: HashMap<PathBuf, Arc<T>>,
}

impl<T> FileCache<T> {
    fn new(keyword: &'static str, parse: Parser<T>) -> Self {
        Self { keyword, parse, loaded: HashMap::new() }
    }

    fn load(&mut self, path: &Path) -> Result<Arc<T>, StartError> {
        if let Some(contents) = self.loaded.get(path) {
            return Ok(Arc::clone(contents));
        }
        let unreadable =
            |source| StartError::Unreadable { keyword: self.keyword, path: path.into(), source };
        let place =
            |fault: &LineError| format!("{}:{}: {}", path.display(), fault.line, fault.cause);
        let (contents, warnings) = (self.parse)(&std::fs::read(path).map_err(unreadable)?)
            .map_err(|faults| StartError::Invalid { faults: faults.iter().map(place).collect() })?;
        warnings.iter().for_each(|warning| warn!("{}", place(warning)));
        Ok(Arc::clone(self.loaded.entry(path.into()).or_insert(Arc::new(contents))))
    }
}
