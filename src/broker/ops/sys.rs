//! The `$SYS` tree: Mosquitto's figures, retained, and published when they change.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::broker::base::{Figure, Figures, Settings, Usage};
use crate::broker::mqtt::Handler;
use crate::broker::topics::WriteBack;
use crate::time::Time;
use crate::topic::TopicName;

const WINDOWS: [(&str, f64); 3] = [("1min", 60.0), ("5min", 300.0), ("15min", 900.0)];

/// Each counter with load averages: where those are, and where the total is.
const RATES: [(&str, Option<&str>, Figure); 9] = [
    ("messages/received", Some("messages/received"), Figure::PacketsReceived),
    ("messages/sent", Some("messages/sent"), Figure::PacketsSent),
    ("publish/received", Some("publish/messages/received"), Figure::PublishesReceived),
    ("publish/sent", Some("publish/messages/sent"), Figure::PublishesSent),
    ("publish/dropped", Some("publish/messages/dropped"), Figure::Dropped),
    ("bytes/received", Some("bytes/received"), Figure::BytesReceived),
    ("bytes/sent", Some("bytes/sent"), Figure::BytesSent),
    ("sockets", Some("connections/socket/count"), Figure::Sockets),
    ("connections", None, Figure::Logins),
];

#[derive(Default)]
pub(super) struct SysTree {
    /// When the first and the last update were.
    times: Option<(Time, Time)>,
    last: Figures,
    /// The load averages per minute, by rate and window.
    loads: [[f64; WINDOWS.len()]; RATES.len()],
    most_sessions: u64,
    most_bytes: u64,
    published: BTreeMap<String, String>,
}

impl SysTree {
    /// How many of the retained messages are these.
    pub(super) fn topics(&self) -> usize {
        self.published.len()
    }

    #[inline]
    pub(super) fn deadline(&self, settings: &Settings) -> Time {
        match (settings.sys_interval, self.times) {
            (Some(interval), Some((_, last))) => last + interval,
            (None, None) => Time::NEVER,
            // The tree has just been turned on or off.
            _ => Time::ZERO,
        }
    }

    /// Every shard has all the retained messages, so those are counted from this one's `usage`.
    fn figures(&mut self, now: Time, sums: Figures, usage: Usage) -> Vec<(String, String)> {
        let (first, last) = self.times.unwrap_or((now, now));
        let elapsed = now.since(last).as_secs_f64();
        let stored_bytes = sums[Figure::QueuedBytes] + usage.retained_bytes as u64;
        let bytes = stored_bytes + sums[Figure::OtherBytes];
        self.most_sessions = self.most_sessions.max(sums[Figure::Sessions]);
        self.most_bytes = self.most_bytes.max(bytes);

        let mut figures = Vec::new();
        let mut put = |names: &[&str], value: &dyn Display| {
            figures.extend(
                names.iter().map(|name| (format!("$SYS/broker/{name}"), value.to_string())),
            );
        };
        put(&["version"], &concat!("culex version ", env!("CARGO_PKG_VERSION")));
        put(&["uptime"], &format_args!("{} seconds", now.since(first).as_secs()));
        put(&["clients/total"], &sums[Figure::Sessions]);
        put(&["clients/maximum"], &self.most_sessions);
        put(&["clients/connected", "clients/active"], &sums[Figure::Online]);
        put(
            &["clients/disconnected", "clients/inactive"],
            &sums[Figure::Sessions].saturating_sub(sums[Figure::Online]),
        );
        put(&["clients/expired"], &sums[Figure::ExpiredSessions]);
        put(
            &["messages/stored", "store/messages/count"],
            &(sums[Figure::QueuedMessages] + usage.retained as u64),
        );
        put(&["store/messages/bytes"], &stored_bytes);
        put(&["subscriptions/count"], &sums[Figure::Subscriptions]);
        put(&["shared_subscriptions/count"], &sums[Figure::SharedSubscriptions]);
        put(&["retained messages/count"], &usage.retained);
        put(&["heap/current"], &bytes);
        put(&["heap/maximum"], &self.most_bytes);
        put(&["publish/bytes/received"], &sums[Figure::PayloadReceived]);
        put(&["publish/bytes/sent"], &sums[Figure::PayloadSent]);
        for ((name, total, figure), loads) in RATES.into_iter().zip(&mut self.loads) {
            put(total.as_slice(), &sums[figure]);
            // A shard's counters start again when it moves.
            let rate = sums[figure].saturating_sub(self.last[figure]) as f64 * 60.0 / elapsed;
            for ((window, seconds), load) in WINDOWS.into_iter().zip(loads) {
                if elapsed > 0.0 {
                    *load = rate + (-elapsed / seconds).exp() * (*load - rate);
                }
                put(&[&format!("load/{name}/{window}")], &format_args!("{load:.2}"));
            }
        }
        (self.times, self.last) = (Some((first, now)), sums);
        figures
    }

    /// Publishes the figures that have changed, or removes them all if the tree has been turned
    /// off.
    pub(super) fn update(&mut self, core: &mut Handler<'_>, own: Figures, usage: Usage) {
        let Handler { cx, topics, sessions, router, .. } = core;
        if cx.settings.sys_interval.is_none() {
            for topic in std::mem::take(self).published.into_keys() {
                let topic = TopicName::from_checked(topic.as_bytes());
                topics.retained.set(topic, None, WriteBack::Now, cx.journal, cx.listeners);
            }
            return;
        }
        let sums = sessions.peers().map_or(own, |peers| own + peers.figures());
        for (topic, value) in self.figures(cx.now, sums, usage) {
            if self.published.get(&topic) != Some(&value) {
                let name = TopicName::from_checked(topic.as_bytes());
                router.announce(cx, topics, sessions, (name, value.as_bytes()), true);
                self.published.insert(topic, value);
            }
        }
    }
}
