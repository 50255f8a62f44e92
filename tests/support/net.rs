//! The broker, its clock, and the loop that drives it.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use culex::access::users::Users;
use culex::broker::ops::{ClientQuery, ClientSummary};
use culex::broker::{
    Broker, CommandReply, Counters, DropReason, LinkId, ListenerRules, Question, Reading, Time,
    Usage,
};
use culex::codec::ReasonCode;
use culex::shards::ShardId;
use culex::{Settings, Takeover};

use super::invariants::InvariantChecker;
use super::logs::Lines;
use super::store::Store;
use super::wire::{Traces, Wire, Wires};
use super::{Client, Door, Got, Hello, MIB, Rules, hello, logins, msg};

/// So many turns in a row with nothing to show for them are a spin.
const IDLE_TURNS: usize = 500;

/// A broker with its connections. Dropping it removes every client and checks for leaks.
pub(crate) struct Net(pub(super) Rc<RefCell<Driver>>);

impl Net {
    /// A broker with the defaults for a large machine.
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut Settings)) -> Self {
        Lines::default().capture();
        let mut settings = Settings::for_memory(2048 * MIB);
        settings.sys_interval = None;
        change(&mut settings);
        Self(Rc::new(RefCell::new(Driver {
            broker: Broker::new(settings.clone()),
            settings,
            store: None,
            checks_leaks: true,
            doors: Vec::new(),
            wires: Wires::default(),
            now: Time::ZERO,
            batching: false,
            hashing: true,
            hashed: Vec::new(),
            users: None,
            checker: InvariantChecker::default(),
        })))
    }

    pub(crate) fn listen(&self, rules: Rules) -> Door {
        let mut driver = self.0.borrow_mut();
        let door = Door(driver.broker.add_listener(rules.0.clone()));
        driver.doors.push((door, rules));
        door
    }

    /// Gives a listener new rules.
    pub(crate) fn reload(&self, door: Door, rules: Rules) {
        let driver = &mut *self.0.borrow_mut();
        driver.broker.reconfigure(driver.settings.clone(), [(door.0, rules.0.clone())]);
        driver.doors.push((door, rules));
        driver.settle();
    }

    /// Changes the settings of the running broker.
    pub(crate) fn reconfigure(&self, change: impl FnOnce(&mut Settings)) {
        let driver = &mut *self.0.borrow_mut();
        change(&mut driver.settings);
        driver.broker.reconfigure(driver.settings.clone(), []);
        driver.settle();
    }

    /// Stops or resumes the answering of questions about logins, and of commands.
    pub(crate) fn set_hashing(&self, on: bool) {
        self.0.borrow_mut().hashing = on;
        self.0.borrow_mut().settle();
    }

    /// The users whose passwords have been checked since the last call.
    pub(crate) fn hashed(&self) -> Vec<String> {
        std::mem::take(&mut self.0.borrow_mut().hashed)
    }

    /// A client that has been let in, and has taken its CONNACK.
    #[track_caller]
    pub(crate) fn connect(&self, hello: impl Into<Hello>) -> Client {
        let mut client = self.attempt(hello);
        match client.next() {
            Some(Got::ConnAck { session_present, code: ReasonCode::Success }) => {
                client.session_present = session_present;
            }
            other => panic!("CONNECT was answered with {other:?}: {}", client.reason()),
        }
        client
    }

    /// A client that has sent CONNECT, whatever came of it.
    pub(crate) fn attempt(&self, hello: impl Into<Hello>) -> Client {
        let hello = hello.into();
        let client = self.open_for(&hello);
        client.send(&hello.encode());
        client
    }

    /// Like [`attempt`](Self::attempt), and keeps a [copy](Client::recording) of the output.
    pub(crate) fn record(&self, hello: &Hello) -> Client {
        let client = self.open_for(hello);
        self.0.borrow_mut().wires.0.last_mut().unwrap().recording = Some(Vec::new());
        client.send(&hello.encode());
        client
    }

    /// A connection that has sent nothing.
    pub(crate) fn open(&self) -> Client {
        self.open_for(&hello(""))
    }

    pub(super) fn open_for(&self, hello: &Hello) -> Client {
        let mut driver = self.0.borrow_mut();
        let link = driver.wires.0.len();
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 40_000 + link as u16));
        let (listener, policy) = match driver.doors.iter().rfind(|it| Some(it.0) == hello.door) {
            Some((door, rules)) => (door.0, rules.0.policy.clone()),
            None => {
                let rules =
                    ListenerRules { policy: hello.policy.clone(), ..ListenerRules::default() };
                (driver.broker.add_listener(rules), hello.policy.clone())
            }
        };
        let connection = driver.broker.accept(LinkId(link), peer.into(), listener);
        driver.broker.introduce(connection, hello.introduction.clone());
        driver.wires.0.push(Wire::new(connection, hello.acknowledges));
        driver.wires.0[link].traces.mount_point = policy.mount_point.unwrap_or_default();
        driver.settle();
        Client::new(Rc::clone(&self.0), link)
    }

    /// Lets the broker see all that `actions` does in one turn.
    pub(crate) fn at_once(&self, actions: impl FnOnce()) {
        self.0.borrow_mut().batching = true;
        actions();
        self.0.borrow_mut().batching = false;
        self.0.borrow_mut().settle();
    }

    pub(crate) fn wait(&self, seconds: u64) {
        self.wait_ms(1000 * seconds);
    }

    /// Moves the clock on, stopping at each of the broker's deadlines.
    pub(crate) fn wait_ms(&self, milliseconds: u64) {
        let mut driver = self.0.borrow_mut();
        let end = driver.now + Duration::from_millis(milliseconds);
        while driver.now < end {
            let store = driver.store.as_ref().map_or(Time::NEVER, Store::deadline);
            let next = driver.broker.deadline().min(store).clamp(driver.now, end);
            driver.now = if driver.batching { end } else { next };
            let now = driver.now;
            driver.broker.set_time(now);
            driver.settle();
        }
    }

    pub(crate) fn shut_down(&self) {
        let driver = &mut *self.0.borrow_mut();
        driver.broker.shut_down(&mut driver.wires);
        driver.turn();
    }

    /// Does what an operator can, between two turns.
    pub(crate) fn operate<T>(&self, action: impl FnOnce(&mut Broker) -> T) -> T {
        let driver = &mut *self.0.borrow_mut();
        let outcome = action(&mut driver.broker);
        driver.turn();
        driver.settle();
        outcome
    }

    /// What the broker has had for the other shards since the last call.
    pub(crate) fn parcels(&self) -> Vec<(ShardId, Vec<u8>)> {
        self.0.borrow_mut().broker.parcels().collect()
    }

    /// Looks at the broker, and takes no turn.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Broker) -> T) -> T {
        look(&self.0.borrow().broker)
    }

    /// What the operator is shown of a client that has a session.
    #[track_caller]
    pub(crate) fn shown(&self, client_id: &str) -> ClientSummary {
        self.inspect(|broker| broker.inspect().client(client_id, 0)).expect("it is known").summary
    }

    /// How many messages a client's session has missed, for each reason that has any.
    #[track_caller]
    pub(crate) fn missed(&self, client_id: &str) -> Vec<(&'static str, u64)> {
        self.shown(client_id).missed.into_iter().flat_map(|it| it.reasons).collect()
    }

    pub(crate) fn usage(&self) -> Usage {
        self.0.borrow().broker.usage()
    }

    pub(crate) fn counters(&self) -> Counters {
        self.0.borrow().broker.counters()
    }

    /// The count for each reason that has one.
    pub(crate) fn drops(&self) -> Vec<(DropReason, u64)> {
        let dropped = self.counters().dropped;
        DropReason::ALL.into_iter().map(|why| (why, dropped[why])).filter(|it| it.1 > 0).collect()
    }

    /// The lines of the log that contain `text`.
    pub(crate) fn log(&self, text: &str) -> Vec<String> {
        Lines::current().containing(text)
    }

    /// The lines of the log since the last call.
    pub(crate) fn take_log(&self) -> Vec<String> {
        Lines::current().take()
    }

    #[track_caller]
    pub(crate) fn assert_logged(&self, text: &str) {
        assert!(!self.log(text).is_empty(), "{text:?} is not in {:#?}", self.log(""));
    }

    /// Drops a broker that holds what no client of this test has given it.
    pub(crate) fn abandon(self) {
        self.0.borrow_mut().checks_leaks = false;
    }

    /// Ends every connection and session, and clears every retained message, as clients can.
    fn vacate(&self) {
        let has_store = self.0.borrow_mut().store.as_mut().map(Store::mend).is_some();
        if has_store {
            self.wait(2);
        }
        let is_paced = self.0.borrow().broker.limits_rates();
        self.reconfigure(|settings| {
            (settings.sys_interval, settings.clientid_prefixes) = (None, None);
            (settings.max_message_rate, settings.max_byte_rate) = (None, None);
            settings.session_takeover = Takeover::Any;
        });
        // What a paused client has sent is still read after it has hung up.
        self.wait(is_paced.into());
        self.set_hashing(true);
        let links = 0..self.0.borrow().wires.0.len();
        let clients: Vec<_> = links.map(|link| Client::new(Rc::clone(&self.0), link)).collect();
        self.at_once(|| clients.iter().for_each(Client::hang_up));
        let traces: Vec<_> = clients.iter().map(Client::take_traces).collect();
        for id in traces.iter().filter_map(|traces| traces.client_id.as_deref()) {
            if self.usage().sessions > 0 {
                self.attempt(id).hang_up();
            }
        }
        // A client that did not read its CONNACK never learned the id that it was given.
        let left =
            self.0.borrow().broker.inspect().clients(&ClientQuery::default(), None, 1000).items;
        for client in left.iter().filter(|it| it.id.starts_with("auto-")) {
            if self.usage().sessions > 0 {
                self.attempt(&*client.id).hang_up();
            }
        }
        let mut janitor = self.attempt("j");
        for topic in traces.iter().flat_map(Traces::mounted_topics) {
            janitor.publish(msg(&topic, "").retained());
            if janitor.is_closed() {
                janitor = self.attempt("j");
            }
        }
        janitor.hang_up();
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.0.borrow().checks_leaks {
            self.vacate();
            assert_eq!(self.usage(), Usage::default(), "the broker leaks");
        }
    }
}

/// Plays the part of the event loop.
pub(super) struct Driver {
    pub(super) broker: Broker,
    pub(super) settings: Settings,
    pub(super) store: Option<Store>,
    checks_leaks: bool,
    /// The rules that each has had, in order.
    pub(super) doors: Vec<(Door, Rules)>,
    pub(super) wires: Wires,
    pub(super) now: Time,
    batching: bool,
    hashing: bool,
    hashed: Vec<String>,
    pub(super) users: Option<Users>,
    checker: InvariantChecker,
}

impl Driver {
    /// Takes turns until the loop would go to sleep.
    pub(super) fn settle(&mut self) {
        let mut idle_turns = 0;
        while !self.batching
            && (self.answer_questions()
                || self.run_commands()
                || self.serve_store()
                || self.broker.deadline() <= self.now
                || self.wires.0.iter().any(Wire::is_ready))
        {
            let before = (self.broker.usage(), self.broker.counters());
            let moved = self.turn() || before != (self.broker.usage(), self.broker.counters());
            idle_turns = if moved { 0 } else { idle_turns + 1 };
            assert!(idle_turns < IDLE_TURNS, "the broker spins, holding {:?}", before.0);
        }
    }

    fn serve_store(&mut self) -> bool {
        let Self { store, broker, wires, now, .. } = self;
        store.as_mut().is_some_and(|store| store.serve(broker, wires, *now))
    }

    /// Plays the part of the workers and the backends. Returns whether they had anything to do.
    fn answer_questions(&mut self) -> bool {
        let mut has_answered = false;
        for wire in self.wires.0.iter_mut().filter(|_| self.hashing) {
            let Some((question, connection)) = wire.question.take().zip(wire.connection) else {
                continue;
            };
            if let Question::Password(check) = &question {
                self.hashed.push(check.username.to_string());
            }
            self.broker.answer(connection, logins::answer(question));
            if wire.reading == Reading::Wait {
                wire.reading = Reading::Yield;
            }
            has_answered = true;
        }
        has_answered
    }

    /// Plays the part of the user database's thread. Returns whether it had anything to do.
    fn run_commands(&mut self) -> bool {
        let commands: Vec<_> =
            if self.hashing { self.broker.commands().collect() } else { Vec::new() };
        for command in &commands {
            let (update, payload) = logins::run(&mut self.users, &command.payload);
            self.broker.update_users(update, vec![CommandReply { id: command.id, payload }]);
        }
        !commands.is_empty()
    }

    /// Returns whether anything was read or written.
    pub(super) fn turn(&mut self) -> bool {
        let Self { broker, wires, .. } = self;
        for wire in wires.0.iter_mut().filter(|wire| wire.blocked && wire.room > 0) {
            wire.blocked = false;
            wire.connection.into_iter().for_each(|connection| broker.writable(connection));
            if wire.reading == Reading::Pause {
                wire.reading = Reading::Yield;
            }
        }
        for wire in wires.0.iter().filter(|wire| wire.hung_up && wire.reading == Reading::Pause) {
            wire.connection.into_iter().for_each(|connection| broker.hung_up(connection));
        }
        let mut moved = false;
        for link in 0..wires.0.len() {
            let wire = &mut wires.0[link];
            let Some(connection) = wire.connection.filter(|_| wire.is_ready()) else { continue };
            let read = match wire.reading {
                Reading::Pause | Reading::Wait => continue,
                Reading::Yield => Some(Vec::new()),
                Reading::Continue | Reading::Stop => wire.reads.pop_front(),
            };
            match read {
                Some(bytes) => {
                    moved |= !bytes.is_empty();
                    wires.0[link].reading = broker.receive(connection, &bytes, wires);
                }
                // It is told once, though it may keep the link while output waits for the store.
                None if wire.hung_up => {
                    wire.reading = Reading::Wait;
                    broker.lost(connection);
                }
                None => {}
            }
        }
        broker.finish_turn(wires);
        self.checker.after_turn(broker);
        wires.0.iter_mut().fold(moved, |moved, wire| wire.take_packets() | moved)
    }
}
