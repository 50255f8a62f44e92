//! STOMP clients that send any bytes, and any history of frames, through translators to one broker.
//!
//! The broker's invariants hold throughout, a translator gives it no malformed packet and writes
//! only whole frames, nothing spins, and all is freed once the clients and their sessions are gone.

#![no_main]

use std::io::IoSlice;
use std::time::Duration;

use arbitrary::Arbitrary;
use culex::broker::{Broker, ConnectionHandle, Introduction, LinkId, Links, ListenerId};
use culex::broker::{ListenerRules, Peer, Question, Reading, Settings, Time};
use culex::stomp::Translator;

const CLIENTS: usize = 3;
const DESTINATIONS: [&str; 8] = [
    "/topic/a",
    "/queue/a",
    "/topic/a.b",
    "/queue/b",
    "/topic/**",
    "/queue/*",
    "/topic/$share.g.a",
    "/topic/b",
];

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    /// Connects anew, perhaps with a client id.
    Connect {
        version: u8,
        client_id: Option<bool>,
        heart_beats: bool,
    },
    Send {
        destination: u8,
        retain: bool,
        in_transaction: bool,
        size: u16,
    },
    Subscribe {
        id: u8,
        destination: u8,
        ack: u8,
        prefetch: u8,
        durable: bool,
    },
    Unsubscribe {
        id: u8,
        durable: bool,
    },
    Ack {
        message: u8,
        is_nack: bool,
        in_transaction: bool,
    },
    Begin,
    Commit,
    Abort,
    Disconnect,
    /// Any bytes, in reads of this size. On a new connection, they are its first.
    Noise(u8, &'a [u8]),
    /// Any further headers of a SEND.
    Headers(&'a str),
    HangUp,
    /// Stops or goes on reading.
    Block,
    Wait(u8),
}

struct Client {
    translator: Translator,
    connection: ConnectionHandle,
    /// Whether the broker has input left.
    is_unfinished: bool,
    is_blocked: bool,
    message_ids: Vec<String>,
}

impl Client {
    fn read(&mut self) {
        while let Some(output) = (!self.is_blocked).then(|| self.translator.take_output()).flatten()
        {
            for frame in output.frames().filter(|&frame| frame != b"\n") {
                let head = frame.windows(2).position(|pair| pair == b"\n\n").unwrap();
                let headers = str::from_utf8(&frame[..head]).unwrap();
                let get = |name| headers.lines().find_map(|line| line.strip_prefix(name));
                let body = get("content-length:").map_or(0, |it| it.parse().unwrap());
                assert_eq!(&frame[head + 2 + body..], b"\0");
                let cause = get("message:").filter(|_| headers.starts_with("ERROR"));
                let is_ours = |cause: &str| {
                    let is_allowed = cause.ends_with("max_topic_depth (200)");
                    let starts = ["malformed", "protocol error", "the broker has sent"];
                    !is_allowed && starts.iter().any(|it| cause.starts_with(it))
                };
                assert!(!cause.is_some_and(is_ours), "{cause:?}");
                self.message_ids.extend(get("message-id:").map(String::from));
            }
        }
    }
}

/// A link's id is its client's place.
#[derive(Default)]
struct Clients([Option<Client>; CLIENTS]);

impl Links for Clients {
    fn write(&mut self, link: LinkId, slices: &[IoSlice<'_>]) -> usize {
        let client = self.0[link.0].as_mut().unwrap();
        let bytes = Vec::from_iter(slices.iter().flat_map(|slice| slice.iter().copied()));
        let mut taken = 0;
        while taken < bytes.len() && client.translator.has_room() {
            taken += client.translator.send(&bytes[taken..]);
            client.read();
        }
        taken
    }

    fn close(&mut self, link: LinkId) {
        let mut client = self.0[link.0].take().unwrap();
        client.translator.close();
        client.read();
    }

    fn ask(&mut self, _: LinkId, _: Question) {
        unreachable!("the listener has no passwords");
    }

    fn resume(&mut self, _: LinkId) {}
}

struct World {
    broker: Broker,
    settings: Settings,
    listener: ListenerId,
    clients: Clients,
    now: Time,
    connections: u64,
}

impl World {
    fn new() -> Self {
        let mut settings = Settings::for_memory(64 << 20);
        settings.persistent_client_expiration = Some(Duration::from_secs(1000));
        settings.sys_interval = None;
        let (mut broker, mut rules) = (Broker::new(settings.clone()), ListenerRules::default());
        rules.policy.allow_anonymous = true;
        let (listener, clients) = (broker.add_listener(rules), Clients::default());
        Self { broker, settings, listener, clients, now: Time::ZERO, connections: 0 }
    }

    fn take(&mut self, at: usize, step: &Step<'_>) {
        let pick = |names: &[&'static str], index: u8| names[usize::from(index) % names.len()];
        let only = |is_so: bool, header: &'static str| if is_so { header } else { "" };
        let head = match *step {
            Step::Connect { version, client_id, heart_beats } => {
                self.hang_up(at);
                let version = pick(&["1.2", "1.1", "1.0"], version);
                let id = client_id.map(|id| format!("client-id:{id}\n")).unwrap_or_default();
                let heart_beats = only(heart_beats, "heart-beat:9000,1000\n");
                format!("CONNECT\naccept-version:{version}\n{id}{heart_beats}")
            }
            Step::Noise(size, bytes) => {
                return bytes.chunks(usize::from(size) + 1).for_each(|part| self.say(at, part));
            }
            Step::HangUp => return self.hang_up(at),
            Step::Wait(tenths) => return self.wait(Duration::from_millis(100) * tenths.into()),
            _ if self.clients.0[at].is_none() => return,
            Step::Block => {
                self.clients.0[at].iter_mut().for_each(|it| it.is_blocked ^= true);
                return self.settle();
            }
            Step::Send { destination, retain, in_transaction, size } => {
                let to = pick(&DESTINATIONS[..4], destination);
                let transaction = only(in_transaction, "transaction:t\n");
                let body = "x".repeat(size.into());
                let frame =
                    format!("SEND\ndestination:{to}\nretain:{retain}\n{transaction}\n{body}\0");
                return self.say(at, frame.as_bytes());
            }
            Step::Headers(headers) => format!("SEND\n{headers}\ndestination:/topic/a\n"),
            Step::Subscribe { id, destination, ack, prefetch, durable } => {
                let (id, prefetch, to) = (id % 8, prefetch % 4, pick(&DESTINATIONS, destination));
                let ack = pick(&["auto", "client", "client-individual"], ack);
                format!(
                    "SUBSCRIBE\nid:{id}\ndestination:{to}\nack:{ack}\nprefetch-count:{prefetch}\n\
                     durable:{durable}\n"
                )
            }
            Step::Unsubscribe { id, durable } => {
                format!("UNSUBSCRIBE\nid:{}\ndurable:{durable}\n", id % 8)
            }
            Step::Ack { message, is_nack, in_transaction } => {
                let ids = self.clients.0[at].iter().flat_map(|it| it.message_ids.iter().rev());
                let Some(id) = ids.cycle().nth(message.into()) else { return };
                let (not, transaction) =
                    (only(is_nack, "N"), only(in_transaction, "transaction:t\n"));
                format!("{not}ACK\nid:{id}\n{transaction}")
            }
            Step::Begin => "BEGIN\ntransaction:t\n".into(),
            Step::Commit => "COMMIT\ntransaction:t\n".into(),
            Step::Abort => "ABORT\ntransaction:t\n".into(),
            Step::Disconnect => "DISCONNECT\n".into(),
        };
        self.say(at, format!("{head}receipt:r\n\n\0").as_bytes());
    }

    /// Sends bytes, on a new connection if the client has none.
    fn say(&mut self, at: usize, bytes: &[u8]) {
        let client = self.clients.0[at].get_or_insert_with(|| {
            let connection = self.broker.accept(LinkId(at), Peer::Unix, self.listener);
            let introduction = Introduction { speaks_stomp: true, ..Introduction::default() };
            self.broker.introduce(connection, introduction);
            self.connections += 1;
            let translator = Translator::new(&self.settings, self.connections * 1000);
            let (is_unfinished, is_blocked, message_ids) = Default::default();
            Client { translator, connection, is_unfinished, is_blocked, message_ids }
        });
        if client.translator.wants_input() {
            client.translator.receive(bytes);
            self.translate(at);
        }
        self.settle();
    }

    fn translate(&mut self, at: usize) {
        let Some(client) = &mut self.clients.0[at] else { return };
        let (connection, turn) = (client.connection, client.translator.turn(self.now, false));
        turn.prefetch.iter().for_each(|prefetch| self.broker.set_prefetch(connection, prefetch));
        let reading = self.broker.receive(connection, &turn.packets, &mut self.clients);
        turn.failure.into_iter().for_each(|cause| self.broker.fail(connection, cause));
        self.clients.0[at].iter_mut().for_each(|it| it.is_unfinished = reading == Reading::Yield);
    }

    fn hang_up(&mut self, at: usize) {
        self.clients.0[at].iter().for_each(|client| self.broker.lost(client.connection));
        self.settle();
    }

    fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.broker.set_time(self.now);
        self.settle();
    }

    /// Runs turns until nothing more can happen without time passing.
    fn settle(&mut self) {
        for _ in 0..100_000 {
            for client in self.clients.0.iter_mut().flatten() {
                client.read();
                if client.translator.has_room() {
                    self.broker.writable(client.connection);
                }
            }
            self.broker.finish_turn(&mut self.clients);
            self.broker.check_invariants();
            let is_due = |it: &Client| it.is_unfinished || it.translator.deadline() <= self.now;
            let due = (0..CLIENTS).filter(|&at| self.clients.0[at].as_ref().is_some_and(is_due));
            let due = Vec::from_iter(due);
            if due.is_empty() && self.broker.deadline() > self.now {
                return;
            }
            due.into_iter().for_each(|at| self.translate(at));
        }
        panic!("the loop spins");
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, Step<'_>)>| {
    let mut world = World::new();
    for (client, step) in steps.iter().take(200) {
        world.take(usize::from(*client) % CLIENTS, step);
    }
    (0..CLIENTS).for_each(|at| world.hang_up(at));
    world.wait(Duration::from_secs(2000));
    let usage = world.broker.usage();
    assert_eq!(
        [usage.sessions, usage.subscriptions, usage.shared_subscriptions, usage.queued],
        [0; 4]
    );
});
