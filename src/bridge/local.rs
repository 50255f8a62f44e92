//! A bridge's connections to its own broker.

use std::time::{Duration, Instant};

use super::Bridge;
use crate::broker::Part;
use crate::client::machine::{Machine, Relaying};
use crate::client::{Error, Message, Options, RetainHandling};
use crate::codec::{
    Connect, Delivery, FilterList, Packet, PacketId, Properties, Property, PropertyList, Publish,
    SubscriptionOptions, Verdict, Version,
};
use crate::pipe::{LocalLink, LocalSide, Pipes};

/// How many of one session's messages a bridge has copies of at once.
pub(super) const WINDOW: u16 = 256;

/// A connection to one of a bridge's sessions in this broker. It does not reconnect.
pub(super) struct LocalClient {
    machine: Machine<()>,
    link: LocalLink,
}

impl LocalClient {
    /// Connects through a new pipe. The options must have passed [`check`](super::check).
    pub(super) fn connect(options: Options, local_side: &mut LocalSide<'_>, now: Instant) -> Self {
        let machine = Machine::new(options, 0, now).expect("the settings have been checked");
        let mut machine = machine.relaying(Relaying::default());
        machine.tick(now);
        machine.link_up(now);
        let mut client = Self { machine, link: LocalLink::open(local_side) };
        client.push(local_side, now);
        client
    }

    pub(super) fn machine(&mut self) -> &mut Machine<()> {
        &mut self.machine
    }

    pub(super) fn has_work(&self, pipes: &Pipes) -> bool {
        self.link.has_work(pipes)
    }

    /// Gives the broker the last answers, so that it need not repeat those messages, and hangs up.
    pub(super) fn close(mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        self.push(local_side, now);
        self.link.close(local_side);
    }

    /// Sets whether the broker may write to the pipe until the next pull.
    pub(super) fn admit(&mut self, is_open: bool, local_side: &mut LocalSide<'_>) {
        self.link.admit(is_open, local_side);
    }

    /// Gives the machine what the broker has written.
    pub(super) fn pull(&mut self, local_side: &mut LocalSide<'_>, now: Instant) {
        match self.link.read(local_side) {
            None => self.machine.link_down(Error::Closed, now),
            Some(bytes) => self.machine.receive(&bytes, now),
        }
    }

    /// Gives the broker one turn's worth of the machine's output. Returns whether there was any.
    pub(super) fn push(&mut self, local_side: &mut LocalSide<'_>, now: Instant) -> bool {
        if !self.link.is_open(local_side) {
            return false;
        }
        let mut has_read = self.link.resume(local_side);
        self.machine.transmit(now, |bytes| {
            let is_taken = self.link.write(bytes, local_side);
            has_read |= is_taken;
            if is_taken { bytes.len() } else { 0 }
        });
        has_read
    }
}

impl Bridge {
    pub(super) fn local_options(&self, part: Part, username: Option<String>) -> Options {
        let mut options = self.base_options(part.id(&self.name));
        let is_clean = self.local_cleansession && part == Part::Queue;
        // A clean session ends with each connection. The first connection resumes the session that
        // `prepare` has made.
        options.session_expiry = if is_clean { Duration::ZERO } else { Duration::MAX };
        options.will = self.notice(false).filter(|_| part == Part::Queue);
        (options.username, options.receive_maximum, options.reconnect) = (username, WINDOW, None);
        // Turn the timeouts off: the pipe cannot fail silently, and the disk may be slow.
        (options.keep_alive, options.patience) =
            (Duration::ZERO, Duration::from_secs(u32::MAX.into()));
        options.connect_timeout = Duration::MAX;
        options
    }

    /// Makes the local session before any client can publish, so that it queues from the start.
    pub(super) fn prepare(&self, local_side: &mut LocalSide<'_>) {
        self.make_session(local_side, self.local_cleansession, self.notice(false));
    }

    /// Makes a clean session anew, before the other broker can tell anyone that the bridge is up.
    pub(super) fn prepare_again(&self, local_side: &mut LocalSide<'_>) {
        if self.local_cleansession {
            self.make_session(local_side, false, None);
        }
    }

    fn make_session(
        &self,
        local_side: &mut LocalSide<'_>,
        clean_start: bool,
        notice: Option<Message>,
    ) {
        let (mut filters, mut any) = (FilterList::default(), false);
        for mut subscription in self.local_subscriptions() {
            subscription.retain_handling = RetainHandling::Never;
            filters.push(&subscription.filter, subscription.options());
            any = true;
        }
        let subscribe = Packet::Subscribe(filters.subscribe(PacketId::FIRST, Properties::NONE));

        // Unsubscribe from what an earlier configuration had. The messages that those filters
        // queued stay.
        let mut old = local_side.broker.inspect().filters_of(&Part::Queue.id(&self.name));
        old.retain(|filter| !self.local_subscriptions().any(|it| it.filter == *filter));
        let mut unwanted = FilterList::default();
        old.iter().for_each(|filter| unwanted.push(filter, SubscriptionOptions::default()));
        let unsubscribe = unwanted.unsubscribe(PacketId::FIRST, Properties::NONE);
        let unsubscribe = (!old.is_empty()).then_some(Packet::Unsubscribe(unsubscribe));

        let notice = notice.as_ref().map(|Message { topic, payload, .. }| {
            let (delivery, properties) = (Delivery::AT_MOST_ONCE, Properties::NONE);
            Packet::Publish(Publish {
                delivery,
                retain: true,
                topic: topic.as_bytes(),
                properties,
                payload,
            })
        });
        // A clean session waits only for as long as the first attempt may take.
        let expiry = if self.local_cleansession { 10 } else { u32::MAX };
        let packets = [any.then_some(subscribe), unsubscribe, notice];
        self.visit(local_side, clean_start, expiry, packets.into_iter().flatten());
    }

    /// Connects, sends these packets and disconnects, without waiting for the answers.
    fn visit<'a>(
        &self,
        local_side: &mut LocalSide<'_>,
        clean_start: bool,
        expiry: u32,
        packets: impl Iterator<Item = Packet<'a>>,
    ) {
        let properties: PropertyList =
            [Property::SessionExpiry(expiry), Property::ReceiveMaximum(1)].into_iter().collect();
        let client_id = Part::Queue.id(&self.name);
        let username = local_side
            .broker
            .inspect()
            .user_of(&client_id)
            .filter(|_| !clean_start)
            .map(String::from);
        let connect = Connect {
            version: Version::V5,
            bridge: false,
            clean_start,
            keep_alive: 0,
            properties: properties.as_properties(),
            client_id: &client_id,
            will: None,
            username: username.as_deref(),
            password: None,
        };
        let mut bytes = Vec::new();
        connect.encode(&mut bytes);
        for packet in packets.chain([Packet::Disconnect(Verdict::SUCCESS)]) {
            packet.encode(Version::V5, &mut bytes);
        }
        let mut link = LocalLink::open(local_side);
        link.write(&bytes, local_side);
        // The configuration bounds the packets, but only a flush ends a yield for unsent output.
        for _ in 0..self.routes.len() + 3 {
            link.resume(local_side);
        }
        link.close(local_side);
    }
}
