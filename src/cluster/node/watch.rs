//! The tasks that tell of this node, hear of the others, and keep an eye on the engine.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::connection::State;
use futures_util::StreamExt;
use log::warn;
use tokio::time::{sleep, timeout};

use super::report::{self, Report};
use super::shared::Shared;
use crate::cluster::nats::Nats;

const GOODBYE: Duration = Duration::from_millis(200);
const INSPECTION: Duration = Duration::from_secs(5);
const INSPECTION_RETRY: Duration = Duration::from_millis(500);
/// An operator who changes the rules reloads one node after another.
const DIFFERENCE_GRACE: Duration = Duration::from_secs(10);

pub(super) fn spawn(nats: &Arc<Nats>, shared: &Arc<Shared>) {
    let (client, subject, runtime) = (nats.api().client(), nats.reports_subject(), nats.runtime());
    runtime.spawn(tell(client.clone(), subject.clone(), Arc::clone(shared)));
    runtime.spawn(listen(client.clone(), subject, Arc::clone(shared)));
    runtime.spawn(inspect(Arc::downgrade(nats), Arc::clone(shared)));
}

/// Sends the last report of a node that stops, so that the others do not miss it.
pub(super) fn say_goodbye(nats: &Nats, shared: &Shared) {
    let client = nats.api().client();
    let last = async {
        send(client, nats.reports_subject(), shared).await;
        client.flush().await
    };
    _ = nats.runtime().block_on(async { timeout(GOODBYE, last).await });
}

async fn tell(client: Client, subject: String, shared: Arc<Shared>) {
    loop {
        send(&client, subject.clone(), &shared).await;
        _ = timeout(report::INTERVAL, shared.news.notified()).await;
    }
}

async fn send(client: &Client, subject: String, shared: &Shared) {
    // Reports that had queued up during an outage would all be stale.
    if client.connection_state() == State::Connected && shared.lock().loop_seen_at.is_some() {
        let report = serde_json::to_vec(&shared.report()).expect("every key is text");
        _ = client.publish(subject, report.into()).await;
    }
}

async fn listen(client: Client, subject: String, shared: Arc<Shared>) {
    let Ok(mut reports) = client.subscribe(subject).await else { return };
    // For each node with other rules, since when, unless that has been logged.
    let mut differences = BTreeMap::new();
    while let Some(message) = reports.next().await {
        let Some(report) = Report::decode(&message.payload) else { continue };
        let mut state = shared.lock();
        shared.router.limit_to(state.roster.latest_epoch().max(state.own.epoch).max(report.epoch));
        // This node's own report is older than what it knows by now.
        let is_own = report.incarnation == state.own.incarnation;
        let Report { address, epoch, is_serving, .. } = if is_own { &state.own } else { &report };
        shared.router.hear(address, *epoch, *is_serving);
        let (address, difference) = (report.address.clone(), state.own.difference_from(&report));
        state.roster.add(report);
        if let Some(warning) = difference.filter(|_| state.loop_seen_at.is_some()) {
            let since = differences.entry(address).or_insert(Some(Instant::now()));
            since.take_if(|it| it.elapsed() >= DIFFERENCE_GRACE).inspect(|_| warn!("{warning}"));
        } else {
            differences.remove(&address);
        }
        differences.retain(|known, _| state.roster.nodes().any(|it| it.report.address == *known));
    }
}

/// Somebody may edit a stream, or add an old server, at any time.
async fn inspect(nats: Weak<Nats>, shared: Arc<Shared>) {
    loop {
        let has_passed = shared.lock().engine.is_ok();
        sleep(if has_passed { INSPECTION } else { INSPECTION_RETRY }).await;
        let Some(nats) = nats.upgrade() else { return };
        let outcome = nats.inspect().await;
        shared.lock().engine = outcome;
    }
}
