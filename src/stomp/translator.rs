//! One connection's state, and the order in which its frames and packets are acted on.

mod frames;
mod packets;

use super::fault::Fault;
use super::frame::Version;
use super::heart_beats::HeartBeats;
use super::input::Input;
use super::output::Output;
use super::requests::Requests;
use super::subscriptions::Subscriptions;
use super::transactions::Transactions;
use crate::broker::{Prefetch, Settings};
use crate::codec::{self, Packet, Property, PropertyList, Verdict};
use crate::time::Time;

/// The most bytes of messages that the broker is given before it has answered any of them.
const MAX_UNANSWERED: usize = 1 << 20;

/// A STOMP server to its client, and an MQTT 5 client to the broker.
///
/// Give it the client's bytes by [`receive`](Self::receive) while it
/// [wants them](Self::wants_input), and the broker's by [`send`](Self::send). Give it a
/// [`turn`](Self::turn) after the first, and at its [`deadline`](Self::deadline). After any of
/// these, [take its output](Self::take_output) for as long as the client's link has room. Call
/// [`close`](Self::close) when the broker closes the link.
pub struct Translator {
    phase: Phase,
    version: Version,
    /// The time of the last turn.
    now: Time,
    max_connect_size: usize,
    max_packet_size: usize,
    /// The id that the client has named. Its session is then persistent.
    client_id: Option<String>,
    /// Whether the broker answers a publish.
    acknowledges: bool,
    input: Input,
    output: Output,
    /// The start of a packet from the broker.
    unfinished: Vec<u8>,
    /// The packets for the broker.
    packets: Vec<u8>,
    heart_beats: HeartBeats,
    requests: Requests,
    subscriptions: Subscriptions,
    transactions: Transactions,
}

#[derive(Debug, PartialEq, Eq)]
enum Phase {
    AwaitingConnect,
    /// The CONNECT is still the first frame of the input.
    AwaitingConnAck,
    /// The CONNECTED has been written, and the next turn starts the timers.
    Connected,
    Open,
    /// A request has failed, and its ERROR follows the answers to those before it.
    Failing,
    /// A DISCONNECT with this receipt waits for the requests before it.
    Disconnecting(Option<String>),
    /// The receipt is sent when the broker closes the link, and so has acted on all.
    Disconnected(Option<String>),
    /// An ERROR has been written, for this cause if the broker has yet to hear of it.
    Failed(Option<&'static str>),
}

/// What a turn has for the broker, which must be given the parts in this order.
#[must_use]
pub struct Turn {
    /// For [`Broker::set_prefetch`](crate::broker::Broker::set_prefetch).
    pub prefetch: Option<Prefetch>,
    /// For [`Broker::receive`](crate::broker::Broker::receive).
    pub packets: Vec<u8>,
    /// For [`Broker::fail`](crate::broker::Broker::fail).
    pub failure: Option<&'static str>,
}

impl Translator {
    /// A translator for a new connection. `nonce` is random, and keeps its message ids unique.
    pub fn new(settings: &Settings, nonce: u64) -> Self {
        Self {
            phase: Phase::AwaitingConnect,
            version: Version::default(),
            now: Time::ZERO,
            max_connect_size: settings.max_connect_size,
            max_packet_size: settings.max_packet_size,
            client_id: None,
            acknowledges: true,
            input: Input::default(),
            output: Output::default(),
            unfinished: Vec::new(),
            packets: Vec::new(),
            heart_beats: HeartBeats::NONE,
            // A publisher that is held must wait, and not run into the limit on what is held.
            requests: Requests::new(MAX_UNANSWERED.min(settings.max_parked_bytes / 4)),
            subscriptions: Subscriptions::new(nonce),
            transactions: Transactions::new(settings.max_packet_size),
        }
    }

    /// Whether all that the client has sent has been acted on. Until then it must not be read, and
    /// that is what slows it down.
    pub fn wants_input(&self) -> bool {
        matches!(self.phase, Phase::AwaitingConnect | Phase::Open) && !self.has_work()
    }

    /// Takes the client's next bytes.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.push(bytes);
    }

    /// Acts on the client's frames as far as the broker has room, and does what is due by `now`.
    /// `is_unread` says that the client has sent bytes which have not been received.
    pub fn turn(&mut self, now: Time, is_unread: bool) -> Turn {
        self.now = now;
        if self.phase == Phase::Connected {
            self.phase = Phase::Open;
            self.heart_beats.start(now);
        }
        self.keep_alive(is_unread);
        self.subscriptions.retry(now);
        self.read_frames();
        self.write();
        self.subscriptions.encode_acks(&mut self.packets);
        if let Phase::Disconnecting(receipt) = &mut self.phase
            && self.requests.is_empty()
        {
            self.phase = Phase::Disconnected(receipt.take());
            self.disconnect();
        }
        Turn {
            prefetch: self.has_session().then(|| self.subscriptions.take_prefetch()).flatten(),
            packets: std::mem::take(&mut self.packets),
            failure: if let Phase::Failed(cause) = &mut self.phase { cause.take() } else { None },
        }
    }

    /// When the next turn is due. That may be in the past.
    pub fn deadline(&self) -> Time {
        match self.phase {
            Phase::Connected | Phase::Failed(Some(_)) => Time::ZERO,
            Phase::Open if self.has_work() && self.requests.has_room() => Time::ZERO,
            Phase::Disconnecting(_) if self.requests.is_empty() => Time::ZERO,
            _ if self.has_session() => {
                self.heart_beats.deadline().min(self.subscriptions.deadline())
            }
            _ => Time::NEVER,
        }
    }

    /// Takes the frames that wait for the client, which makes room for more.
    pub fn take_output(&mut self) -> Option<Output> {
        self.write();
        (!self.output.is_empty()).then(|| {
            self.heart_beats.note_sent();
            std::mem::take(&mut self.output)
        })
    }

    /// Whether [`send`](Self::send) would take anything. On its way out, a connection leaves the
    /// broker's messages unacknowledged, in order to get at the answers behind them.
    pub fn has_room(&self) -> bool {
        self.output.has_room() || self.is_ending()
    }

    /// Whether the client gets no more messages, and none of its further frames is read.
    pub fn is_ending(&self) -> bool {
        use Phase::*;
        matches!(self.phase, Failing | Disconnecting(_) | Disconnected(_) | Failed(_))
    }

    /// Notes that nothing can reach the client any more. Its remaining frames are still acted on.
    pub fn lose_output(&mut self) {
        self.subscriptions.stop();
    }

    /// Notes that the broker has closed the link. The last frames can then be taken.
    pub fn close(&mut self) {
        if let Phase::Disconnected(Some(receipt)) = &self.phase {
            self.output.receipt(receipt, self.version);
        }
        self.phase = Phase::Failed(None);
    }

    /// Whether the client has sent further frames without waiting for its CONNECTED.
    pub fn has_pipelined(&self) -> bool {
        self.input.has_more_than_one_frame()
    }

    /// All that a client has sent whose CONNECT has not been answered.
    pub fn unread(&self) -> &[u8] {
        self.input.unread()
    }

    /// The memory for input, transactions, subscriptions and unacknowledged messages.
    pub fn held(&self) -> usize {
        self.input.memory() + self.transactions.memory() + self.subscriptions.memory()
    }

    /// The memory for what is on its way to the client.
    pub fn unsent(&self) -> usize {
        self.output.memory() + self.unfinished.capacity()
    }

    fn has_work(&self) -> bool {
        self.input.may_have_frame() || self.transactions.is_committing()
    }

    fn has_session(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Failing | Phase::Disconnecting(_))
    }

    /// A client that is not being read cannot be heard, but one that reads nothing itself has no
    /// such excuse.
    fn keep_alive(&mut self, is_unread: bool) {
        if !self.has_session() {
            return;
        }
        let is_kept_waiting = (is_unread || self.has_work()) && self.output.has_room();
        if self.input.take_arrival() || is_kept_waiting || self.is_ending() {
            self.heart_beats.note_heard(self.now);
        }
        if self.heart_beats.is_silent(self.now) {
            self.fail(&Fault::new("the client has missed two heart-beats"), None);
        } else if self.heart_beats.take_due(self.now) && self.output.is_empty() {
            self.output.heart_beat();
        }
    }

    /// Answers the requests that the broker has answered, and writes the messages that may go.
    fn write(&mut self) {
        while !matches!(self.phase, Phase::Failed(_))
            && self.has_room()
            && let Some(request) = self.requests.pop_answered()
        {
            if let Some(fault) = &request.fault {
                return self.fail(fault, request.receipt.as_deref());
            }
            for acknowledgement in request.acknowledgements {
                self.subscriptions.acknowledge(acknowledgement, self.now);
            }
            request.receipt.iter().for_each(|id| self.output.receipt(id, self.version));
        }
        if !self.is_ending() {
            self.subscriptions.write(self.version, &mut self.output);
        }
    }

    fn fail(&mut self, fault: &Fault, receipt: Option<&str>) {
        self.output.fault(fault, receipt, self.version);
        self.phase = Phase::Failed(Some(fault.summary()));
    }

    /// A session with no durable subscription ends with its connection.
    fn disconnect(&mut self) {
        let ends = (!self.subscriptions.has_durables()).then_some(Property::SessionExpiry(0));
        let properties = PropertyList::from_iter(ends);
        let verdict = Verdict { properties: properties.as_properties(), ..Verdict::SUCCESS };
        Packet::Disconnect(verdict).encode(codec::Version::V5, &mut self.packets);
    }
}
