//! One epoch's broker with its connections, driven as the event loop would drive it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use bytes::Bytes;
use culex::Settings;
use culex::broker::{
    Broker, ConnectionHandle, LinkId, Links, ListenerId, ListenerRules, Question, Reading,
};
use culex::cluster::shard::{BrokerClock, Takeover};
use culex::journal::{Batch, Load, LoadSource, Progress, Request};
use culex::shards::{ShardCount, ShardId};
use culex::store::{SegmentSet, Snapshot, Stamp};

use super::wire::Wire;
use crate::tally::Tally;

pub(super) struct Service {
    epoch: u64,
    broker: Broker,
    listener: ListenerId,
    clock: BrokerClock,
    segment_set: SegmentSet,
    sockets: Sockets,
    batches: VecDeque<Batch>,
    loads: VecDeque<Load>,
    /// The parcels that have come since the last turn.
    mailbox: Vec<Bytes>,
    /// How many bytes of records the broker has written.
    written: usize,
    /// Whether something has happened that a turn must follow.
    is_awake: bool,
}

/// By [`LinkId`], with `None` for those that the broker has closed.
#[derive(Default)]
struct Sockets(Vec<Option<Socket>>);

struct Socket {
    wire: Rc<RefCell<Wire>>,
    connection: ConnectionHandle,
    reading: Reading,
}

/// A takeover whose cache has been replayed, and that has no broker yet.
pub(super) struct Replayed {
    epoch: u64,
    snapshot: Snapshot,
    segment_set: SegmentSet,
    progress: Progress,
    clock: BrokerClock,
}

impl Replayed {
    pub(super) fn of(takeover: Takeover) -> io::Result<Self> {
        let Takeover { epoch, replay, segment_set, progress, clock, .. } = takeover;
        let snapshot = replay.run().map_err(io::Error::other)?;
        Ok(Self { epoch, snapshot, segment_set, progress, clock })
    }

    pub(super) fn restore(
        self,
        place: (ShardId, ShardCount),
        settings: &Settings,
        now: Stamp,
    ) -> io::Result<Service> {
        let Self { epoch, snapshot, segment_set, progress, clock } = self;
        let (mut broker, mut rules) = (Broker::new(settings.clone()), ListenerRules::default());
        (rules.port, rules.policy.allow_anonymous) = (1883, true);
        let listener = broker.add_listener(rules);
        broker.set_time(clock.at(now.time));
        broker.set_date(now.unix_millis);
        broker.own_shard(place, epoch);
        snapshot.restore(&mut broker, progress)?;
        let (sockets, batches, loads, mailbox, written) = Default::default();
        let is_awake = true;
        Ok(Service {
            epoch,
            broker,
            listener,
            clock,
            segment_set,
            sockets,
            batches,
            loads,
            mailbox,
            written,
            is_awake,
        })
    }
}

impl Service {
    pub(super) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn broker(&self) -> &Broker {
        &self.broker
    }

    pub(super) fn written(&self) -> usize {
        self.written
    }

    pub(super) fn post(&mut self, parcel: Bytes) {
        self.mailbox.push(parcel);
    }

    pub(super) fn parcels(&mut self) -> impl Iterator<Item = (ShardId, Vec<u8>)> {
        self.broker.parcels()
    }

    pub(super) fn accept(&mut self) -> Rc<RefCell<Wire>> {
        let (link, wire) = (self.sockets.0.len(), Rc::new(RefCell::new(Wire::new(self.epoch))));
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 40_000 + link as u16));
        let connection = self.broker.accept(LinkId(link), peer.into(), self.listener);
        let socket = Socket { wire: Rc::clone(&wire), connection, reading: Reading::Continue };
        self.sockets.0.push(Some(socket));
        wire
    }

    pub(super) fn stored(&mut self, progress: Progress) {
        self.broker.stored(progress, &mut self.sockets);
        self.is_awake = true;
    }

    /// Takes a turn, if the event loop would wake for one.
    pub(super) fn turn(&mut self, local: Stamp, is_deposed: bool, tally: &mut Tally) {
        let now = self.clock.at(local.time);
        self.broker.set_time(now);
        self.broker.set_date(local.unix_millis);
        for parcel in self.mailbox.drain(..) {
            assert!(self.broker.take_parcel(&parcel), "a parcel is refused");
            self.is_awake = true;
        }
        for link in 0..self.sockets.0.len() {
            self.read(link, is_deposed, tally);
        }
        if std::mem::take(&mut self.is_awake) || self.broker.deadline() <= now {
            self.broker.finish_turn(&mut self.sockets);
            self.broker.check_invariants();
            self.take_requests();
        }
    }

    fn read(&mut self, link: usize, is_deposed: bool, tally: &mut Tally) {
        let Some(Socket { wire, connection, reading }) = &mut self.sockets.0[link] else { return };
        let (connection, mut wire) = (*connection, wire.borrow_mut());
        let input = match reading {
            Reading::Pause | Reading::Wait => return,
            Reading::Yield => Some(Vec::new()),
            Reading::Continue | Reading::Stop => wire.take_input(is_deposed),
        };
        let Some(input) = input else {
            if wire.is_hung_up() {
                (*reading, self.is_awake) = (Reading::Wait, true);
                self.broker.lost(connection);
            }
            return;
        };
        if wire.has_forbidden_answers() {
            tally.count("requests to a deposed owner");
        }
        drop(wire);
        let reading = self.broker.receive(connection, &input, &mut self.sockets);
        self.sockets.0[link].iter_mut().for_each(|socket| socket.reading = reading);
        self.is_awake = true;
    }

    fn take_requests(&mut self) {
        for request in self.broker.requests() {
            match request {
                Request::Commit(batch) => {
                    self.written += batch.records.len();
                    self.batches.push_back(batch);
                }
                Request::Load(load) => self.loads.push_back(load),
            }
        }
    }

    pub(super) fn take_batches(&mut self, most: usize) -> impl Iterator<Item = Batch> {
        self.batches.drain(..most.min(self.batches.len()))
    }

    /// Serves the oldest load, if there is one.
    pub(super) fn load(&mut self, tally: &mut Tally) -> io::Result<()> {
        let Some(load) = self.loads.pop_front() else { return Ok(()) };
        let is_spool = matches!(load.source, LoadSource::Spool(_));
        tally.count(if is_spool { "loads from a spool" } else { "loads" });
        self.broker.loaded(self.segment_set.load_whole(&load)?);
        self.is_awake = true;
        Ok(())
    }

    pub(super) fn shut_down(&mut self) {
        self.broker.shut_down(&mut self.sockets);
        self.take_requests();
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.0.iter().flatten().for_each(|socket| socket.wire.borrow_mut().close());
    }
}

impl Links for Sockets {
    fn write(&mut self, link: LinkId, slices: &[IoSlice<'_>]) -> usize {
        let socket = self.0[link.0].as_ref().expect("a closed link is not written to");
        slices.iter().for_each(|slice| socket.wire.borrow_mut().write(slice));
        slices.iter().map(|slice| slice.len()).sum()
    }

    fn close(&mut self, link: LinkId) {
        self.0[link.0].take().expect("a link is closed once").wire.borrow_mut().close();
    }

    fn ask(&mut self, _: LinkId, _: Question) {
        panic!("no client has a password");
    }

    fn resume(&mut self, link: LinkId) {
        if let Some(socket) = self.0[link.0].as_mut().filter(|it| it.reading == Reading::Pause) {
            socket.reading = Reading::Yield;
        }
    }
}
