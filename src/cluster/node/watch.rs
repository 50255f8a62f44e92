//! The tasks that tell of this node, hear of the others, give the shards their duties, and keep an
//! eye on the engine.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::connection::State;
use futures_util::StreamExt;
use log::{info, warn};
use tokio::time::{sleep, timeout};

use super::drivers::Drivers;
use super::observer::DrainRequest;
use super::placement::Placement;
use super::report::{self, Report};
use super::shared::Shared;
use super::term::Order;
use crate::clock::Clock;
use crate::cluster::nats::Nats;
use crate::cluster::shard::Role;
use crate::shards::ShardId;
use crate::time::Time;

const GOODBYE: Duration = Duration::from_millis(200);
const INSPECTION: Duration = Duration::from_secs(5);
const INSPECTION_RETRY: Duration = Duration::from_millis(500);
const PLACEMENT: Duration = Duration::from_millis(50);
/// An operator who changes the rules reloads one node after another.
const DIFFERENCE_GRACE: Duration = Duration::from_secs(10);

pub(super) fn spawn(nats: &Arc<Nats>, shared: &Arc<Shared>, drivers: &Arc<Drivers>) {
    let (client, subject, runtime) = (nats.client(), nats.reports_subject(), nats.runtime());
    let node = || (Arc::clone(shared), Arc::clone(drivers));
    runtime.spawn(tell(client.clone(), subject.clone(), Arc::clone(shared)));
    runtime.spawn(listen(client.clone(), subject, node()));
    runtime.spawn(obey(client.clone(), nats.drain_subject(), Arc::clone(shared)));
    runtime.spawn(place(node()));
    runtime.spawn(inspect(Arc::downgrade(nats), node()));
}

/// Sends the last report of a node that stops, so that the others do not miss it.
pub(super) fn say_goodbye(nats: &Nats, shared: &Shared) {
    let last = async {
        send(nats.client(), nats.reports_subject(), shared).await;
        nats.client().flush().await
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
    if client.connection_state() == State::Connected && shared.lock().front_seen_at.is_some() {
        let report = serde_json::to_vec(&shared.report()).expect("every key is text");
        _ = client.publish(subject, report.into()).await;
    }
}

async fn listen(client: Client, subject: String, (shared, drivers): (Arc<Shared>, Arc<Drivers>)) {
    let Ok(mut reports) = client.subscribe(subject).await else { return };
    // For each node with other rules, since when, unless that has been logged.
    let mut differences = BTreeMap::new();
    while let Some(message) = reports.next().await {
        let Some(report) = Report::decode(&message.payload) else { continue };
        let mut state = shared.lock();
        // This node's own report is older than what it knows by now.
        let latest = if report.incarnation == state.own.incarnation { &state.own } else { &report };
        for (shard, it) in latest.each_shard() {
            let seen = state.roster.latest_epoch(shard).max(state.own.shard(shard).epoch);
            shared.routers[shard].limit_to(seen.max(it.epoch));
            shared.routers[shard].hear(&latest.address, it.epoch, it.is_serving);
        }
        // A change to the users is confirmed only once every node has it.
        let (theirs, ours) = (report.shard(ShardId::FIRST), state.own.shard(ShardId::FIRST));
        let is_behind = theirs.role == Role::Owner && theirs.position > ours.position;
        let (address, difference) = (report.address.clone(), state.own.difference_from(&report));
        state.roster.add(report);
        if let Some(warning) = difference.filter(|_| state.front_seen_at.is_some()) {
            let since = differences.entry(address).or_insert(Some(Instant::now()));
            since.take_if(|it| it.elapsed() >= DIFFERENCE_GRACE).inspect(|_| warn!("{warning}"));
        } else {
            differences.remove(&address);
        }
        differences.retain(|known, _| state.roster.nodes().any(|it| it.report.address == *known));
        drop(state);
        shared.users_changed.notify_all();
        if is_behind {
            drivers.order(ShardId::FIRST, Order::Look);
        }
    }
}

async fn obey(client: Client, subject: String, shared: Arc<Shared>) {
    let Ok(mut requests) = client.subscribe(subject).await else { return };
    while let Some(message) = requests.next().await {
        let own = &mut shared.lock().own;
        if let Ok(DrainRequest { node, drains }) = serde_json::from_slice(&message.payload)
            && node == own.address
            && drains != std::mem::replace(&mut own.is_draining, drains)
        {
            info!(
                "An operator has this node {}.",
                if drains { "give its shards away" } else { "take shards again" }
            );
            shared.news.notify_one();
        }
    }
}

async fn place((shared, drivers): (Arc<Shared>, Arc<Drivers>)) {
    let (clock, mut placement, mut last) = (Clock::starting_at(Time::ZERO), None, Vec::new());
    loop {
        let duties = {
            let state = shared.lock();
            let others = state.roster.live().filter(|it| it.address != state.own.address);
            let mut nodes = Vec::from_iter(others);
            let own = nodes.partition_point(|it| it.address < state.own.address);
            nodes.insert(own, &state.own);
            let can_hear = state.roster.has_echo_of(&state.own);
            let placement =
                state.count().map(|it| placement.get_or_insert_with(|| Placement::new(it)));
            placement.map_or_else(Vec::new, |it| it.decide((&nodes, own), can_hear, clock.now()))
        };
        for (shard, duty) in (0..).map_while(ShardId::new).zip(&duties) {
            if last.get(shard.index()) != Some(duty) || duty.hands_over {
                drivers.order(shard, Order::Duty(duty.clone()));
            }
        }
        last = duties;
        sleep(PLACEMENT).await;
    }
}

/// Somebody may edit a stream, or add an old server, at any time.
async fn inspect(nats: Weak<Nats>, (shared, drivers): (Arc<Shared>, Arc<Drivers>)) {
    let mut is_logged = false;
    loop {
        let has_passed = shared.lock().engine.is_ok();
        sleep(if has_passed { INSPECTION } else { INSPECTION_RETRY }).await;
        let Some(nats) = nats.upgrade() else { return };
        let outcome = nats.inspect().await;
        // Once the shards have their threads, each logs its own outage.
        if let Some(cause) = outcome.as_ref().err().filter(|_| nats.shards().is_none())
            && !std::mem::replace(&mut is_logged, true)
        {
            warn!("The cluster's streams cannot be used: {cause}.");
        }
        shared.lock().engine = outcome;
        drivers.start(&nats);
    }
}
