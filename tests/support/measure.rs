//! The core with as little around it as possible, for measuring. Output is counted and dropped.

use std::io::IoSlice;
use std::time::{Duration, Instant};

use culex::Listener;
use culex::broker::{
    Broker, ConnectionHandle, LinkId, Links, ListenerId, ListenerRules, Peer, Question, Reading,
    Settings, Time,
};
use culex::codec::*;

/// Unlike a [`Net`](super::Net), this allocates and checks nothing of its own during a turn.
pub(crate) struct BareCore {
    pub(crate) broker: Broker,
    pub(crate) sink: Sink,
    pub(crate) now: Time,
    pub(crate) longest_turn: Duration,
    listener: ListenerId,
    links: usize,
}

#[derive(Default)]
pub(crate) struct Sink {
    pub(crate) bytes: usize,
}

impl Links for Sink {
    fn write(&mut self, _: LinkId, bytes: &[IoSlice<'_>]) -> usize {
        let len = bytes.iter().map(|slice| slice.len()).sum();
        self.bytes += len;
        len
    }

    fn close(&mut self, _: LinkId) {}

    fn resume(&mut self, _: LinkId) {}

    fn ask(&mut self, _: LinkId, _: Question) {
        unreachable!("there are no passwords")
    }
}

impl BareCore {
    pub(crate) fn new() -> Self {
        let mut settings = Settings::for_memory(16 << 30);
        settings.sys_interval = None;
        let mut broker = Broker::new(settings);
        let listener = broker.add_listener(ListenerRules {
            policy: Listener::local(0).policy,
            ..ListenerRules::default()
        });
        Self {
            broker,
            sink: Sink::default(),
            now: Time::ZERO,
            longest_turn: Duration::ZERO,
            listener,
            links: 0,
        }
    }

    /// Connects a client whose session outlives the connection by `expiry` seconds, if MQTT 5.
    pub(crate) fn connect(&mut self, version: Version, expiry: u32) -> ConnectionHandle {
        self.links += 1;

        let connection = self.broker.accept(LinkId(self.links), Peer::Unix, self.listener);
        let properties = PropertyList::from_iter([Property::SessionExpiry(expiry)]);
        let connect = Connect {
            version,
            bridge: false,
            clean_start: true,
            keep_alive: 60,
            properties: properties.as_properties(),
            client_id: &format!("client-{}", self.links),
            will: None,
            username: None,
            password: None,
        };
        self.feed(connection, &encode_all(version, [Packet::Connect(connect)]));
        connection
    }

    pub(crate) fn subscribe(
        &mut self,
        client: ConnectionHandle,
        version: Version,
        filter: &str,
        qos: QoS,
    ) {
        let mut filters = FilterList::default();
        filters.push(filter, SubscriptionOptions { qos, ..Default::default() });
        let subscribe = filters.subscribe(PacketId::FIRST, Properties::NONE);
        self.feed(client, &encode_all(version, [Packet::Subscribe(subscribe)]));
    }

    pub(crate) fn lose(&mut self, clients: &[ConnectionHandle]) {
        self.turn(|broker, _| clients.iter().for_each(|&client| broker.lost(client)));
    }

    /// Takes turns until the broker has nothing left to do without time passing.
    pub(crate) fn settle(&mut self) {
        while self.broker.deadline() <= self.now {
            self.turn(|_, _| ());
        }
    }

    fn turn<T>(&mut self, events: impl FnOnce(&mut Broker, &mut Sink) -> T) -> T {
        let start = Instant::now();
        self.broker.set_time(self.now);
        let outcome = events(&mut self.broker, &mut self.sink);
        self.broker.finish_turn(&mut self.sink);
        self.longest_turn = self.longest_turn.max(start.elapsed());
        outcome
    }

    /// Gives the broker these bytes, and the turns that it needs for them.
    pub(crate) fn feed(&mut self, from: ConnectionHandle, mut bytes: &[u8]) {
        loop {
            match self.turn(|broker, sink| broker.receive(from, std::mem::take(&mut bytes), sink)) {
                Reading::Continue => return,
                Reading::Yield => {}
                _ => panic!("the broker stopped reading"),
            }
        }
    }
}

pub(crate) fn encode_all<'a>(
    version: Version,
    packets: impl IntoIterator<Item = Packet<'a>>,
) -> Vec<u8> {
    let mut bytes = Vec::new();
    packets.into_iter().for_each(|packet| packet.encode(version, &mut bytes));
    bytes
}

/// A QoS 0 publish with no properties.
pub(crate) fn publish<'a>(topic: &'a str, payload: &'a [u8]) -> Publish<'a> {
    let (delivery, properties) = (Delivery::AT_MOST_ONCE, Properties::NONE);
    Publish { delivery, retain: false, topic: topic.as_bytes(), properties, payload }
}
