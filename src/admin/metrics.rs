//! `/metrics`, in Prometheus's text format.
//!
//! The only labels that come from clients are the names of a bounded number of backlogs.
//!
//! On a cluster's node each shard has series of its own. A sum of counters would fall when a shard
//! leaves, which Prometheus would take for a restart.

#[cfg(feature = "cluster")]
mod cluster;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;

use axum::http::header;
use axum::response::IntoResponse;

use super::backlogs::Backlogs;
use super::certificates::{self, ExpiryReport};
use super::error::ApiError;
use super::shards::Visit;
use super::{State, health};
use crate::bridge::Report;
use crate::broker::ops::{BacklogSummary, Stats};
use crate::broker::{DropReason, Packets};
use crate::codec::{Kind, QoS};
use crate::journal::DiskState;
use crate::server::{Histogram, LoopView, Timings};
use crate::shards::ShardId;
use crate::webhook;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// How many characters of a backlog's name a label holds.
const MAX_NAME: usize = 128;

pub(super) async fn metrics(shared: State) -> Result<impl IntoResponse, ApiError> {
    let certificates = certificates::list(&shared).await?;
    let is_healthy = matches!(health::failure(&shared).await, Ok(None));
    let is_ready = health::readiness(shared.clone()).await.0.is_success();
    let look =
        |it: LoopView<'_>| (it.broker.inspect().stats(), it.timings.turns, it.failed_handshakes);
    let (front, front_turns, failed_handshakes) = shared.shards.front().ask(look).await?;
    let (mut out, now) = (Exposition::default(), crate::clock::unix_millis());
    out.family("build_info", "The version of culex.").with("version", env!("CARGO_PKG_VERSION"), 1);
    out.family("start_time_seconds", "When the broker started.").value(shared.started_at / 1000);
    out.family("healthy", "Whether /healthz succeeds.").value(u8::from(is_healthy));
    out.family("ready", "Whether /readyz succeeds.").value(u8::from(is_ready));
    out.family("restart_needed", "Whether a reload has left a change for a restart.")
        .value(u8::from(!shared.context().needs_restart.is_empty()));
    for event_loop in shared.shards.local() {
        out.shard = event_loop.shard().map(|shard| shard.to_string());
        // A shard that has just left has no series, and one that is stuck shows in `healthy`.
        match out.of_loop(&Visit::new(event_loop.clone()), now).await {
            Err(error) if out.shard.is_none() => return Err(error),
            _ => {}
        }
    }
    if shared.shards.is_cluster() {
        out.shard = Some("front".into());
        out.front(&front, &front_turns);
    }
    out.shard = None;
    out.handshake_failures().with("listener", "mqtt", failed_handshakes);
    out.with("listener", "admin", shared.failed_handshakes.load(Ordering::Relaxed));
    out.certificates(&certificates, now);
    #[cfg(feature = "cluster")]
    shared.broker.node().into_iter().for_each(|node| out.cluster(node));
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], out.text()))
}

#[derive(Default)]
struct Exposition {
    /// Each family's name with its text. The samples of a family must stay together.
    families: Vec<(String, String)>,
    /// The place of the family that samples are being added to.
    current: usize,
    /// The `shard` label of the samples that are being added.
    shard: Option<String>,
}

impl Exposition {
    async fn of_loop(&mut self, visit: &Visit, now: u64) -> Result<(), ApiError> {
        let backlogs = Backlogs::of(visit).await?;
        let look = |it: LoopView<'_>| {
            let bridges = (it.bridges.reports(it.broker), it.bridges.failed_handshakes());
            (it.broker.inspect().stats(), *it.timings, bridges, it.webhooks.reports(it.broker))
        };
        let (stats, Timings { turns, commits }, (bridges, failed_handshakes), webhooks) =
            visit.event_loop().ask(look).await?;
        self.traffic(&stats);
        self.usage(&stats);
        // Every shard has all the retained messages, and a sum is to count them once.
        if visit.event_loop().shard().is_none_or(|shard| shard == ShardId::FIRST) {
            self.family("retained_messages", "Retained messages.").value(stats.usage.retained);
        }
        self.backlogs(&backlogs, now);
        self.turns(&turns);
        self.histogram(
            "store_commit_seconds",
            "How long a group takes to write and sync.",
            &commits,
        );
        self.bridges(&bridges);
        self.webhooks(&webhooks);
        self.handshake_failures().with("listener", "bridge", failed_handshakes);
        Ok(())
    }

    /// A node's front loop counts the connections that it has not passed on.
    fn front(&mut self, Stats { counters, usage, .. }: &Stats, turns: &Histogram) {
        // One that is still open may yet be passed on, and a counter must not fall.
        let ended = counters.sockets.saturating_sub(usage.connections as u64);
        self.connections(ended, counters.refused_logins, usage.connections);
        self.turns(turns);
    }

    fn connections(&mut self, accepted: u64, refused: u64, open: usize) {
        self.family("connections_total", "Connections accepted.").value(accepted);
        self.family("logins_refused_total", "Connections that spoke and were not let in.")
            .value(refused);
        self.family("open_connections", "Connections, logged in or not.").value(open);
    }

    fn turns(&mut self, turns: &Histogram) {
        self.histogram("loop_turn_seconds", "How long a turn of the loop takes.", turns);
    }

    fn handshake_failures(&mut self) -> &mut Self {
        let help = "TLS handshakes that were begun and not completed.";
        self.family("tls_handshake_failures_total", help)
    }

    fn traffic(&mut self, Stats { counters, usage, .. }: &Stats) {
        self.connections(counters.sockets, counters.refused_logins, usage.connections);
        self.packets("received", &counters.received);
        self.packets("sent", &counters.sent);
        for (name, help, value) in [
            ("received_bytes_total", "Bytes of MQTT received.", counters.bytes_received),
            ("sent_bytes_total", "Bytes of MQTT sent.", counters.bytes_sent),
            ("logins_total", "Connections let in.", counters.logins),
            (
                "backlog_suspensions_total",
                "Times that a backlog was suspended.",
                counters.suspensions,
            ),
            (
                "store_damaged_stretches_total",
                "Stretches of the store that could not be read at the start.",
                counters.damaged_stretches,
            ),
            ("sessions_expired_total", "Sessions that expired offline.", counters.expired_sessions),
            (
                "publishes_refused_total",
                "Publishes that a rule or limit turned down.",
                counters.refused,
            ),
            (
                "rate_pauses_total",
                "Times that a client was paused for its rate.",
                counters.throttled,
            ),
        ] {
            self.family(name, help).value(value);
        }
        self.family("deliveries_dropped_total", "Deliveries that were given up.");
        DropReason::ALL
            .into_iter()
            .for_each(|why| self.with("reason", why.name(), counters.dropped[why]));
        self.family(
            "store_lost_messages_max",
            "The damage found at the start cost up to this many messages.",
        );
        self.value(counters.damage_loss.most().map_or("+Inf".into(), |most| most.to_string()));
    }

    fn packets(&mut self, way: &str, packets: &Packets) {
        self.family(&format!("packets_{way}_total"), &format!("Packets {way}."));
        for kind in (1..16).map(|number| Kind::of(number << 4)) {
            self.with("type", &kind.to_string().to_lowercase(), packets.of(kind));
        }
        self.family(&format!("publishes_{way}_total"), &format!("PUBLISH packets {way}."));
        for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
            self.with("qos", &qos.to_string(), packets.at(qos));
        }
    }

    fn usage(&mut self, Stats { usage, budgets, store, disk, .. }: &Stats) {
        for (name, help, value) in [
            ("subscriptions", "Subscriptions, shared or not.", usage.subscriptions),
            (
                "queued_messages",
                "Messages in memory or on disk, once for each backlog.",
                usage.queued,
            ),
            ("suspended_backlogs", "Sessions and groups that miss new messages.", usage.suspended),
            (
                "held_publishers",
                "Connections with a publish that is held back.",
                usage.held_publishers,
            ),
        ] {
            self.family(name, help).value(value);
        }
        self.family("sessions", "Sessions.").with("state", "online", usage.online);
        self.with("state", "offline", usage.sessions - usage.online);
        self.family("budget_used_bytes", "Memory in use against each budget.");
        budgets.iter().for_each(|(name, used, _)| self.with("budget", name, used));
        self.family("budget_limit_bytes", "The size of each budget.");
        budgets.iter().for_each(|(name, _, limit)| self.with("budget", name, limit));
        self.family("store_size_bytes", "The size of the store's files.");
        disk.iter().for_each(|(size, _)| self.value(size));
        self.family(
            "store_spare_bytes",
            "How much larger they may get, and leave a compaction room.",
        );
        disk.iter().for_each(|(_, spare)| self.value(spare));
        self.family("store_state", "1 for the state that the store is in.");
        for (name, state) in [
            ("none", None),
            ("ok", Some(DiskState::Ample)),
            ("scarce", Some(DiskState::Scarce)),
            ("full", Some(DiskState::Reserve)),
            ("failing", Some(DiskState::Failing)),
        ] {
            self.with("state", name, u8::from(state == *store));
        }
    }

    fn backlogs(&mut self, summary: &Backlogs, now: u64) {
        self.family("oldest_queued_message_age_seconds", "How long the oldest message has waited.");
        self.value(summary.waiting_since().map_or(0, |since| now.saturating_sub(since) / 1000));
        self.family("large_backlogs", "Backlogs that are past half of their share.")
            .value(summary.large());

        // Groups can share a name, and so can ids that are cut short. The first of them is shown.
        let mut named = BTreeMap::new();
        for backlog in summary.strained().iter().map(|it| it.report()) {
            let name = || backlog.name.chars().take(MAX_NAME).collect::<String>();
            let labels = match backlog.to_shard {
                Some(shard) => ("shard", shard.to_string()),
                None => (if backlog.is_group { "group" } else { "session" }, name()),
            };
            named.entry(labels).or_insert(backlog);
        }
        let mut family = |name, help, figure: &dyn Fn(&BacklogSummary) -> Option<u64>| {
            self.family(name, help);
            for ((kind, name), backlog) in &named {
                if let Some(value) = figure(backlog) {
                    self.with_all(&[("kind", kind), ("name", name)], value);
                }
            }
        };
        family("backlog_messages", "The length of a large or suspended backlog.", &|it| {
            Some(it.messages as u64)
        });
        family("backlog_used_bytes", "What it takes of its share.", &|it| {
            Some(it.share.used as u64)
        });
        family("backlog_share_bytes", "The size at which it is full.", &|it| {
            Some(it.share.limit as u64)
        });
        family("backlog_full_in_seconds", "When it will be full, if it is growing.", &|it| {
            Some(it.share.full_at?.saturating_sub(now) / 1000)
        });
        family("backlog_suspended", "Whether it is suspended.", &|it| Some(it.suspended.into()));
        family(
            "backlog_missed_messages",
            "What its session or group has missed, for any reason.",
            &|it| Some(it.missed.as_ref().map_or(0, |it| it.messages)),
        );
    }

    fn bridges(&mut self, bridges: &[Report]) {
        self.family("bridge_connected", "Whether each bridge is connected.");
        bridges.iter().for_each(|it| self.with("bridge", &it.name, u8::from(it.connected)));
        self.family("bridge_queued_messages", "Messages that wait to go out over each bridge.");
        bridges.iter().for_each(|it| self.with("bridge", &it.name, it.queued));
        self.family("bridge_refused_messages", "Those of them that the other broker refuses.");
        bridges.iter().for_each(|it| self.with("bridge", &it.name, it.refused));
        self.family("bridge_undeliverable_total", "Messages dropped because they can never cross.");
        bridges.iter().for_each(|it| self.with("bridge", &it.name, it.undeliverable));
    }

    fn webhooks(&mut self, webhooks: &[webhook::Report]) {
        let mut family = |name, help, value: fn(&webhook::Report) -> u64| {
            self.family(name, help);
            webhooks.iter().for_each(|it| self.with("webhook", &it.name, value(it)));
        };
        family("webhook_up", "Whether each webhook is configured, and is not failing.", |it| {
            (it.configured && it.error.is_none()).into()
        });
        family("webhook_queued_messages", "Messages that wait to be posted.", |it| {
            it.queued as u64
        });
        family("webhook_rejected_messages", "Messages that are set aside.", |it| {
            it.rejected as u64
        });
        family("webhook_delivered_total", "Messages that the service has taken.", |it| {
            it.delivered
        });
        family("webhook_failed_requests_total", "Requests that must be repeated.", |it| {
            it.failed_requests
        });
        family("webhook_missed_total", "Messages that will never be posted.", |it| it.missed);
    }

    fn certificates(&mut self, certificates: &[ExpiryReport], now: u64) {
        self.family(
            "certificate_expiry_seconds",
            "The time until each certificate or revocation list expires, or since, below zero.",
        );
        for ExpiryReport { used_by, kind, subject, expires_at, .. } in certificates {
            let labels = [("used_by", &**used_by), ("kind", kind), ("subject", subject)];
            self.with_all(&labels, (*expires_at as i64 - now as i64).div_euclid(1000));
        }
    }

    fn histogram(&mut self, name: &str, help: &str, Histogram { counts, sum }: &Histogram) {
        self.head(name, help, "histogram");
        let bounds = Histogram::BOUNDS.map(|micros| (micros as f64 / 1e6).to_string());
        let mut total = 0;
        for (bound, count) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(counts) {
            total += count;
            self.sample("_bucket", &[("le", bound)], total);
        }
        self.sample("_sum", &[], sum.as_secs_f64());
        self.sample("_count", &[], total);
    }

    /// Starts a counter if the name ends in `_total`, and otherwise a gauge.
    fn family(&mut self, name: &str, help: &str) -> &mut Self {
        self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        self
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        let name = format!("culex_{name}");
        self.current = self.families.iter().position(|it| it.0 == name).unwrap_or_else(|| {
            let head = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
            self.families.push((name, head));
            self.families.len() - 1
        });
    }

    fn value(&mut self, value: impl Display) {
        self.sample("", &[], value);
    }

    fn with(&mut self, label: &str, text: &str, value: impl Display) {
        self.with_all(&[(label, text)], value);
    }

    fn with_all(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.sample("", labels, value);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let pair = |(label, text): &(&str, &str)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{label}=\"{text}\"")
        };
        let shard = self.shard.as_deref().map(|shard| ("shard", shard));
        let pairs = Vec::from_iter(labels.iter().chain(&shard).map(pair)).join(",");
        let (name, text) = &mut self.families[self.current];
        _ = match pairs.is_empty() {
            true => writeln!(text, "{name}{suffix} {value}"),
            false => writeln!(text, "{name}{suffix}{{{pairs}}} {value}"),
        };
    }

    fn text(self) -> String {
        self.families.into_iter().map(|(_, text)| text).collect()
    }
}
