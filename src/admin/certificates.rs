//! When each certificate and revocation list that the broker depends on runs out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::error::ApiError;
use super::{AdminContext, AdminState};
use crate::server::LoopView;
use crate::transport::tls::{self, CertificateExpiry};

/// A bridge's files are read at most this often, and waited for this long.
const REREAD: Duration = Duration::from_secs(2);

/// One certificate or list, with who uses it.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ExpiryReport {
    /// `listener ADDRESS`, `admin ADDRESS` or `bridge NAME`.
    pub(super) used_by: String,
    pub(super) kind: String,
    pub(super) subject: String,
    /// When the certificate or list expires, in Unix milliseconds.
    pub(super) expires_at: u64,
    /// The node that has it, in a cluster's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<String>,
}

/// What the bridges' files held, and when. A bridge reads them anew for each connection, so it is
/// the files that count.
#[derive(Default)]
pub(crate) struct BridgeFiles(Arc<Mutex<Option<TimedExpiries>>>);

type TimedExpiries = (Instant, Vec<ExpiryReport>);

/// Every certificate and revocation list in use, the first to expire first.
pub(super) async fn list(shared: &AdminState) -> Result<Vec<ExpiryReport>, ApiError> {
    let of_listeners = |it: LoopView<'_>| {
        let all = it.listeners.certificates();
        all.flat_map(|(addr, it)| dated(format!("listener {addr}"), it.expiries())).collect()
    };
    let mut all: Vec<_> = shared.shards.front().ask(of_listeners).await?;
    let context = shared.context();
    for port in &context.ports {
        let expiries = port.certificates.iter().flat_map(|it| it.expiries()).collect();
        all.extend(dated(format!("admin {}", port.listen_addr()), expiries));
    }
    if !context.bridges.is_empty() {
        all.extend(timeout(REREAD, of_bridges(context)).await.unwrap_or_default());
    }
    all.sort_by_key(|it| it.expires_at);
    Ok(all)
}

/// Reads the bridges' files. The blocking task holds the lock, so a file that hangs takes only one
/// thread.
async fn of_bridges(context: Arc<AdminContext>) -> Vec<ExpiryReport> {
    let mut last = Arc::clone(&context.bridge_files.0).lock_owned().await;
    let read = move || {
        last.take_if(|(at, _)| at.elapsed() >= REREAD);
        let (_, all) = last.get_or_insert_with(|| {
            let of =
                |(name, tls): &(_, _)| dated(format!("bridge {name}"), tls::client_expiries(tls));
            (Instant::now(), context.bridges.iter().flat_map(of).collect())
        });
        all.clone()
    };
    spawn_blocking(read).await.unwrap_or_default()
}

fn dated(used_by: String, expiries: Vec<CertificateExpiry>) -> impl Iterator<Item = ExpiryReport> {
    expiries.into_iter().map(move |CertificateExpiry { kind, subject, at }| ExpiryReport {
        used_by: used_by.clone(),
        kind: kind.into(),
        subject,
        node: None,
        expires_at: u64::try_from(at).unwrap_or(0).saturating_mul(1000),
    })
}
