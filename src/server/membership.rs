//! What a server needs in order to be a cluster's node: the secret, a listener for the other nodes,
//! and a digest of its rules to compare with theirs.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use log::warn;

use super::{Address, Config, Listener, StartError};
use crate::cluster::tunnel::{Key, RulesDigest};
use crate::cluster::{Cluster, nats};
use crate::login::JwtKeys;
use crate::store::{Disk, Persistence, Snapshot};

/// The cluster's settings as they were at the start. A reload changes none of them.
#[derive(Clone)]
pub(super) struct Membership {
    settings: Cluster,
    key: Key,
}

impl Membership {
    /// Reads the files that a node's settings name.
    pub(super) fn of(config: &Config) -> Result<Option<Self>, StartError> {
        let Some(settings) = config.cluster.clone() else { return Ok(None) };
        if config.persistence.is_none() {
            return Err(StartError::Cluster(
                "a node needs a folder for its cache, so it cannot run in memory".into(),
            ));
        }
        let (keyword, path) = ("cluster_secret_file", settings.secret_file.clone());
        let key =
            Key::read(&path).map_err(|source| StartError::Unreadable { keyword, path, source })?;
        nats::check_files(&settings.engine).map_err(|it| StartError::Cluster(it.into()))?;
        Ok(Some(Self { settings, key }))
    }

    pub(super) fn parts(&self) -> (&Cluster, &Key) {
        (&self.settings, &self.key)
    }

    /// The listener that the other nodes connect to. A host name is bound on every address, since
    /// many machines resolve their own name to loopback.
    pub(super) fn listener(&self) -> Listener {
        let address = match self.settings.address.host() {
            host if host == "localhost" || host.parse::<IpAddr>().is_ok() => {
                Address::Host(host.into())
            }
            _ => Address::Any,
        };
        let listener = Listener::new(address, self.settings.address.port());
        Listener { tls: Some(self.key.tls().0), is_for_nodes: true, ..listener }
    }

    /// A digest of all that decides who gets in by a listener and what they may do, apart from the
    /// users, which the cluster shares. Where a file lies does not count, only what it holds.
    pub(super) fn digest(&self, listener: &Listener) -> RulesDigest {
        let Listener { policy, login_order, jwt, login_service, tls, proxy, .. } = listener;
        let (jwt, tls) = (jwt.as_ref(), tls.as_ref());
        let (keys_file, keys_url) = match jwt.and_then(|it| it.keys.as_ref()) {
            Some(JwtKeys::File(path)) => (Some(path), None),
            Some(JwtKeys::Url(url)) => (None, Some(url)),
            None => (None, None),
        };
        let claims = jwt.map(|it| (&it.issuer, &it.audience, &it.username_claim));
        let service = login_service.as_ref().map(|it| &it.url);
        let sources = (listener.users_file.is_some(), listener.authenticator.is_some());
        let asks_certificate = tls.is_some_and(|it| it.require_certificate);
        let settings =
            (policy, login_order, claims, keys_url, service, sources, asks_certificate, proxy);
        let files = [
            listener.password_file.as_ref(),
            listener.acl_file.as_ref(),
            keys_file,
            jwt.and_then(|it| it.secret_file.as_ref()),
            tls.and_then(|it| it.cafile.as_ref()).filter(|_| asks_certificate),
            tls.and_then(|it| it.crlfile.as_ref()),
            tls.and_then(|it| it.psk_file.as_ref()),
        ];
        // An empty ACL file denies all, and none allows all.
        let named = files.map(|path| path.is_some());
        let contents = files.into_iter().flatten().map(|path| fs::read(path).unwrap_or_default());
        self.key.digest([format!("{settings:?}{named:?}").into_bytes()].into_iter().chain(contents))
    }
}

impl std::fmt::Debug for Membership {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Membership").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// Tells of a single node's state that lies where the cache goes. It stays as it is.
pub(super) fn warn_of_unused_state(
    Persistence { folder, import, .. }: &Persistence,
    disk: &dyn Disk,
) {
    let database = import.as_deref().filter(|path| path.exists());
    if let Some(path) = Snapshot::exists_on(disk).then_some::<&Path>(folder).or(database) {
        warn!(
            "{} holds the state of a single broker, which a cluster's node does not read. Only \
             `culex cluster create --from` takes such state in.",
            path.display()
        );
    }
}
