//! The broker at a glance, and whether it is well.

use std::sync::atomic::Ordering;

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Map, Value, json};

use super::error::{ApiError, Reply};
use super::{State, backlogs, certificates, warnings};
use crate::broker::DropReason;
use crate::broker::ops::{BacklogPage, Stats};
use crate::journal::DiskState;
use crate::server::LoopView;

pub(super) async fn health(shared: State) -> (StatusCode, String) {
    verdict(match shared.event_loop.ask_any(|it| failure(&it)).await {
        Ok(failure) => failure.or_else(|| shared.broker.node_failure()),
        Err(ApiError(_, why)) => Some(why),
    })
}

/// Whether a load balancer should send clients. A broker whose disk is full is not healthy, and
/// still needs its consumers.
pub(super) async fn readiness(shared: State) -> (StatusCode, String) {
    verdict(match shared.event_loop.ask_any(|it| it.listeners.failures().first().cloned()).await {
        Ok(failure) => failure.or_else(|| shared.broker.node_unready()),
        Err(ApiError(_, why)) => Some(why),
    })
}

fn verdict(failure: Option<String>) -> (StatusCode, String) {
    match failure {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

/// Why the broker cannot do all that it is configured to, if that is so.
pub(super) fn failure(view: &LoopView<'_>) -> Option<String> {
    store_failure(view).map(str::to_owned).or_else(|| view.listeners.failures().first().cloned())
}

/// What is wrong with the store, if anything is.
fn store_failure(view: &LoopView<'_>) -> Option<&'static str> {
    view.store.and_then(|store| store.failure()).or(match view.broker.inspect().stats().store? {
        DiskState::Ample | DiskState::Scarce => None,
        DiskState::Reserve => Some("the store's disk is full"),
        DiskState::Failing => Some("the store cannot be written"),
    })
}

pub(super) async fn status(shared: State) -> Reply<Value> {
    let BacklogPage { longest, strained, large, waiting_since } =
        backlogs::summarize(&shared).await?;
    let certificates = certificates::list(&shared).await?;
    let look = |it: LoopView<'_>| {
        let reports = (
            it.broker.inspect().stats(),
            it.broker.inspect().incidents(),
            it.bridges.reports(it.broker),
        );
        let troubles = it.broker.inspect().login_troubles();
        let failures = (store_failure(&it), it.listeners.failures().to_vec(), troubles);
        (reports, failures, it.failed_handshakes + it.bridges.failed_handshakes())
    };
    let ((stats, incidents, bridges), (failure, late, troubles), failed_handshakes) =
        shared.event_loop.ask(look).await?;
    let (now, context) = (crate::clock::unix_millis(), shared.context());
    let mut warnings = Vec::from_iter(failure.map(warnings::of_store));
    #[cfg(feature = "cluster")]
    if let Some(node) = shared.broker.node() {
        warnings.extend(warnings::of_cluster(node.status().warnings));
    }
    warnings.extend(warnings::of_listeners(&late));
    warnings.extend(warnings::of_logins(troubles));
    warnings.extend(warnings::of_stats(&stats));
    warnings.extend(warnings::of_strained(&strained, now));
    warnings.extend(shared.growth.warnings(&longest, now));
    warnings.extend(warnings::of_incidents(&incidents, now));
    warnings.extend(warnings::of_bridges(&bridges));
    warnings.extend(warnings::of_certificates(&certificates, now));
    warnings.extend(warnings::of_restart(&context.needs_restart));

    let Stats { counters, usage, budgets, store, disk } = stats;
    let dropped = DropReason::ALL.map(|why| (why.name().to_owned(), counters.dropped[why].into()));
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": now,
        "started_at": shared.started_at,
        "mqtt_port": context.mqtt_port,
        "store": store_state(store),
        "disk": disk.map(|(size, spare)| json!({ "size": size, "spare": spare })),
        "damaged_stretches": counters.damaged_stretches,
        "lost_at_most": counters.damage_loss.most(),
        "online": usage.online,
        "offline": usage.sessions - usage.online,
        "subscriptions": usage.subscriptions,
        "retained": usage.retained,
        "queued": usage.queued,
        // The store rounds this up to a whole second.
        "waiting_since": waiting_since.map(|since| since.min(now)),
        "large_backlogs": large,
        "suspended_backlogs": usage.suspended,
        "held_publishers": usage.held_publishers,
        "totals": {
            "received": counters.received.publishes(),
            "sent": counters.sent.publishes(),
            "dropped": counters.dropped.total(),
            "refused": counters.refused,
            "bytes_received": counters.bytes_received,
            "bytes_sent": counters.bytes_sent,
            "logins": counters.logins,
            "refused_logins": counters.refused_logins,
            "suspensions": counters.suspensions,
            "failed_handshakes": failed_handshakes + shared.failed_handshakes.load(Ordering::Relaxed),
        },
        "dropped": Map::from_iter(dropped),
        "budgets": budgets.map(|(name, used, limit)| json!({ "name": name, "used": used, "limit": limit })),
        "backlogs": longest,
        "strained": strained,
        "bridges": bridges,
        "certificates": certificates,
        "warnings": warnings,
    })))
}

pub(super) fn store_state(store: Option<DiskState>) -> &'static str {
    match store {
        None => "none",
        Some(DiskState::Ample) => "ok",
        Some(DiskState::Scarce) => "scarce",
        Some(DiskState::Reserve) => "full",
        Some(DiskState::Failing) => "failing",
    }
}
