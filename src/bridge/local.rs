//! A bridge's link to its own broker, which is a pair of buffers.

use std::collections::HashMap;
use std::io::IoSlice;
use std::time::{Duration, Instant};

use super::Bridge;
use crate::broker::{Broker, Connection, LinkId, Links, Peer, Reading, RealmId};
use crate::client::machine::{Machine, Order};
use crate::client::{Error, Message, Options, RetainHandling};
use crate::codec::{
    Connect, Delivery, FilterList, Packet, PacketId, Properties, Property, PropertyList, Publish,
    Verdict, Version,
};

/// How many outgoing messages a bridge has copies of at once.
const WINDOW: u16 = 256;
/// What a pipe takes in one turn, which is as much as one read of a socket brings in.
const CAPACITY: usize = 256 * 1024;

/// The broker's links, of which some are pipes.
pub(crate) trait Host: Links {
    fn pipes(&mut self) -> &mut Pipes;
}

/// What the broker has written to its bridges.
#[derive(Default)]
pub(crate) struct Pipes {
    open: HashMap<LinkId, Pipe>,
    made: usize,
}

#[derive(Default)]
struct Pipe {
    bytes: Vec<u8>,
    /// Whether it takes nothing, so that messages wait in the session as they do for a slow reader.
    is_shut: bool,
    is_resumed: bool,
}

/// The broker that a bridge belongs to.
pub(super) struct Home<'a> {
    pub(super) broker: &'a mut Broker,
    pub(super) host: &'a mut dyn Host,
    pub(super) realm: RealmId,
}

/// The bridge's end of a pipe.
pub(super) struct LocalLink {
    id: LinkId,
    connection: Connection,
    reading: Reading,
    /// Whether the pipe may have refused a write.
    is_blocked: bool,
}

impl Pipes {
    /// Takes what fits, if the link is a pipe.
    pub(crate) fn write(&mut self, link: LinkId, slices: &[IoSlice<'_>]) -> usize {
        let Some(pipe) = self.open.get_mut(&link).filter(|it| !it.is_shut) else { return 0 };
        let before = pipe.bytes.len();
        for slice in slices {
            pipe.bytes.extend_from_slice(&slice[..slice.len().min(CAPACITY - pipe.bytes.len())]);
        }
        pipe.bytes.len() - before
    }

    pub(crate) fn resume(&mut self, link: LinkId) {
        self.open.entry(link).and_modify(|pipe| pipe.is_resumed = true);
    }

    pub(crate) fn close(&mut self, link: LinkId) {
        self.open.remove(&link);
    }
}

impl LocalLink {
    fn open(home: &mut Home<'_>) -> Self {
        let pipes = home.host.pipes();
        pipes.made += 1;
        let id = LinkId(super::FIRST_TOKEN + pipes.made);
        pipes.open.insert(id, Pipe::default());
        let connection = home.broker.accept(id, Peer::Bridge, home.realm);
        Self { id, connection, reading: Reading::Continue, is_blocked: false }
    }

    pub(super) fn has_work(&self, pipes: &Pipes) -> bool {
        let has_news = |pipe: &Pipe| !pipe.bytes.is_empty() || pipe.is_resumed;
        self.reading == Reading::Yield || pipes.open.get(&self.id).is_none_or(has_news)
    }

    pub(super) fn close(self, home: &mut Home<'_>) {
        // Once the broker has closed it, the connection's id may be another's.
        if home.host.pipes().open.contains_key(&self.id) {
            home.broker.lost(self.connection);
        }
    }

    /// Says whether the broker may write until the next pull.
    pub(super) fn admit(&mut self, is_open: bool, home: &mut Home<'_>) {
        let Some(pipe) = home.host.pipes().open.get_mut(&self.id) else { return };
        pipe.is_shut = !is_open;
        if is_open && pipe.bytes.len() < CAPACITY {
            home.broker.writable(self.connection);
            if std::mem::take(&mut self.is_blocked) && self.reading == Reading::Pause {
                self.reading = Reading::Yield;
            }
        }
    }

    /// Gives the machine what the broker has written, and the time.
    pub(super) fn pull<T>(
        link: &mut Option<Self>,
        machine: &mut Machine<T>,
        home: &mut Home<'_>,
        now: Instant,
    ) {
        if let Some(link) = link {
            match home.host.pipes().open.get_mut(&link.id).map(std::mem::take) {
                None => machine.link_down(Error::Closed, now),
                Some(Pipe { bytes, is_resumed, is_shut }) => {
                    link.is_blocked |= is_shut || bytes.len() == CAPACITY;
                    if is_resumed && link.reading == Reading::Pause {
                        link.reading = Reading::Yield;
                    }
                    machine.receive(&bytes, now);
                }
            }
        }
        machine.tick(now);
    }

    /// Obeys the machine, and gives the broker one turn's worth of its output.
    pub(super) fn push<T>(
        link: &mut Option<Self>,
        machine: &mut Machine<T>,
        home: &mut Home<'_>,
        now: Instant,
    ) {
        while let Some(order) = machine.next_order() {
            link.take().into_iter().for_each(|old| old.close(home));
            if order == Order::Dial {
                *link = Some(Self::open(home));
                machine.link_up(now);
            }
        }
        let is_open = |link: &&mut Self| home.host.pipes().open.contains_key(&link.id);
        let Some(Self { connection, reading, .. }) = link.as_mut().filter(is_open) else { return };
        if *reading == Reading::Yield {
            *reading = home.broker.receive(*connection, &[], home.host);
        }
        machine.transmit(now, |bytes| match *reading {
            Reading::Continue => {
                *reading = home.broker.receive(*connection, bytes, home.host);
                bytes.len()
            }
            _ => 0,
        });
    }
}

impl Bridge {
    pub(super) fn local_options(&self) -> Options {
        let mut options = self.base_options(self.local_clientid.clone());
        // A clean session ends with each connection. The first resumes what `prepare` has made.
        options.session_expiry =
            if self.local_cleansession { Duration::ZERO } else { Duration::MAX };
        options.will = self.notice(false);
        options.receive_maximum = WINDOW;
        // The pipe cannot fail silently, and the disk may take its time.
        (options.keep_alive, options.patience) =
            (Duration::ZERO, Duration::from_secs(u32::MAX.into()));
        options.connect_timeout = Duration::MAX;
        options
    }

    /// Makes the local session before any client can publish, so that it queues from the start.
    pub(super) fn prepare(&self, home: &mut Home<'_>) {
        self.make_session(home, self.local_cleansession, self.notice(false));
    }

    /// Makes a clean session anew, before the other broker can tell anyone that the bridge is up.
    pub(super) fn prepare_again(&self, home: &mut Home<'_>) {
        if self.local_cleansession {
            self.make_session(home, false, None);
        }
    }

    fn make_session(&self, home: &mut Home<'_>, clean_start: bool, notice: Option<Message>) {
        let (mut filters, mut any) = (FilterList::default(), false);
        for mut subscription in self.local_subscriptions() {
            subscription.retain_handling = RetainHandling::Never;
            filters.push(&subscription.filter, subscription.options());
            any = true;
        }
        let subscribe = Packet::Subscribe(filters.subscribe(PacketId::FIRST, Properties::NONE));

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
        self.visit(home, clean_start, expiry, any.then_some(subscribe).into_iter().chain(notice));
    }

    pub(super) fn end_session(&self, home: &mut Home<'_>) {
        self.visit(home, true, 0, std::iter::empty());
    }

    /// Connects, sends these packets and leaves, with no need for the answers.
    fn visit<'a>(
        &self,
        home: &mut Home<'_>,
        clean_start: bool,
        expiry: u32,
        packets: impl Iterator<Item = Packet<'a>>,
    ) {
        let properties: PropertyList =
            [Property::SessionExpiry(expiry), Property::ReceiveMaximum(1)].into_iter().collect();
        let connect = Connect {
            version: Version::V5,
            bridge: false,
            clean_start,
            keep_alive: 0,
            properties: properties.as_properties(),
            client_id: &self.local_clientid,
            will: None,
            username: None,
            password: None,
        };
        let mut bytes = Vec::new();
        connect.encode(&mut bytes);
        for packet in packets.chain([Packet::Disconnect(Verdict::SUCCESS)]) {
            packet.encode(Version::V5, &mut bytes);
        }
        let link = LocalLink::open(home);
        let mut reading = home.broker.receive(link.connection, &bytes, home.host);
        // The configuration bounds the packets, but only a flush ends a yield for unsent output.
        for _ in 0..self.routes.len() + 2 {
            if reading == Reading::Yield {
                reading = home.broker.receive(link.connection, &[], home.host);
            }
        }
        link.close(home);
    }
}
