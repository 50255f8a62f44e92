//! One broker with its store and its bridges, and the loop that drives them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use culex::Settings;
use culex::access::Acl;
use culex::bridge::{Host, Pipes, Relays, RemoteLink, Report};
use culex::broker::{
    Broker, ConnectionHandle, DropReason, LinkId, Links, ListenerId, ListenerRules, Question,
    Reading, Time,
};
use culex::journal::{Batch, Load, Request};
use culex::store::{Durability, Log, Stamp};

use super::path::{Path, PathLine};
use crate::support::{FIRST_MILLIS, FakeDisk, Stop};

/// The bytes between a broker and one client.
#[derive(Default)]
pub(super) struct Socket {
    pub(super) input: Vec<u8>,
    pub(super) output: Vec<u8>,
    /// Whether the client has gone, and whether the broker has.
    pub(super) is_hung_up: bool,
    pub(super) is_closed: bool,
}

pub(super) struct Node {
    pub(super) broker: Broker,
    pub(super) relays: Relays,
    settings: Settings,
    /// The `connection` blocks, and the ACL of the one listener.
    bridges: String,
    acl: Option<String>,
    listener: ListenerId,
    links: Sockets,
    path: Rc<RefCell<Path>>,
    disk: Option<FakeDisk>,
    store: Option<Store>,
    /// Whether the store's threads get no time.
    pub(super) is_disk_slow: bool,
    /// What the clocks read when the history began, and when this run did.
    began: Instant,
    started: (Instant, Time),
    /// What earlier runs have dropped.
    dropped: Vec<(DropReason, u64)>,
}

struct Store {
    log: Log,
    batches: Vec<Batch>,
    loads: VecDeque<Load>,
}

#[derive(Default)]
struct Sockets {
    open: Vec<Open>,
    made: usize,
    pipes: Pipes,
}

struct Open {
    link: LinkId,
    connection: ConnectionHandle,
    reading: Reading,
    socket: Rc<RefCell<Socket>>,
}

impl Node {
    /// Its bridges connect through `path`.
    pub(super) fn start(
        (settings, bridges): (Settings, String),
        disk: Option<FakeDisk>,
        path: &Rc<RefCell<Path>>,
        now: Instant,
    ) -> Self {
        let (broker, listener, relays) = boot(&settings, None, path);
        let mut node = Self {
            broker,
            relays,
            settings,
            bridges,
            acl: None,
            listener,
            links: Sockets::default(),
            path: Rc::clone(path),
            disk,
            store: None,
            is_disk_slow: false,
            began: now,
            started: (now, Time::ZERO),
            dropped: Vec::new(),
        };
        node.recover(now);
        node
    }

    fn recover(&mut self, now: Instant) {
        self.started = (now, Time::ZERO);
        if let Some(disk) = self.disk.clone() {
            let unix_millis = self.stamp(now).unix_millis;
            let (log, snapshot) =
                Log::open(Arc::new(disk), Durability::Always, unix_millis).unwrap();
            self.started.1 = snapshot.now.time;
            snapshot.restore(&mut self.broker, log.progress()).unwrap();
            self.store = Some(Store { log, batches: Vec::new(), loads: VecDeque::new() });
        }
        self.reload(self.bridges.clone());
        self.turn(now);
    }

    pub(super) fn has_store(&self) -> bool {
        self.disk.is_some()
    }

    /// After so many more steps, the disk fails so many.
    pub(super) fn fail_disk(&self, after: usize, count: usize) {
        self.disk.iter().for_each(|disk| disk.fail(after, count));
    }

    pub(super) fn mend_disk(&self) {
        self.disk.iter().for_each(FakeDisk::mend);
    }

    pub(super) fn restart(&mut self, how: Stop, now: Instant) {
        self.mend_disk();
        if how == Stop::Orderly {
            self.relays.stop(&mut self.broker, &mut self.links, now);
            self.broker.shut_down(&mut self.links);
            self.take_requests();
            let stamp = self.stamp(now);
            if let Some(Store { mut log, batches, .. }) = self.store.take() {
                batches.into_iter().for_each(|batch| log.append(batch, stamp.time));
                log.close(stamp);
            }
        }
        self.store = None;
        self.disk.iter().for_each(if how == Stop::PowerCut {
            FakeDisk::cut_power
        } else {
            FakeDisk::kill
        });
        let dropped = self.broker.counters().dropped;
        self.dropped.extend(DropReason::ALL.map(|why| (why, dropped[why])));
        let Sockets { open, .. } = std::mem::take(&mut self.links);
        open.iter().for_each(|it| it.socket.borrow_mut().is_closed = true);
        (self.broker, self.listener, self.relays) =
            boot(&self.settings, self.acl.as_deref(), &self.path);
        self.recover(now);
    }

    pub(super) fn reload(&mut self, bridges: String) {
        // Parsing is most of what a broker without bridges would cost a short history.
        if !bridges.is_empty() || !self.bridges.is_empty() || self.has_store() {
            self.relays.load(bridges.parse().expect("the configuration is valid"));
        }
        self.bridges = bridges;
    }

    /// The next start has these bridges.
    pub(super) fn edit(&mut self, bridges: String) {
        self.bridges = bridges;
    }

    pub(super) fn reconfigure(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.broker.reconfigure(
            self.settings.clone(),
            [(self.listener, listener_rules(self.acl.as_deref()))],
        );
    }

    /// Lets clients read every topic, and write to all but these.
    pub(super) fn refuse(&mut self, denied: &[&str], topics: &[&str]) {
        let allowed = topics.iter().filter(|topic| !denied.contains(topic));
        let lines: String = allowed.map(|topic| format!("topic write {topic}\n")).collect();
        self.acl = (!denied.is_empty()).then(|| format!("topic read #\n{lines}"));
        self.reconfigure(|_| {});
    }

    pub(super) fn accept(&mut self) -> Rc<RefCell<Socket>> {
        self.links.made += 1;
        let (link, socket) = (LinkId(self.links.made), Rc::default());
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 40_000));
        let connection = self.broker.accept(link, peer.into(), self.listener);
        let reading = Reading::Continue;
        self.links.open.push(Open { link, connection, reading, socket: Rc::clone(&socket) });
        socket
    }

    /// The first bridge's.
    pub(super) fn report(&self) -> Option<Report> {
        self.relays.reports(&self.broker).into_iter().next()
    }

    /// In all its runs.
    pub(super) fn dropped(&self, why: DropReason) -> u64 {
        let earlier = self.dropped.iter().filter(|it| it.0 == why).map(|it| it.1);
        earlier.sum::<u64>() + self.broker.counters().dropped[why]
    }

    /// When the next turn is due. It may be in the past.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let store = self.store.as_ref().filter(|_| !self.is_disk_slow);
        let has_chores = store.is_some_and(|it| !it.batches.is_empty() || !it.loads.is_empty());
        if has_chores || self.links.open.iter().any(Open::is_ready) {
            return Some(now);
        }
        let time = self.broker.deadline().min(store.map_or(Time::NEVER, |it| it.log.deadline()));
        let own = (time != Time::NEVER).then(|| self.started.0 + time.since(self.started.1));
        own.into_iter().chain(self.relays.deadline(&self.links.pipes, now)).min()
    }

    pub(super) fn set_time(&mut self, now: Instant) {
        self.broker.set_time(self.stamp(now).time);
    }

    pub(super) fn turn(&mut self, now: Instant) {
        self.set_time(now);
        if !self.is_disk_slow {
            self.serve_store(now);
        }
        self.relays.turn(&mut self.broker, &mut self.links, now);
        for at in 0..self.links.open.len() {
            let open = &mut self.links.open[at];
            if !open.is_ready() {
                continue;
            }
            let (connection, mut socket) = (open.connection, open.socket.borrow_mut());
            let bytes = match open.reading {
                Reading::Yield => Vec::new(),
                _ if socket.input.is_empty() => {
                    open.reading = Reading::Stop;
                    self.broker.lost(connection);
                    continue;
                }
                _ => std::mem::take(&mut socket.input),
            };
            drop(socket);
            self.links.open[at].reading = self.broker.receive(connection, &bytes, &mut self.links);
        }
        self.broker.finish_turn(&mut self.links);
        self.broker.check_invariants();
        self.links.open.retain(|it| !it.socket.borrow().is_closed);
        self.take_requests();
    }

    /// Writes what the store has been given, and leaves the broker unaware of it.
    pub(super) fn commit(&mut self, now: Instant) {
        let stamp = self.stamp(now);
        if let Some(Store { log, batches, .. }) = &mut self.store {
            batches.drain(..).for_each(|batch| log.append(batch, stamp.time));
            log.commit(stamp);
        }
    }

    pub(super) fn compact(&mut self, now: Instant) {
        let stamp = self.stamp(now);
        if let Some(Store { log, .. }) = &mut self.store
            && let Some(compaction) = log.compact_now(stamp)
        {
            log.compacted(compaction.run(&AtomicBool::new(false)), stamp.time);
        }
    }

    fn serve_store(&mut self, now: Instant) {
        self.commit(now);
        let stamp = self.stamp(now);
        let Some(Store { log, loads, .. }) = &mut self.store else { return };
        if let Some(compaction) = log.compaction(stamp) {
            log.compacted(compaction.run(&AtomicBool::new(false)), stamp.time);
        }
        self.broker.stored(log.progress(), &mut self.links);
        while let Some(Ok(loaded)) = loads.front().map(|load| log.segment_set().load(load)) {
            loads.pop_front();
            self.broker.loaded(loaded);
        }
    }

    fn take_requests(&mut self) {
        let Some(store) = &mut self.store else { return };
        for request in self.broker.requests() {
            match request {
                Request::Commit(batch) => store.batches.push(batch),
                Request::Load(load) => store.loads.push_back(load),
            }
        }
    }

    fn stamp(&self, now: Instant) -> Stamp {
        let millis = |span: Duration| span.as_millis() as u64;
        let time = self.started.1 + (now - self.started.0);
        Stamp { time, unix_millis: FIRST_MILLIS + millis(now - self.began) }
    }
}

fn boot(
    settings: &Settings,
    acl: Option<&str>,
    path: &Rc<RefCell<Path>>,
) -> (Broker, ListenerId, Relays) {
    let (mut broker, path) = (Broker::new(settings.clone()), Rc::clone(path));
    let listener = broker.add_listener(listener_rules(acl));
    let new_line = move |_| Box::new(PathLine::new(&path)) as Box<dyn RemoteLink>;
    let relays = Relays::new(&mut broker, new_line);
    (broker, listener, relays)
}

fn listener_rules(acl: Option<&str>) -> ListenerRules {
    let acl = acl.map(|file| Arc::new(Acl::parse(file.as_bytes()).unwrap().0));
    let mut rules = ListenerRules { port: 1883, acl, ..ListenerRules::default() };
    rules.policy.allow_anonymous = true;
    rules
}

impl Open {
    fn is_ready(&self) -> bool {
        let socket = self.socket.borrow();
        !socket.is_closed
            && (self.reading == Reading::Yield
                || self.reading == Reading::Continue
                    && (!socket.input.is_empty() || socket.is_hung_up))
    }
}

impl Sockets {
    fn find(&mut self, link: LinkId) -> Option<&mut Open> {
        self.open.iter_mut().find(|it| it.link == link)
    }
}

impl Links for Sockets {
    fn write(&mut self, link: LinkId, slices: &[IoSlice<'_>]) -> usize {
        let Some(open) = self.find(link) else { return self.pipes.write(link, slices) };
        let output = &mut open.socket.borrow_mut().output;
        slices.iter().inspect(|slice| output.extend_from_slice(slice)).map(|it| it.len()).sum()
    }

    fn close(&mut self, link: LinkId) {
        self.pipes.close(link);
        self.find(link).into_iter().for_each(|open| open.socket.borrow_mut().is_closed = true);
    }

    fn ask(&mut self, _: LinkId, _: Question) {
        unreachable!("no listener has passwords");
    }

    fn resume(&mut self, link: LinkId) {
        self.pipes.resume(link);
        if let Some(open) = self.find(link).filter(|it| it.reading == Reading::Pause) {
            open.reading = Reading::Yield;
        }
    }
}

impl Host for Sockets {
    fn pipes(&mut self) -> &mut Pipes {
        &mut self.pipes
    }
}
