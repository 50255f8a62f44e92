//! One running bridge: its connections, and deciding when to have them.

use std::time::{Duration, Instant};

use log::{info, warn};

use super::ack_timer::OVERDUE;
use super::capabilities::{Capabilities, NEXT_ATTEMPT, Negotiation};
use super::inbound::InboundRelay;
use super::local::LocalClient;
use super::opening::Opening;
use super::outbound::{LinkEnd, OutboundRelay, RemoteSession, SOURCES, take_ids};
use super::report::DropCounter;
use super::turn::RelayTurn;
use super::{Bridge, RemoteLink, Report, StartType};
use crate::broker::ops::EventKind;
use crate::broker::{Broker, Part};
use crate::client::machine::{Machine, News, RelayedPacket};
use crate::client::{Error, Status};
use crate::codec::{AckKind, PacketId, Version};
use crate::pipe::{LocalSide, Pipes};

/// How often a lazy bridge looks at its queue, and how often the first address is tried.
const LAZY_CHECK: Duration = Duration::from_secs(1);
const PROBE: Duration = Duration::from_secs(5);
/// The most writes to the other broker in one turn. They must carry more than the pipe takes in a
/// turn, or a publisher that is no faster than the link would still overflow the QoS 0 queue.
const WRITES: usize = 8;

/// One running bridge. Its local sessions are connected only while the other broker is.
pub(super) struct Relay {
    settings: Bridge,
    /// The settings that take over when the connection ends.
    successor: Option<Bridge>,
    /// The number of the remote link.
    number: usize,
    link: Box<dyn RemoteLink>,
    remote: Machine<()>,
    /// The connection of each of the [`SOURCES`].
    local_clients: [Option<LocalClient>; 3],
    outbound: OutboundRelay,
    inbound: InboundRelay,
    drops: DropCounter,
    address: usize,
    /// The search for capabilities at each address.
    negotiations: Vec<Negotiation>,
    /// When the paused remote machine makes its next attempt with other capabilities.
    resume_at: Option<Instant>,
    /// The configured features that the last connection went without.
    unsupported: Option<String>,
    /// The client id and the address of the last connection.
    peer: Option<String>,
    next_check: Option<Instant>,
    last_message: Instant,
    /// Why the remote end is down, until it is up again.
    failure: Option<String>,
    /// Whether the last connection was given up for a missing acknowledgement.
    has_stalled: bool,
    failed_handshakes: u64,
    opening: Opening,
    is_ready: bool,
    is_winding_down: bool,
}

impl Relay {
    pub(super) fn start(
        settings: Bridge,
        number: usize,
        mut link: Box<dyn RemoteLink>,
        local_side: &mut LocalSide<'_>,
        now: Instant,
    ) -> Self {
        settings.prepare(local_side);
        let capabilities = Capabilities::configured(&settings);
        let mut remote = Machine::new(settings.remote_options(0, capabilities), link.seed(), now)
            .expect("the settings have been checked")
            .relaying(settings.relaying(capabilities));
        let is_lazy = settings.start_type == StartType::Lazy;
        if is_lazy {
            remote.pause(now);
        }
        Self {
            successor: None,
            number,
            remote,
            local_clients: Default::default(),
            outbound: OutboundRelay::new(&settings, link.seed(), local_side.broker, now),
            inbound: InboundRelay::new(&settings),
            drops: DropCounter::new(&settings.name),
            link,
            address: 0,
            negotiations: settings.addresses.iter().map(|_| Negotiation::new(&settings)).collect(),
            resume_at: None,
            unsupported: None,
            peer: None,
            next_check: is_lazy.then_some(now),
            last_message: now,
            failure: None,
            has_stalled: false,
            failed_handshakes: 0,
            opening: Opening::default(),
            is_ready: true,
            is_winding_down: false,
            settings,
        }
    }

    /// Takes over the state of a stopped relay of the same bridge.
    pub(super) fn inherit(&mut self, old: Self) {
        self.outbound.inherit(old.outbound);
        (self.drops, self.is_winding_down) = (old.drops, old.is_winding_down);
    }

    pub(super) fn settings(&self) -> &Bridge {
        &self.settings
    }

    pub(super) fn number(&self) -> usize {
        self.number
    }

    pub(super) fn succeed(&mut self, settings: Bridge) {
        self.successor = Some(settings).filter(|new| *new != self.settings);
    }

    pub(super) fn take_successor(&mut self) -> Option<Bridge> {
        let is_down = self.local_clients[Part::Queue as usize].is_none();
        self.successor.take_if(|new| new.reload_immediately || is_down)
    }

    pub(super) fn report(&self, broker: &Broker) -> Report {
        let connected = self.remote.is_connected();
        let mut report = Report {
            configured: true,
            address: self.remote.options().endpoint.to_string(),
            connected,
            unsupported: self.unsupported.clone().filter(|_| connected),
            refused_subscription: self.opening.refusal().filter(|_| connected),
            error: self.failure.clone(),
            ..Report::new(self.settings.name.clone(), broker)
        };
        self.outbound.fill(&mut report);
        self.drops.fill(&mut report);
        report.refusal = report.refusal.or_else(|| self.inbound.refusal());
        report
    }

    /// How many TLS handshakes have failed since the last call.
    pub(super) fn take_failed_handshakes(&mut self) -> u64 {
        std::mem::take(&mut self.failed_handshakes)
    }

    pub(super) fn mark_ready(&mut self) {
        self.is_ready = true;
        self.link.mark_ready();
    }

    pub(super) fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.remote.is_connected() || self.outbound.is_settled() && self.inbound.is_settled()
    }

    /// Disconnects the local sessions, which keep what has not been acknowledged.
    pub(super) fn stop(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        self.disconnect_local(None, local_side, now);
    }

    pub(super) fn deadline(&self, pipes: &Pipes, now: Instant) -> Option<Instant> {
        if self.is_ready || self.local_clients.iter().flatten().any(|client| client.has_work(pipes))
        {
            return Some(now);
        }
        let all = [
            self.next_check,
            self.resume_at,
            self.recheck_at(),
            self.opening.deadline(),
            self.remote.deadline(),
            self.outbound.deadline(),
            self.inbound.deadline(),
        ];
        all.into_iter().flatten().min()
    }

    pub(super) fn turn(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        // The local sessions come first, so that their last answers count if the link has ended.
        self.poll_local(local_side, now);
        let has_room = self.inbound.has_room();
        self.link.pull(&mut self.remote, has_room, now);
        self.poll_remote(local_side, now);
        let capabilities = self.capabilities();
        self.opening.tick(&self.settings, capabilities, &mut self.remote, has_room, now);
        self.check_timers(local_side, now);

        let (outbound, inbound, mut turn) = self.split(local_side, now);
        inbound.advance(&mut turn);
        let is_overdue = outbound.advance(&mut turn, has_room);
        let RelayTurn { has_forwarded, is_blocked_local, mut is_blocked_remote, .. } = turn;
        let mut is_ready = false;
        for _ in 1..WRITES {
            if !is_blocked_remote || is_overdue {
                break;
            }
            is_ready |= self.link.push(&mut self.remote, now);
            if !self.remote.may_forward(now) {
                break;
            }
            let (outbound, _, mut turn) = self.split(local_side, now);
            outbound.advance(&mut turn, has_room);
            is_blocked_remote = turn.is_blocked_remote;
        }
        if has_forwarded {
            self.last_message = now;
        }
        if is_overdue {
            self.stall(local_side, now);
        }

        for (source, client) in SOURCES.into_iter().zip(&mut self.local_clients) {
            let Some(client) = client else { continue };
            // An answer can empty a session and so end a round, and no packet says so. Take another
            // turn.
            is_ready |= client.push(local_side, now) && source != Part::Queue;
            let awaits_answer = source == Part::Queue && self.inbound.awaits_answer();
            let is_open =
                !client.machine().has_opened() || awaits_answer || self.outbound.wants_more(source);
            client.admit(is_open, local_side);
            is_ready |=
                source == Part::Queue && is_blocked_local && client.machine().may_forward(now);
        }
        is_ready |= self.link.push(&mut self.remote, now);
        self.is_ready = is_ready
            || self.remote.has_news()
            || is_blocked_remote && self.remote.may_forward(now)
            || !has_room && self.inbound.has_room();
    }

    fn split<'a, 'h>(
        &'a mut self,
        local_side: &'a mut LocalSide<'h>,
        now: Instant,
    ) -> (&'a mut OutboundRelay, &'a mut InboundRelay, RelayTurn<'a, 'h>) {
        let Self {
            settings, remote, local_clients, outbound, inbound, drops, is_winding_down, ..
        } = self;
        (
            outbound,
            inbound,
            RelayTurn::new(
                settings,
                local_side,
                (remote, local_clients),
                drops,
                *is_winding_down,
                now,
            ),
        )
    }

    fn poll_remote(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        while let Some(news) = self.remote.next_news() {
            let (name, endpoint) = (&self.settings.name, &self.remote.options().endpoint);
            match news {
                News::Status(Status::Connected { resumed }) => {
                    if let Some(resumed) = self.negotiations[self.address].connected(resumed, now) {
                        info!("Bridge {name} is connected to {endpoint}.");
                        self.note_unsupported();
                        self.connect_local(resumed, local_side, now);
                    } else {
                        info!(
                            "Bridge {name} finds {endpoint} up, and tries with its full settings."
                        );
                        self.try_again_soon(now);
                    }
                }
                News::Status(Status::Disconnected { cause, retry_in }) => {
                    self.disconnected(&cause, retry_in.unwrap_or_default(), local_side, now);
                }
                News::Status(Status::Subscribed { filter, granted }) => {
                    self.opening.answered(name, &filter, granted.err());
                }
                News::Status(Status::Renewed | Status::NotRenewed { .. }) | News::Message(..) => {}
            }
        }
        self.take_relayed(local_side, now);
    }

    fn disconnected(
        &mut self,
        cause: &Error,
        wait: Duration,
        local_side: &mut LocalSide<'_>,
        now: Instant,
    ) {
        // TLS 1.3 refuses a client's certificate only after that client has sent its CONNECT.
        let was_up = self.local_clients[Part::Queue as usize].is_some();
        let failure = match self.opening.unanswered() {
            Some(filter) => format!("{cause}, before it answered the subscription to {filter}"),
            None => cause.to_string(),
        };
        self.failed_handshakes += u64::from(!was_up && matches!(cause, Error::Tls(_)));
        self.take_relayed(local_side, now);
        let link_end = self.disconnect_local(Some(cause), local_side, now);
        let (name, endpoint) = (&self.settings.name, &self.remote.options().endpoint);
        let has_stalled = std::mem::take(&mut self.has_stalled);
        let is_refusal = matches!(link_end, LinkEnd::Refusal | LinkEnd::RefusalDealtWith);
        if self.opening.link_lost(has_stalled || is_refusal, now) {
            warn!(
                "Bridge {name} no longer sends its state to {endpoint}, which hangs up on that topic."
            );
        }
        if link_end == LinkEnd::RefusalDealtWith {
            info!("Bridge {name} reconnects to {endpoint}, which hangs up after a refusal.");
        } else if link_end == LinkEnd::Trial {
            warn!("Bridge {name} reconnects to {endpoint}, which seems to hang up on one message.");
        }
        if has_stalled || matches!(link_end, LinkEnd::RefusalDealtWith | LinkEnd::Trial) {
            return self.remote.resume(now);
        }
        let endpoint = endpoint.to_string();
        let wait = self.choose_again(cause, was_up, now).unwrap_or(wait).as_secs_f32();
        let name = &self.settings.name;
        warn!(
            "Bridge {name} has no connection to {endpoint}: {failure}. Next attempt in {wait:.0} s."
        );
        if self.failure.is_none() {
            let text = format!("Bridge {name} has no connection to {endpoint}: {failure}.");
            local_side.broker.operate().note_event(EventKind::Bridge, text);
        }
        self.failure = Some(failure);
    }

    fn take_relayed(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        let (outbound, inbound, mut turn) = self.split(local_side, now);
        let mut has_ack = false;
        while let Some(packet) = turn.remote.next_relayed() {
            has_ack |= matches!(packet, RelayedPacket::Ack(AckKind::PubAck | AckKind::PubRec, ..));
            match packet {
                _ if turn.local(Part::Queue).is_none() => {}
                RelayedPacket::Publish(message) => inbound.arrived(message),
                RelayedPacket::Ack(AckKind::PubRel, id, _) => inbound.released(id),
                RelayedPacket::Ack(kind, id, failure) => {
                    outbound.answered(&mut turn, kind, id, failure)
                }
            }
        }
        if has_ack {
            self.opening.passed();
        }
    }

    fn poll_local(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        let capabilities = self.capabilities();
        for source in SOURCES {
            let Some(client) = &mut self.local_clients[source as usize] else { continue };
            client.pull(local_side, now);
            while let Some(news) = client.machine().next_news() {
                match news {
                    // The store now has all that was changed for this link, so the other broker
                    // may begin to send.
                    News::Status(Status::Connected { .. }) if source == Part::Queue => {
                        let Self { opening, settings, remote, .. } = self;
                        opening.send(settings, capabilities, client.machine(), remote, now);
                    }
                    News::Status(Status::Subscribed { filter, granted: Err(reason) }) => {
                        let name = &self.settings.name;
                        warn!("Bridge {name} cannot subscribe to {filter} here: {reason}.");
                    }
                    News::Status(Status::Disconnected { .. }) => {
                        self.disconnect_local(None, local_side, now);
                        let cause = "this broker has closed the bridge's local connection";
                        return self.remote.link_down(std::io::Error::other(cause).into(), now);
                    }
                    News::Status(_) | News::Message(..) => {}
                }
            }
            let (outbound, inbound, mut turn) = self.split(local_side, now);
            while let Some(packet) = turn.local(source).and_then(Machine::next_relayed) {
                match packet {
                    RelayedPacket::Publish(message) => outbound.arrived(&mut turn, source, message),
                    RelayedPacket::Ack(AckKind::PubRel, id, _) => {
                        outbound.released(&mut turn, source, id)
                    }
                    RelayedPacket::Ack(kind, id, failure) => {
                        inbound.answered(&mut turn, kind, id, failure)
                    }
                }
            }
        }
    }

    /// Connects the queue's session, now that the other broker has accepted the link.
    ///
    /// The session's user name records which session at which broker its QoS 2 exchanges are with.
    fn connect_local(&mut self, resumed: bool, local_side: &mut LocalSide<'_>, now: Instant) {
        let (options, session) = (self.remote.options(), Part::Queue.id(&self.settings.name));
        let peer = format!("{:.1024}@{}", options.client_id, options.endpoint);
        self.settings.prepare_again(local_side);
        let remote_session = RemoteSession {
            is_other_broker: local_side.broker.inspect().user_of(&session) != Some(&peer),
            // MQTT 3.1 does not say whether it has kept the session.
            is_new: !resumed && (options.version != Version::V31 || options.clean_start),
        };
        if remote_session.is_new || remote_session.is_other_broker {
            self.opening.begin_afresh();
            local_side
                .broker
                .operate()
                .forget_received(&session, (1..=u16::MAX).filter_map(PacketId::new));
        }
        if remote_session.is_other_broker {
            local_side.broker.operate().set_user_of(&session, &peer);
        }
        if remote_session.is_new || self.peer.as_ref() != Some(&peer) {
            self.inbound.forget_received();
        }
        self.outbound.link_up(remote_session, local_side.broker, now);
        // Reserve no ids in a clean session, which would begin its ids afresh.
        let keeps_ids = !self.settings.local_cleansession;
        let capabilities = self.capabilities();
        self.opening.take_ids(&self.settings, capabilities, |count| {
            keeps_ids.then(|| take_ids(local_side.broker, &session, count))?
        });
        let options = self.settings.local_options(Part::Queue, Some(peer.clone()));
        self.local_clients[Part::Queue as usize] =
            Some(LocalClient::connect(options, local_side, now));
        self.peer = Some(peer);
        if self.failure.take().is_some() {
            let (name, endpoint) = (&self.settings.name, &self.remote.options().endpoint);
            let text = format!("Bridge {name} is connected to {endpoint}.");
            local_side.broker.operate().note_event(EventKind::Bridge, text);
        }
        (self.last_message, self.next_check) = (now, Some(now + PROBE));
    }

    /// Takes the local sessions offline, where they queue. The will says that the bridge is down.
    fn disconnect_local(
        &mut self,
        cause: Option<&Error>,
        local_side: &mut LocalSide<'_>,
        now: Instant,
    ) -> LinkEnd {
        let (outbound, inbound, mut turn) = self.split(local_side, now);
        inbound.link_lost(&mut turn);
        let link_end = outbound.link_lost(&mut turn, cause);
        self.local_clients
            .iter_mut()
            .filter_map(Option::take)
            .for_each(|client| client.close(local_side, now));
        if self.settings.local_cleansession {
            self.outbound.forget_unfinished();
        } else {
            self.inbound.forget_received();
        }
        self.link.probe(None);
        link_end
    }

    /// Gives up a link on which an acknowledgement is overdue. MQTT lets a message be sent again
    /// only on a new connection.
    fn stall(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        let (name, endpoint) = (&self.settings.name, &self.remote.options().endpoint);
        let (consequence, seconds) = (self.outbound.stall(now), OVERDUE.as_secs());
        warn!(
            "Bridge {name} has had no acknowledgement from {endpoint} for {seconds} s, though pings \
             are answered. {consequence}."
        );
        self.disconnect_local(None, local_side, now);
        self.has_stalled = true;
        self.remote.link_down(Error::Silent, now);
    }

    /// Chooses the next attempt after a failure: other capabilities, the next address, or none.
    /// Returns the wait, if that is not `restart_timeout`.
    fn choose_again(&mut self, cause: &Error, was_up: bool, now: Instant) -> Option<Duration> {
        let negotiation = &mut self.negotiations[self.address];
        let is_once = self.settings.start_type == StartType::Once;
        let follows = if was_up && is_once {
            false
        } else if negotiation.drop_capability(cause) {
            true
        } else if was_up {
            negotiation.link_lost();
            false
        } else {
            negotiation.failed(cause, self.remote.has_failed_at_connect())
        };
        if follows {
            self.try_again_soon(now);
        } else if is_once {
            self.remote.pause(now);
        } else {
            self.select_address((self.address + 1) % self.settings.addresses.len());
        }
        follows.then_some(NEXT_ATTEMPT)
    }

    /// Closes any connection, and soon makes the next attempt at the same address.
    fn try_again_soon(&mut self, now: Instant) {
        self.remote.pause(now);
        self.select_address(self.address);
        self.resume_at = Some(now + NEXT_ATTEMPT);
    }

    /// Has the next attempt go to this address, with the capabilities that are due there.
    fn select_address(&mut self, address: usize) {
        self.address = address;
        let (settings, capabilities) = (&self.settings, self.capabilities());
        self.remote.redirect(
            settings.remote_options(address, capabilities),
            settings.relaying(capabilities),
        );
    }

    fn capabilities(&self) -> Capabilities {
        self.negotiations[self.address].capabilities()
    }

    fn recheck_at(&self) -> Option<Instant> {
        let may_leave = self.remote.is_connected() && !self.is_winding_down;
        self.negotiations[self.address].deadline().filter(|_| may_leave)
    }

    /// Logs what a new connection goes without, unless the last did too.
    fn note_unsupported(&mut self) {
        let mut capabilities = self.capabilities();
        capabilities.max_qos = capabilities.max_qos.min(self.remote.max_qos());
        capabilities.retain &= self.remote.may_retain();
        let before =
            std::mem::replace(&mut self.unsupported, capabilities.shortfall(&self.settings));
        let (name, endpoint) = (&self.settings.name, &self.remote.options().endpoint);
        match &self.unsupported {
            same if *same == before => {}
            Some(what) => {
                warn!("Bridge {name} goes without what {endpoint} does not take: {what}.")
            }
            None => info!("Bridge {name} has all its settings again at {endpoint}."),
        }
    }

    /// Does what is due: resumes or rechecks the connection, starts or stops a lazy bridge, and
    /// goes back to the first address once that answers.
    fn check_timers(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        if self.resume_at.take_if(|at| *at <= now).is_some() {
            self.remote.resume(now);
        }
        if self.recheck_at().is_some_and(|at| at <= now) {
            info!("Bridge {} reconnects, to try with its full settings.", self.settings.name);
            self.disconnect_local(None, local_side, now);
            self.opening.link_lost(false, now);
            self.negotiations[self.address].recheck();
            self.try_again_soon(now);
        }
        if self.link.has_reached() {
            info!("Bridge {} goes back to its first address.", self.settings.name);
            self.disconnect_local(None, local_side, now);
            self.opening.link_lost(false, now);
            self.remote.pause(now);
            self.remote.link_down(Error::Closed, now);
            self.negotiations[self.address].link_lost();
            self.select_address(0);
            self.remote.resume(now);
        }
        if self.next_check.take_if(|at| *at <= now).is_none() {
            return;
        }
        let Bridge { start_type, threshold, idle_timeout, round_robin, .. } = self.settings;
        if self.remote.is_connected() && self.address != 0 && !round_robin {
            self.link
                .probe(Some(&self.settings.remote_options(0, self.negotiations[0].capabilities())));
            self.next_check = Some(now + PROBE);
        }
        if start_type == StartType::Lazy {
            self.next_check.get_or_insert(now + LAZY_CHECK);
            let is_idle = self.outbound.is_empty()
                && self.inbound.is_settled()
                && now - self.last_message >= idle_timeout;
            let Report { queued, refused, .. } =
                Report::new(self.settings.name.clone(), local_side.broker);
            if self.remote.is_paused()
                && self.resume_at.is_none()
                && (queued >= threshold.max(1) || refused > 0)
            {
                self.remote.resume(now);
            } else if self.remote.is_connected() && is_idle {
                info!("Bridge {} is idle, and disconnects.", self.settings.name);
                self.disconnect_local(None, local_side, now);
                self.opening.link_lost(false, now);
                self.remote.pause(now);
                self.negotiations[self.address].link_lost();
                self.select_address(self.address);
            }
        }
    }
}
