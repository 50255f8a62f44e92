//! The client's state machine, which has no socket, thread or clock.
//!
//! The driver passes in what happens and the time, carries out each [`Order`], calls
//! [`transmit`](Machine::transmit) after every change, and calls [`tick`](Machine::tick) at the
//! [`deadline`](Machine::deadline). With a source of tokens, it also fetches one whenever the machine
//! [wants](Machine::wants_token) that.

mod backoff;
mod handshake;
mod inbox;
mod liveness;
mod outbox;
mod receive;
mod relayed_message;
mod relaying;
mod renewal;
mod request;
mod stale_ids;
mod transmit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

pub(crate) use self::backoff::Backoff;
use self::handshake::{ConnectTemplate, Negotiated};
pub use self::inbox::AckToken;
use self::inbox::Inbox;
use self::liveness::{LinkHealth, Liveness};
use self::outbox::{Outbox, Serial};
pub(crate) use self::relayed_message::RelayedMessage;
pub(crate) use self::relaying::{Ping, RelayedPacket, Relaying};
use self::renewal::Renewal;
pub(super) use self::request::CheckedRequest;
pub use self::request::ClientRequest;
use self::stale_ids::StalePacketIds;
use self::transmit::WriteBuffer;
use super::{Endpoint, Error, Message, Options, Outcome, Status, Subscription, Unsent};
use crate::codec::{Packet, PacketId, QoS};

/// A connection that lasts this long starts the back-off afresh. Two clients that fight over one
/// id never get there, and so slow down.
const STABLE: Duration = Duration::from_secs(10);
/// How often the patience is doubled for links that go silent without acknowledging anything.
const MAX_STRETCH: u32 = 3;

/// One session with one broker, over any number of links. `T` comes back with each outcome.
pub struct Machine<T> {
    options: Options,
    connect_template: ConnectTemplate,
    phase: LinkPhase,
    session: ClientSession<T>,
    /// The token for the next CONNECT.
    token: Option<Vec<u8>>,
    renewal: Renewal,
    /// The start of a packet whose end has not arrived.
    input: Vec<u8>,
    output: WriteBuffer,
    orders: VecDeque<Order>,
    news: VecDeque<News>,
    backoff: Backoff,
    /// How often the patience has been doubled. A buffer on the way can hide a slow link's
    /// progress, and a large message must get through.
    stretch: u32,
    relaying: Option<Relaying>,
    /// The packets that have come for the relay, if there is one.
    relayed: VecDeque<RelayedPacket>,
    is_paused: bool,
    /// Whether the last link ended between CONNECT and its acceptance.
    has_failed_at_connect: bool,
    is_closing: bool,
}

/// What outlasts a link.
struct ClientSession<T> {
    outbox: Outbox<T>,
    inbox: Inbox,
    /// The subscriptions that the broker has granted, by filter.
    subscriptions: BTreeMap<String, Subscription>,
    next_id: PacketId,
    /// The broker that last accepted this client.
    broker: Option<Endpoint>,
    /// Whether a CONNECT has gone unanswered. That CONNECT may have begun a new session, which the
    /// next CONNACK would call present.
    may_be_new: bool,
    stale_ids: StalePacketIds,
}

enum LinkPhase {
    Idle {
        until: Instant,
    },
    AwaitingToken {
        since: Instant,
    },
    Connecting {
        since: Instant,
    },
    AwaitingConnAck {
        since: Instant,
        sent: Instant,
        clean: bool,
    },
    Open(Box<OpenLink>),
    /// DISCONNECT is on its way. Closing at once could reset the link, and lose what went before.
    Disconnecting {
        since: Instant,
        is_flushed: bool,
    },
    Stopped,
}

struct OpenLink {
    negotiated: Negotiated,
    liveness: Liveness,
    since: Instant,
    /// The requests in flight that this link has not carried yet.
    to_resend: BTreeSet<Serial>,
}

/// What the driver is to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    /// Open a link, and call [`link_up`](Machine::link_up) or [`link_down`](Machine::link_down).
    Connect,
    /// Close the link's sending half.
    Finish,
    /// Close the link, or stop connecting.
    HangUp {
        /// Whether what the link has not sent must never be sent.
        discard: bool,
    },
}

/// What the program is to be told.
#[derive(Debug)]
pub enum News {
    /// A message, with what [acknowledges](Machine::acknowledge) it if it is above QoS 0.
    Message(Message, Option<AckToken>),
    /// A change in the connection or a subscription.
    Status(Status),
}

impl<T> Machine<T> {
    /// Makes a machine that connects at its first tick. `seed` spreads its reconnects.
    pub fn new(options: Options, seed: u64, now: Instant) -> Result<Self, Error> {
        Ok(Self {
            connect_template: ConnectTemplate::new(&options)
                .map_err(|why| Error::Invalid(why.to_string()))?,
            phase: LinkPhase::Idle { until: now },
            session: ClientSession {
                outbox: Outbox::new(options.keep_latest),
                inbox: Inbox::default(),
                subscriptions: BTreeMap::new(),
                next_id: PacketId::FIRST,
                broker: None,
                may_be_new: false,
                stale_ids: StalePacketIds::NONE,
            },
            token: None,
            renewal: Renewal::Never,
            input: Vec::new(),
            output: WriteBuffer::default(),
            orders: VecDeque::new(),
            news: VecDeque::new(),
            backoff: Backoff::new(seed),
            stretch: 0,
            relaying: None,
            relayed: VecDeque::new(),
            is_paused: false,
            has_failed_at_connect: false,
            is_closing: false,
            options,
        })
    }

    /// Queues a request. Its token comes back from [`settled`](Self::settled) exactly once.
    pub fn submit(
        &mut self,
        request: ClientRequest,
        deadline: Option<Instant>,
        token: T,
        now: Instant,
    ) {
        match CheckedRequest::new(request, now) {
            Ok(checked) => self.submit_checked(checked, deadline, token),
            Err(why) => self.session.outbox.settled.push((token, Outcome::NeverSent(why))),
        }
    }

    /// Like [`submit`](Self::submit), for a caller that has had to check the request beforehand.
    pub(super) fn submit_checked(
        &mut self,
        checked: CheckedRequest,
        deadline: Option<Instant>,
        token: T,
    ) {
        let why = match checked.qos() {
            _ if self.is_closing => Unsent::Stopped,
            Some(QoS::AtMostOnce) if !self.is_connected() => Unsent::Offline,
            _ if !self.has_room(&checked.request) => Unsent::QueueFull,
            _ => return self.session.outbox.push(checked, deadline, token),
        };
        self.session.outbox.settled.push((token, Outcome::NeverSent(why)));
    }

    /// Whether the queue would take this request.
    pub fn has_room(&self, request: &ClientRequest) -> bool {
        self.session.outbox.has_room(request, self.options.queue_limit)
    }

    /// The program is done with a message.
    pub fn acknowledge(&mut self, ack_token: AckToken) {
        self.session.inbox.acknowledge(ack_token);
    }

    /// Takes no more requests, finishes those that it has for as long as the link lasts, and stops.
    pub fn close(&mut self) {
        self.is_closing = true;
        match self.phase {
            LinkPhase::Open(_) | LinkPhase::Disconnecting { .. } | LinkPhase::Stopped => {}
            // Let the first connection finish, so that the queued requests get one try.
            _ if self.session.outbox.is_awaited() && self.session.broker.is_none() => {}
            _ => {
                self.orders.push_back(Order::HangUp { discard: true });
                self.stop();
            }
        }
    }

    /// Whether the broker has accepted the present link.
    pub fn is_connected(&self) -> bool {
        matches!(self.phase, LinkPhase::Open(_))
    }

    /// Whether a subscription will cover a topic once the requests so far have been granted.
    pub fn is_subscribed_to(&self, topic: &str) -> bool {
        let ClientSession { subscriptions, outbox, .. } = &self.session;
        let granted = subscriptions.values().filter(|it| it.covers(topic));
        let mut covering = BTreeSet::from_iter(granted.map(|it| &it.filter));
        for request in outbox.subscription_changes() {
            match request {
                ClientRequest::Subscribe(it) if it.covers(topic) => _ = covering.insert(&it.filter),
                ClientRequest::Unsubscribe(filter) => _ = covering.remove(filter),
                _ => {}
            }
        }
        !covering.is_empty()
    }

    /// Whether the machine has stopped for good.
    pub fn has_stopped(&self) -> bool {
        matches!(self.phase, LinkPhase::Stopped)
    }

    /// The options that the machine connects with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The next thing to do.
    pub fn next_order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    /// The next thing to pass on.
    pub fn next_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    /// The requests that have ended since the last call.
    pub fn settled(&mut self) -> impl Iterator<Item = (T, Outcome)> {
        self.session.outbox.settled.drain(..)
    }

    /// Reports that the link which was ordered is ready.
    pub fn link_up(&mut self, now: Instant) {
        let LinkPhase::Connecting { since } = self.phase else { return };
        let Options { clean_start, restart_when_stale, version, .. } = self.options;
        let resumes = self.session.broker.is_some() && version.is_v5() && self.relaying.is_none();
        let clean =
            clean_start && !resumes || restart_when_stale && self.session.outbox.is_stale(now);
        let (is_private, token) = (self.is_private(), self.token.take());
        let out = &mut self.output.unsent;
        self.connect_template.encode(&self.options, token.as_deref(), clean, is_private, out);
        self.phase = LinkPhase::AwaitingConnAck { since, sent: now, clean };
    }

    /// Reports that the link has ended, or could not be opened.
    pub fn link_down(&mut self, cause: Error, now: Instant) {
        let is_orderly = match &self.phase {
            LinkPhase::Idle { .. } | LinkPhase::Stopped => return,
            LinkPhase::Open(link)
                if now - link.since >= self.relaying.map_or(STABLE, |it| it.stable_after) =>
            {
                self.backoff.reset();
                false
            }
            phase => matches!(phase, LinkPhase::Disconnecting { .. }),
        };
        self.orders.push_back(Order::HangUp { discard: !is_orderly });
        if let Some(serial) = self.output.cut_short() {
            self.session.outbox.requeue(serial);
        }
        self.session.outbox.link_lost();
        self.session.inbox.link_lost();
        self.session.stale_ids.link_lost();
        self.has_failed_at_connect = matches!(self.phase, LinkPhase::AwaitingConnAck { .. });
        self.session.may_be_new |= self.has_failed_at_connect;
        self.input = Vec::new();
        let waits = self.options.reconnect.filter(|_| !self.is_closing);
        let retry_in = waits.map(|waits| self.backoff.next(waits));
        if !is_orderly {
            self.news.push_back(News::Status(Status::Disconnected { cause, retry_in }));
        }
        match retry_in.and_then(|wait| now.checked_add(wait)) {
            _ if is_orderly && !self.is_closing => self.phase = LinkPhase::Idle { until: now },
            Some(until) => self.phase = LinkPhase::Idle { until },
            None => self.stop(),
        }
    }

    /// Reports that the peer has taken bytes since the last call, so the link may be merely slow.
    pub fn link_moved(&mut self, now: Instant) {
        match &mut self.phase {
            LinkPhase::Open(link) => link.liveness.moved(now),
            LinkPhase::Disconnecting { since, .. } => *since = now,
            _ => {}
        }
    }

    /// Reports that the driver has chosen not to read, so the silence until now says nothing about
    /// the link.
    pub fn excuse_silence(&mut self, now: Instant) {
        if let LinkPhase::Open(link) = &mut self.phase {
            let ClientSession { outbox, stale_ids, .. } = &self.session;
            link.liveness.heard(!outbox.in_flight.is_empty() || stale_ids.is_asking(), now);
        }
    }

    /// Does what is due.
    pub fn tick(&mut self, now: Instant) {
        self.session.outbox.expire(now);
        self.tick_renewal(now);
        if self.link_deadline().is_none_or(|at| now < at) {
            return;
        }
        match &mut self.phase {
            LinkPhase::Idle { .. } if self.options.token.is_some() => {
                self.phase = LinkPhase::AwaitingToken { since: now };
            }
            LinkPhase::Idle { .. } => self.connect(now),
            LinkPhase::AwaitingToken { .. } => {
                self.link_down(Error::token("none came within connect_timeout"), now);
            }
            LinkPhase::Open(link) => match link.liveness.check(now) {
                LinkHealth::Fine => {}
                LinkHealth::Ping => self.send(Packet::PingReq),
                LinkHealth::Dead => {
                    self.stretch = MAX_STRETCH.min(self.stretch + 1);
                    self.link_down(Error::Silent, now);
                }
            },
            _ => self.link_down(Error::TimedOut, now),
        }
    }

    /// When to tick next.
    pub fn deadline(&self) -> Option<Instant> {
        let deadlines =
            [self.link_deadline(), self.renewal_deadline(), self.session.outbox.deadline()];
        deadlines.into_iter().flatten().min()
    }

    fn link_deadline(&self) -> Option<Instant> {
        match self.phase {
            LinkPhase::Idle { until } => Some(until).filter(|_| !self.is_paused),
            LinkPhase::AwaitingToken { since }
            | LinkPhase::Connecting { since }
            | LinkPhase::AwaitingConnAck { since, .. } => {
                since.checked_add(self.options.connect_timeout)
            }
            LinkPhase::Open(ref link) => link.liveness.deadline(),
            LinkPhase::Disconnecting { since, .. } => since.checked_add(self.options.patience),
            LinkPhase::Stopped => None,
        }
    }

    fn connect(&mut self, now: Instant) {
        self.phase = LinkPhase::Connecting { since: now };
        self.orders.push_back(Order::Connect);
    }

    fn send(&mut self, packet: Packet<'_>) {
        packet.encode(self.options.version, &mut self.output.unsent);
    }

    fn stop(&mut self) {
        (self.phase, self.is_closing) = (LinkPhase::Stopped, true);
        self.session.outbox.stop();
    }
}
