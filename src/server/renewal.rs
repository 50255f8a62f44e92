//! Picking up renewed certificates without a signal, on a thread that looks at their files.

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use log::{info, warn};

use super::{Listener, StartError};
use crate::transport::Tls;
use crate::transport::tls::{Acceptor, LoadError};

/// How often the files are looked at. They are read once they have been the same for this long,
/// since a chain that is half written can look whole.
const INTERVAL: Duration = Duration::from_secs(2);

/// A listener's TLS configuration, from the last state of its files that was good.
pub(crate) struct Certificates {
    source: Arc<CertificateSource>,
    /// Dropping this sender ends the thread.
    watching: Option<Sender<()>>,
}

struct CertificateSource {
    settings: Tls,
    /// The files' metadata from just before they were first read.
    first: Stamps,
    /// The lock is held only to clone or to replace the acceptor.
    current: Mutex<Arc<Acceptor>>,
}

/// For each file that exists: its inode, its size, and when it or its permissions last changed.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

impl Certificates {
    /// Loads a listener's certificates, if it has TLS.
    pub(crate) fn of(listener: &Listener) -> Result<Option<Self>, StartError> {
        let blame =
            |error: LoadError| StartError::Tls { port: listener.port, source: error.into() };
        listener.tls.as_ref().map(Self::load).transpose().map_err(blame)
    }

    fn load(settings: &Tls) -> Result<Self, LoadError> {
        let (first, current) = (stamps(settings), Mutex::new(Acceptor::load(settings)?.into()));
        Ok(Self {
            source: Arc::new(CertificateSource { settings: settings.clone(), first, current }),
            watching: None,
        })
    }

    pub(crate) fn current(&self) -> Arc<Acceptor> {
        Arc::clone(&self.source.loaded())
    }

    /// When the certificates and lists that are in use run out.
    #[cfg(feature = "admin")]
    pub(crate) fn expiries(&self) -> Vec<crate::transport::tls::CertificateExpiry> {
        self.current().expiries().into()
    }

    /// Picks up new files until this is dropped, and calls `renewed` after each reload.
    pub(crate) fn watch(&mut self, renewed: impl Fn() + Send + 'static) {
        let (source, (sender, ended)) = (Arc::clone(&self.source), mpsc::channel());
        let watch = move || source.watch(&ended, renewed);
        match thread::Builder::new().name("culex-certs".into()).spawn(watch) {
            Ok(_) => self.watching = Some(sender),
            Err(error) => warn!("Renewed certificates will need SIGHUP: {error}."),
        }
    }
}

/// A clone has the renewals for as long as the original watches for them.
impl Clone for Certificates {
    fn clone(&self) -> Self {
        Self { source: Arc::clone(&self.source), watching: None }
    }
}

impl CertificateSource {
    fn loaded(&self) -> MutexGuard<'_, Arc<Acceptor>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, ended: &Receiver<()>, renewed: impl Fn()) {
        let (mut tried, mut seen) = (self.first.clone(), self.first.clone());
        while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let before = std::mem::replace(&mut seen, stamps(&self.settings));
            if seen == tried || seen != before {
                continue;
            }
            let loaded = Acceptor::load(&self.settings);
            if stamps(&self.settings) != seen {
                continue;
            }
            tried.clone_from(&seen);
            match loaded {
                Ok(loaded) => {
                    // Freeing a long revocation list takes time, so it is not done under the lock.
                    let old = std::mem::replace(&mut *self.loaded(), loaded.into());
                    drop(old);
                    let Tls { certfile, psk_file, .. } = &self.settings;
                    let name = psk_file.as_ref().unwrap_or(certfile);
                    info!("Reloaded {name:?} and the files that go with it.");
                    renewed();
                }
                Err(error) => {
                    warn!("TLS files have changed, and the old ones stay in use: {error}.")
                }
            }
        }
    }
}

fn stamps(settings: &Tls) -> Stamps {
    // This follows links, which certbot and Kubernetes renew by pointing them elsewhere.
    let files = Acceptor::files(settings).map(|path| fs::metadata(path).ok());
    files.map(|file| file.map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()))).collect()
}
