//! The keys at a URL, which are fetched now and then, and when a token needs one that is not known.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use log::{info, warn};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::loading::{Fingerprint, InUse, KeywordFile};
use crate::access::Inquiry;
use crate::access::jwt::KeySet;
use crate::http_client::{HttpClient, Roots, Url};
use crate::server::StartError;
use crate::server::inquiry_pool::InquiryQueue;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two fetches, so that forged tokens cannot flood the server. It is also
/// the wait after a failure.
const PAUSE: Duration = Duration::from_secs(5);

/// The URLs of keys that are in use.
#[derive(Default)]
pub(super) struct KeyServers {
    in_use: InUse<(Url, Fingerprint, Duration), RemoteKeys>,
    /// The keys belong to the URL alone, so no change of another setting loses them in an outage.
    last_good: InUse<Url, LastGood>,
}

type LastGood = Mutex<Arc<KeySet>>;

pub(super) struct RemoteKeys {
    url: Url,
    refresh: Duration,
    client: HttpClient,
    keys: Arc<LastGood>,
    progress: Mutex<Progress>,
    /// Signalled when a login waits for a fetch.
    wanted: Arc<Notify>,
    has_started: AtomicBool,
}

#[derive(Default)]
struct Progress {
    /// How many fetches have ended.
    fetches: u64,
    /// How many of them have replaced one set of keys with another.
    rotations: u64,
    /// Why the last one failed.
    failure: Option<String>,
    /// The logins that wait for the next to end.
    waiting: InquiryQueue,
}

/// What was known at one moment.
pub(super) struct KnownKeys {
    keys: Arc<KeySet>,
    fetches: u64,
    failure: Option<String>,
}

impl KeyServers {
    pub(super) fn load(
        &mut self,
        url: &Url,
        cafile: &KeywordFile,
        refresh: Duration,
    ) -> Result<Arc<RemoteKeys>, StartError> {
        self.in_use.get_or_make((url.clone(), cafile.fingerprint(), refresh), || {
            let roots = Roots::new(url, cafile.bytes()).map_err(|cause| cafile.fault(cause))?;
            Ok(RemoteKeys {
                url: url.clone(),
                refresh,
                client: HttpClient::new(url, roots, HeaderMap::new(), FETCH_TIMEOUT),
                keys: self.last_good.get_or_make(url.clone(), || Ok(LastGood::default()))?,
                progress: Mutex::default(),
                wanted: Arc::default(),
                has_started: AtomicBool::new(false),
            })
        })
    }
}

impl RemoteKeys {
    /// Begins to fetch. Once that has begun, this asks for the next fetch soon.
    pub(super) fn start(self: &Arc<Self>) {
        if self.has_started.swap(true, Ordering::Relaxed) {
            return self.wanted.notify_one();
        }
        let task = keep_fresh(Arc::downgrade(self), Arc::clone(&self.wanted), self.refresh);
        if let Err(error) = self.client.spawn(task) {
            self.has_started.store(false, Ordering::Relaxed);
            self.record(Err(format!("no thread can be started until a reload: {error}")));
        }
    }

    pub(super) fn known(&self) -> KnownKeys {
        let progress = lock(&self.progress);
        let keys = Arc::clone(&lock(&self.keys));
        KnownKeys { keys, fetches: progress.fetches, failure: progress.failure.clone() }
    }

    /// A number that changes whenever a key may have been withdrawn.
    pub(super) fn rotations(&self) -> u64 {
        lock(&self.progress).rotations
    }

    /// Hands the inquiry back once a fetch has ended that `known` does not reflect. That takes at
    /// most [`PAUSE`] and [`FETCH_TIMEOUT`].
    pub(super) fn after_fetch(
        &self,
        known: &KnownKeys,
        inquiry: Inquiry,
        resume: impl FnOnce(Inquiry) + Send + 'static,
    ) {
        let progress = lock(&self.progress);
        if progress.fetches == known.fetches {
            progress.waiting.push(inquiry, resume);
            self.wanted.notify_one();
        } else {
            drop(progress);
            resume(inquiry);
        }
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let KnownKeys { keys, failure, .. } = self.known();
        let effect = match keys.is_empty() {
            true => "No token that needs them can log in",
            false => "The last good ones stay in use",
        };
        Some(format!("The jwt_keys at {} cannot be fetched: {}. {effect}.", self.url, failure?))
    }

    async fn fetch(&self) -> Result<KeySet, String> {
        let response = self.client.get().await.map_err(|error| error.to_string())?;
        match response.status() {
            StatusCode::OK => KeySet::parse(response.body()).map_err(|error| error.to_string()),
            status => Err(format!("it answers {status}")),
        }
    }

    /// Takes the outcome of a fetch, and lets the logins that waited for it go on.
    fn record(&self, outcome: Result<KeySet, String>) {
        let mut progress = lock(&self.progress);
        let had_failed = progress.failure.is_some();
        let mut has_changed = false;
        (progress.fetches, progress.failure) = (progress.fetches + 1, None);
        match outcome {
            Ok(keys) => {
                let mut current = lock(&self.keys);
                has_changed = **current != keys;
                progress.rotations += u64::from(has_changed && !current.is_empty());
                *current = keys.into();
            }
            Err(failure) => progress.failure = Some(failure),
        }
        let waiting = std::mem::take(&mut progress.waiting);
        drop(progress);
        match self.trouble() {
            Some(trouble) if !had_failed => warn!("{trouble}"),
            None if had_failed || has_changed => info!("Fetched the jwt_keys at {}.", self.url),
            _ => {}
        }
        while waiting.run_next() {}
    }
}

impl KnownKeys {
    /// There are none until a fetch has succeeded.
    pub(super) fn keys(&self) -> &KeySet {
        &self.keys
    }

    /// Why the last fetch failed, if it did.
    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }
}

/// The reference is weak, because the keys own the thread that this runs on.
async fn keep_fresh(keys: Weak<RemoteKeys>, wanted: Arc<Notify>, refresh: Duration) {
    while let Some(remote) = keys.upgrade() {
        let outcome = remote.fetch().await;
        let has_failed = outcome.is_err();
        // This fetch serves those who have asked while it was under way.
        _ = timeout(Duration::ZERO, wanted.notified()).await;
        remote.record(outcome);
        drop(remote);
        sleep(PAUSE.min(refresh)).await;
        if !has_failed {
            _ = timeout(refresh.saturating_sub(PAUSE), wanted.notified()).await;
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
