//! What an operator is shown of a bridge.

use std::fmt::Display;
use std::time::{Duration, Instant};

use log::warn;

use crate::broker::{Broker, DropReason, Part};

/// The least time between two warnings of one kind.
const QUIET: Duration = Duration::from_secs(60);
/// How much of a topic and a peer's words is kept.
pub(super) const LONGEST: usize = 512;

/// How one bridge is doing.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Report {
    /// The name in the bridge's `connection` line.
    pub name: String,
    /// Whether the bridge is configured. If not, only its queue is left.
    pub configured: bool,
    /// The address that the bridge is using or will try next. Empty if the bridge is not
    /// configured.
    pub address: String,
    /// Whether the other broker has accepted the connection.
    pub connected: bool,
    /// Why the last connection or attempt failed, while the bridge is down.
    pub error: Option<String>,
    /// The id of the bridge's local session.
    pub client: String,
    /// The outgoing messages that have yet to cross.
    pub queued: usize,
    /// How many queued messages are set aside, because their topics are refused.
    pub refused: usize,
    /// The latest refusal, by either broker, while any message waits for that reason.
    pub refusal: Option<String>,
    /// Whether the bridge's queue is full, and misses new messages so that other clients can have
    /// them.
    pub suspended: bool,
    /// The messages that will not cross, for any reason.
    pub missed: u64,
    /// How many of the missed messages were dropped because they could never cross.
    pub undeliverable: u64,
    /// The topic of the last undeliverable message since the start, and the reason.
    pub undeliverable_reason: Option<String>,
    /// The bridge's window, while missing acknowledgements keep the window small.
    pub reduced_window: Option<usize>,
    /// The features that the connection goes without, because the other broker refuses them.
    pub unsupported: Option<String>,
    /// A subscription that the other broker has not granted on this connection, and why.
    pub refused_subscription: Option<String>,
}

/// The messages that one bridge has given up.
pub(super) struct DropCounter {
    name: String,
    undeliverable: u64,
    latest: LastFailure,
}

/// The latest failure of one kind, with the topic of its message.
#[derive(Default)]
pub(super) struct LastFailure {
    text: Option<String>,
    quiet_until: Option<Instant>,
}

impl Report {
    /// Fills in what the broker alone knows. For a bridge that is not configured, that is
    /// everything.
    pub(super) fn new(name: String, broker: &Broker) -> Self {
        let client = Part::Queue.id(&name);
        let refused =
            Part::ASIDE.iter().map(|part| broker.inspect().kept_for(&part.id(&name))).sum();
        let (suspended, own) = broker.inspect().losses_of(&client);
        let aside =
            Part::ASIDE.iter().map(|part| broker.inspect().losses_of(&part.id(&name)).1.total());
        Self {
            configured: false,
            address: String::new(),
            connected: false,
            error: None,
            queued: broker.inspect().kept_for(&client) + refused,
            refused,
            refusal: None,
            suspended,
            missed: own.total() + aside.sum::<u64>(),
            undeliverable: own[DropReason::Undeliverable],
            undeliverable_reason: None,
            reduced_window: None,
            unsupported: None,
            refused_subscription: None,
            client,
            name,
        }
    }

    /// A sentence or two for each thing that an operator should see to.
    pub fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let Self { name, address, client, queued, refused, undeliverable, .. } = self;
        let absent = (!self.configured).then(|| {
            format!(
                "Bridge {name} is not configured. Its queue, with {queued} messages, waits and \
                 goes on filling until `connection {name}` is back, or the session {client} is \
                 dropped."
            )
        });
        let down = self.error.as_ref();
        let down = down.map(|why| format!("Bridge {name} has no connection to {address}: {why}."));
        let refusal = self.refusal.as_ref().map(|why| match refused {
            0 => format!("Bridge {name} is waiting to try a message again, on {why}."),
            _ => format!("Bridge {name} keeps {refused} refused messages. The last was on {why}."),
        });
        let dropped = self.undeliverable_reason.as_ref().map(|why| {
            format!(
                "Bridge {name} has dropped {undeliverable} messages that can never cross. The last \
                 was on {why}."
            )
        });
        let slowed = self.reduced_window.map(|window| {
            format!("Bridge {name} has missed acknowledgements, and keeps to a window of {window}.")
        });
        let unsupported = self.unsupported.as_ref().map(|what| {
            format!("Bridge {name} goes without what {address} does not take: {what}.")
        });
        let unsubscribed = self.refused_subscription.as_ref();
        let unsubscribed =
            unsubscribed.map(|why| format!("Bridge {name} is refused its subscription to {why}."));
        [absent, down, refusal, dropped, slowed, unsupported, unsubscribed].into_iter().flatten()
    }
}

impl DropCounter {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), undeliverable: 0, latest: LastFailure::default() }
    }

    /// Counts messages that any session could have lost for this reason.
    pub(super) fn count(&self, broker: &mut Broker, why: DropReason, count: usize) {
        if count > 0 {
            broker.operate().count_bridge_drops(&Part::Queue.id(&self.name), why, count as u64);
        }
    }

    /// Counts a message that can never cross.
    pub(super) fn undeliverable(
        &mut self,
        broker: &mut Broker,
        topic: &str,
        why: impl Display,
        now: Instant,
    ) {
        self.count(broker, DropReason::Undeliverable, 1);
        self.undeliverable += 1;
        self.latest.note(topic, why);
        if let Some(text) = self.latest.due_for_log(now) {
            warn!("Bridge {} is dropping a message that can never cross, on {text}.", self.name);
        }
    }

    pub(super) fn fill(&self, report: &mut Report) {
        // The session's counts outlast a restart, unless it is clean and ends with each connection.
        report.undeliverable = report.undeliverable.max(self.undeliverable);
        report.missed = report.missed.max(report.undeliverable);
        report.undeliverable_reason = self.latest.text();
    }
}

impl LastFailure {
    pub(super) fn note(&mut self, topic: &str, why: impl Display) {
        let why = why.to_string();
        self.text = Some(format!("{topic:.LONGEST$}: {why:.LONGEST$}"));
    }

    /// The text, unless such a failure was logged lately.
    pub(super) fn due_for_log(&mut self, now: Instant) -> Option<&str> {
        self.quiet_until.is_none_or(|until| until <= now).then(|| {
            self.quiet_until = Some(now + QUIET);
            self.text.as_deref()
        })?
    }

    pub(super) fn text(&self) -> Option<String> {
        self.text.clone()
    }
}
