//! One running bridge: passing messages between its two ends, and deciding when to be connected.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::{info, warn};
use mio::{Registry, Token, Waker};

use super::local::{Home, LocalLink, Pipes};
use super::routes::Renamer;
use super::{Bridge, Direction, Report, StartType};
use crate::broker::{Broker, Settings};
use crate::client::link::{Dial, Line, Space};
use crate::client::machine::{Claim, Machine, News, Relaying, Request};
use crate::client::{Error, Message, Outcome, ReasonCode, Status, Unsent};
use crate::codec::{QoS, Version};
use crate::topic::TopicName;

/// With this much on its way to one side, no more is taken from the other.
const BACKLOG: usize = 4 * 1024 * 1024;
/// Outgoing messages go on being taken while acknowledgements of incoming ones are behind them in
/// the pipe, or each direction could wait for the other. So past this much, QoS 0 is dropped.
const MAX_BACKLOG: usize = 32 * 1024 * 1024;
/// How often a lazy bridge looks at its queue, and how often the first address is tried.
const LOOK: Duration = Duration::from_secs(1);
const PROBE: Duration = Duration::from_secs(5);
/// How long the local end stays for the answers to incoming messages, which it would have to repeat.
const LINGER: Duration = Duration::from_secs(2);
/// The least time between two warnings of dropped messages.
const QUIET: Duration = Duration::from_secs(60);

/// Each end's token is the other end's claim on the same message.
type End = Machine<Option<Claim>>;

pub(super) struct Relay {
    pub(super) settings: Bridge,
    /// The settings that take over when the connection ends.
    successor: Option<Bridge>,
    pub(super) token: Token,
    waker: Arc<Waker>,
    local: End,
    local_link: Option<LocalLink>,
    remote: End,
    line: Line,
    outward: Renamer,
    inward: Renamer,
    /// What has come in while the local end is connecting. No more is read meanwhile.
    early: VecDeque<(Message, Option<Claim>)>,
    /// When the local end goes offline at the latest, once the remote one has.
    leave_by: Option<Instant>,
    address: usize,
    /// An attempt on the first address, while another is in use.
    probe: Option<Dial>,
    next_look: Option<Instant>,
    last_message: Instant,
    quiet_until: Instant,
    /// Why the remote end is down, until it is up again.
    failure: Option<String>,
    is_ready: bool,
    is_winding_down: bool,
}

impl Relay {
    pub(super) fn start(
        settings: Bridge,
        token: Token,
        waker: Arc<Waker>,
        home: &mut Home<'_>,
        now: Instant,
    ) -> Self {
        settings.prepare(home);
        let end = |options, relaying| {
            let seed = RandomState::new().hash_one(token);
            Machine::new(options, seed, now)
                .expect("the settings have been checked")
                .relaying(relaying)
        };
        let mut local = end(settings.local_options(), Relaying::default());
        let relaying = Relaying {
            is_private: settings.try_private && !settings.protocol_version.is_v5(),
            stable_after: settings.restart_timeout.stable_after,
            max_packet_size: settings.max_packet_size,
        };
        let mut remote = end(settings.remote_options(0), relaying);
        let is_lazy = settings.start_type == StartType::Lazy;
        local.pause(now);
        if is_lazy {
            remote.pause(now);
        }
        Self {
            successor: None,
            token,
            local,
            local_link: None,
            remote,
            line: Line::new(token, Arc::clone(&waker)),
            waker,
            outward: Renamer::new(&settings.routes, Direction::Out),
            inward: Renamer::new(&settings.routes, Direction::In),
            early: VecDeque::new(),
            leave_by: None,
            address: 0,
            probe: None,
            next_look: is_lazy.then_some(now),
            last_message: now,
            quiet_until: now,
            failure: None,
            is_ready: true,
            is_winding_down: false,
            settings,
        }
    }

    pub(super) fn succeed(&mut self, settings: Bridge) {
        self.successor = Some(settings).filter(|new| *new != self.settings);
    }

    pub(super) fn take_successor(&mut self) -> Option<Bridge> {
        let is_down = !self.remote.is_connected() && self.leave_by.is_none();
        self.successor.take_if(|new| new.reload_immediately || is_down)
    }

    pub(super) fn report(&self, broker: &Broker) -> Report {
        Report {
            name: self.settings.name.clone(),
            address: self.remote.options().endpoint.to_string(),
            connected: self.remote.is_connected(),
            error: self.failure.clone(),
            client: self.settings.local_clientid.clone(),
            queued: broker.queued_for(&self.settings.local_clientid),
        }
    }

    pub(super) fn mark_ready(&mut self) {
        self.is_ready = true;
        self.line.mark_ready();
    }

    pub(super) fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    pub(super) fn is_settled(&self) -> bool {
        match self.remote.is_connected() {
            true => self.remote.is_settled() && self.local.is_settled(),
            false => self.leave_by.is_none(),
        }
    }

    /// The session keeps what has not been acknowledged, unless it is to `end`.
    pub(super) fn stop(&mut self, home: &mut Home<'_>, end: bool) {
        self.local_link.take().into_iter().for_each(|link| link.close(home));
        if end {
            self.settings.end_session(home);
        }
    }

    pub(super) fn deadline(&self, pipes: &Pipes, now: Instant) -> Option<Instant> {
        if self.is_ready || self.local_link.as_ref().is_some_and(|link| link.has_work(pipes)) {
            return Some(now);
        }
        let own = [self.next_look, self.leave_by];
        [self.local.deadline(), self.remote.deadline()].into_iter().chain(own).flatten().min()
    }

    pub(super) fn turn(
        &mut self,
        home: &mut Home<'_>,
        registry: &Registry,
        space: &mut Space,
        now: Instant,
    ) {
        LocalLink::pull(&mut self.local_link, &mut self.local, home, now);
        let has_room = self.early.is_empty() && self.local.queued_bytes() < BACKLOG;
        self.line.pull(&mut self.remote, has_room, registry, space, now);
        self.look(home, now);
        self.hear_remote(home, now);
        self.hear_local(home, now);
        self.settle(now);
        if self.leave_by.is_some_and(|at| at <= now || self.local.queued_bytes() == 0) {
            self.leave_home(home, now);
        }
        LocalLink::push(&mut self.local_link, &mut self.local, home, now);
        self.is_ready = self.line.push(&mut self.remote, space, now);
        self.is_ready |= self.settle(now) || self.remote.has_news();
        self.is_ready |= !has_room && self.early.is_empty() && self.local.queued_bytes() < BACKLOG;
        let awaits_answer = !self.local.is_connected() || self.local.queued_bytes() > 0;
        let is_open = awaits_answer || self.remote.queued_bytes() < BACKLOG;
        self.local_link.iter_mut().for_each(|link| link.admit(is_open, home));
    }

    fn hear_remote(&mut self, home: &mut Home<'_>, now: Instant) {
        while let Some(news) = self.remote.next_news() {
            let (name, place) = (&self.settings.name, &self.remote.options().endpoint);
            match news {
                News::Message(..) if self.is_winding_down => {}
                News::Message(mut message, claim) => {
                    self.inward.rename(&mut message.topic);
                    if self.drops_deep(&message, home.broker.settings().max_topic_depth, now) {
                        claim.into_iter().for_each(|claim| self.remote.acknowledge(claim));
                        continue;
                    }
                    self.early.push_back((message, claim));
                    self.pass_inward(now);
                }
                News::Status(Status::Connected { .. }) => {
                    info!("Bridge {name} is connected to {place}.");
                    self.failure = None;
                    self.remote.open_with(self.settings.remote_opening(), now);
                    if self.leave_by.is_some() {
                        self.leave_home(home, now);
                    }
                    self.settings.prepare_again(home);
                    self.local.resume(now);
                    self.local.tick(now);
                    (self.last_message, self.next_look) = (now, Some(now + PROBE));
                }
                News::Status(Status::Disconnected { cause, retry_in }) => {
                    let wait = retry_in.unwrap_or_default().as_secs_f32();
                    warn!(
                        "Bridge {name} has no connection to {place}: {cause}. Next attempt in {wait:.0} s."
                    );
                    let linger = if self.local.is_connected() { LINGER } else { Duration::ZERO };
                    self.leave_by.get_or_insert(now + linger);
                    self.probe = None;
                    self.failure = Some(cause.to_string());
                    self.choose_again(&cause, now);
                }
                News::Status(Status::Subscribed { filter, granted: Err(reason) }) => {
                    warn!("Bridge {name} is refused its subscription to {filter}: {reason}.");
                }
                News::Status(_) => {}
            }
        }
    }

    fn hear_local(&mut self, home: &Home<'_>, now: Instant) {
        // MQTT has no way to state the other broker's limit.
        let depth = home.broker.settings().max_topic_depth.max(Settings::USUAL_TOPIC_DEPTH);
        while let Some(news) = self.local.next_news() {
            match news {
                News::Message(..) if self.is_winding_down => {}
                News::Message(message, claim) => self.pass_outward(message, claim, depth, now),
                News::Status(Status::Connected { .. }) => {
                    self.local.open_with(self.settings.local_opening(), now);
                    self.pass_inward(now);
                }
                News::Status(Status::Subscribed { filter, granted: Err(reason) }) => {
                    warn!(
                        "Bridge {} cannot subscribe to {filter} here: {reason}.",
                        self.settings.name
                    );
                }
                News::Status(_) => {}
            }
        }
    }

    fn pass_inward(&mut self, now: Instant) {
        while let Some((message, claim)) = self.early.pop_front_if(|_| self.local.is_connected()) {
            self.local.submit(Request::Publish(message), None, claim, now);
            self.last_message = now;
        }
    }

    fn pass_outward(
        &mut self,
        mut message: Message,
        claim: Option<Claim>,
        depth: usize,
        now: Instant,
    ) {
        // The session may have subscriptions from an earlier configuration.
        if !self.outward.rename(&mut message.topic) || self.drops_deep(&message, depth, now) {
            return claim.into_iter().for_each(|claim| self.local.acknowledge(claim));
        } else if message.qos == QoS::AtMostOnce && self.remote.queued_bytes() >= MAX_BACKLOG {
            return self.warn_of_drop("QoS 0 comes faster than the link takes it", now);
        }
        message.retain &= self.settings.outgoing_retain;
        self.remote.submit(Request::Publish(message), None, claim, now);
        self.last_message = now;
    }

    /// Acknowledges to each side what the other is done with. Returns whether there was any.
    fn settle(&mut self, now: Instant) -> bool {
        let (mut any, mut failure) = (false, None);
        let mut pass = |from: &mut End, to: &mut End| {
            for (claim, outcome) in from.settled() {
                any |= claim.map(|claim| to.acknowledge(claim)).is_some();
                match outcome.ok() {
                    Ok(()) | Err(Outcome::NeverSent(Unsent::Deadline | Unsent::Offline)) => {}
                    Err(outcome) => failure = Some(outcome),
                }
            }
        };
        pass(&mut self.remote, &mut self.local);
        pass(&mut self.local, &mut self.remote);
        failure.into_iter().for_each(|outcome| self.warn_of_drop(&outcome.to_string(), now));
        any
    }

    /// A broker hangs up on such a topic each time that it is offered, and nothing would pass it.
    fn drops_deep(&mut self, message: &Message, depth: usize, now: Instant) -> bool {
        let topic = TopicName::new(message.topic.as_bytes());
        let is_deep = topic.is_ok_and(|topic| topic.is_deeper_than(depth));
        if is_deep {
            self.warn_of_drop(&format!("a topic is deeper than max_topic_depth ({depth})"), now);
        }
        is_deep
    }

    fn warn_of_drop(&mut self, why: &str, now: Instant) {
        if now >= self.quiet_until {
            self.quiet_until = now + QUIET;
            warn!("Bridge {} is dropping messages: {why}.", self.settings.name);
        }
    }

    /// Takes the local session offline, where it queues. Its will says that the bridge is down.
    fn leave_home(&mut self, home: &mut Home<'_>, now: Instant) {
        LocalLink::push(&mut self.local_link, &mut self.local, home, now);
        self.local.link_down(Error::Closed, now);
        self.local.pause(now);
        LocalLink::push(&mut self.local_link, &mut self.local, home, now);
        (self.probe, self.leave_by) = (None, None);
    }

    /// After a failure: an older dialect, the next address, or nothing.
    fn choose_again(&mut self, cause: &Error, now: Instant) {
        let is_too_new = matches!(cause, Error::Refused(it) if it.code == ReasonCode::UnsupportedProtocolVersion);
        let mut options = self.remote.options().clone();
        if is_too_new && self.remote.stop_being_private() {
            self.remote.resume(now);
        } else if is_too_new && options.version.is_v5() {
            options.version = Version::V311;
            self.remote.redirect(options);
            self.remote.resume(now);
        } else if self.settings.start_type == StartType::Once {
            self.remote.pause(now);
        } else {
            self.use_address((self.address + 1) % self.settings.addresses.len());
        }
    }

    fn use_address(&mut self, address: usize) {
        if std::mem::replace(&mut self.address, address) != address {
            self.remote.redirect(self.settings.remote_options(address));
        }
    }

    /// Wakes or rests a lazy bridge, and goes back to the first address once that answers.
    fn look(&mut self, home: &mut Home<'_>, now: Instant) {
        if self.probe.as_ref().and_then(Dial::outcome).is_some_and(|link| link.is_ok()) {
            info!("Bridge {} goes back to its first address.", self.settings.name);
            self.leave_home(home, now);
            self.remote.pause(now);
            self.remote.link_down(Error::Closed, now);
            self.use_address(0);
            self.remote.resume(now);
        }
        if self.next_look.take_if(|at| *at <= now).is_none() {
            return;
        }
        let Bridge { start_type, threshold, idle_timeout, round_robin, .. } = self.settings;
        if self.remote.is_connected() && self.address != 0 && !round_robin {
            let waker = Arc::clone(&self.waker);
            self.probe =
                Dial::start(&self.settings.remote_options(0), move || _ = waker.wake()).ok();
            self.next_look = Some(now + PROBE);
        }
        if start_type == StartType::Lazy {
            self.next_look.get_or_insert(now + LOOK);
            let is_idle = self.is_settled() && now - self.last_message >= idle_timeout;
            if self.remote.is_paused()
                && home.broker.queued_for(&self.settings.local_clientid) >= threshold.max(1)
            {
                self.remote.resume(now);
            } else if self.remote.is_connected() && is_idle {
                info!("Bridge {} is idle, and disconnects.", self.settings.name);
                self.leave_home(home, now);
                self.remote.pause(now);
            }
        }
    }
}
