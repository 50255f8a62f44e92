//! Seeded random stories. A failure names its seed, which replays it.

use std::collections::{BTreeMap, BTreeSet};

use culex::codec::Property::*;
use culex::codec::{AckKind, FilterList, Packet, Properties, ReasonCode};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::*;

#[test]
fn any_split_of_a_byte_stream_gives_the_same_answers() {
    for seed in 0..60 {
        let mut dice = Dice::new(seed);
        let stream = monologue(&mut dice);
        let answers = |next_size: &mut dyn FnMut() -> usize| {
            let net = Net::new();
            let (client, mut rest) = (net.open(), &stream[..]);
            client.set_acknowledging(false);
            while !rest.is_empty() {
                let (part, later) = rest.split_at(next_size().min(rest.len()));
                client.send(part);
                rest = later;
            }
            // A run is delivered whole before it is acknowledged, so each keeps its own order.
            let (messages, replies): (Vec<_>, Vec<_>) =
                client.inbox().into_iter().partition(|got| matches!(got, Got::Publish(_)));
            (replies, messages, client.is_closed())
        };
        let whole = answers(&mut || usize::MAX);
        assert!(whole.0.len() + whole.1.len() > 5, "seed {seed}");
        for most in [2, 40, 3000] {
            assert!(answers(&mut || 1 + dice.below(most)) == whole, "seed {seed}");
        }
    }
}

/// What one client says to itself, perhaps ending in a faulty packet.
fn monologue(dice: &mut Dice) -> Vec<u8> {
    let version = dice.pick(&VERSIONS);
    let mut stream = hello("a").version(version).will(msg("w", "x").sized(200)).encode();
    for id in 1..20 {
        let topic = dice.pick(&["a", "b", "a/b"]);
        let mut filters = FilterList::default();
        filters.push(dice.pick(&["#", "a/+", "b"]), Default::default());
        let (subscribe, unsubscribe) = (
            filters.subscribe(packet_id(id), Properties::NONE),
            filters.unsubscribe(packet_id(id), Properties::NONE),
        );
        stream.extend(match dice.below(8) {
            0 | 1 => encode(Packet::Subscribe(subscribe), version),
            2 => encode(Packet::Unsubscribe(unsubscribe), version),
            3 => encode(Packet::PingReq, version),
            _ => {
                let message = msg(topic, id).qos(dice.pick(&[0, 1, 2])).id(id);
                let message = message.sized(dice.pick(&[0, 0, 5, 120, 130, 2100]));
                if dice.one_in(3) { message.retained() } else { message }.encode(version)
            }
        });
    }
    stream.extend(dice.pick(&[&b""[..], b"\xe0\x00", b"\x30\xff\xff\xff\xff", b"\x36\x01x"]));
    stream
}

#[test]
fn every_acknowledged_message_reaches_the_lasting_subscribers_in_order() {
    let (mut promises, mut holds) = (0, 0);
    for seed in 0..40 {
        println!("seed {seed}");
        let mut history = History::new(seed);
        for _ in 0..300 {
            history.step();
            holds += history.net.usage().held_publishers;
        }
        promises += history.check();
    }
    assert!(promises > 2000 && holds > 200, "too tame: {promises} promises, {holds} holds");
}

/// The first actors keep one session and one subscription from start to end.
const FAITHFUL: [(&str, u8); 3] = [("t/#", 1), ("t/+", 2), (CREW, 1)];
const CREW: &str = "$share/crew/t/#";
const ACTORS: usize = 8;
const TOPICS: [&str; 3] = ["t/a", "t/b", "other"];
/// Those that the other actors come and go from.
const FILTERS: [&str; 5] = ["#", "t/a", "other", "$share/rest/#", CREW];
/// Marks the messages that came through [`CREW`].
const CREW_ID: u32 = 7;

struct History {
    net: Net,
    dice: Dice,
    /// Every connection that there has been, with its actor.
    connections: Vec<(usize, Client)>,
    /// Each actor's latest.
    current: [usize; ACTORS],
    /// The QoS 1 and 2 publishes on `t/`, by connection and packet id. Payloads count up.
    published: BTreeMap<(usize, u16), usize>,
    count: u16,
}

impl History {
    fn new(seed: u8) -> Self {
        let mut dice = Dice::new(seed);
        let net = Net::with(|settings| {
            settings.queue_budget = dice.pick(&[16, 64, 256]) * KIB;
            settings.qos0_budget = dice.pick(&[8, 256]) * KIB;
            settings.max_parked_bytes = dice.pick(&[16, 256]) * KIB;
            settings.retained_budget = dice.pick(&[4, 256]) * KIB;
            settings.max_inflight_bytes = dice.pick(&[None, Some(4 * KIB)]);
            settings.queue_qos0_messages = dice.one_in(3);
            settings.abandon_after = None;
        });
        let (connections, published) = Default::default();
        let mut history =
            Self { net, dice, connections, current: [0; ACTORS], published, count: 0 };
        (0..ACTORS).for_each(|actor| history.reconnect(actor));
        for (actor, (text, qos)) in FAITHFUL.into_iter().enumerate() {
            history.connections[actor].1.subscribe([Self::filter(text, qos)]);
        }
        history
    }

    fn filter(text: &str, qos: u8) -> Filter {
        if text == CREW { filter(text, 1).id(CREW_ID) } else { filter(text, qos) }
    }

    /// Connects an actor anew, taking over if it is still connected.
    fn reconnect(&mut self, actor: usize) {
        let dice = &mut self.dice;
        // Only MQTT 5 shows which subscription a message came through.
        let version = if Self::may_join_crew(actor) { VERSIONS[2] } else { dice.pick(&VERSIONS) };
        let mut hello = hello(&format!("actor {actor}")).version(version);
        hello = match dice.below(3) {
            _ if actor < FAITHFUL.len() => hello.lasting(),
            0 => hello.expiry(dice.pick(&[1, 50])),
            _ => hello,
        };
        hello = hello.with(ReceiveMaximum(dice.pick(&[1, 3, 500])));
        if dice.one_in(3) {
            let will = msg("other", "will").qos(dice.pick(&[0, 1, 2]));
            hello = hello.will(will.with(WillDelay(dice.pick(&[0, 2]))));
        }
        self.current[actor] = self.connections.len();
        self.connections.push((actor, self.net.connect(hello)));
    }

    fn may_join_crew(actor: usize) -> bool {
        (2..6).contains(&actor)
    }

    fn step(&mut self) {
        let actor = self.dice.below(ACTORS);
        let (dice, connection) = (&mut self.dice, self.current[actor]);
        let client = &self.connections[connection].1;
        let text = dice.pick(&FILTERS[..FILTERS.len() - usize::from(!Self::may_join_crew(actor))]);
        let fickle = actor >= FAITHFUL.len();
        match dice.below(20) {
            0..10 if client.is_closed() => self.reconnect(actor),
            0 => self.reconnect(actor),
            1 if dice.one_in(2) => client.hang_up(),
            1 => client.disconnect(),
            2 | 3 => client.stall(),
            4 => client.read(dice.below(5000)),
            5 => client.resume(),
            6 if dice.one_in(4) => client.set_acknowledging(false),
            7 | 8 if fickle => _ = client.subscribe([Self::filter(text, dice.pick(&[0, 1, 2]))]),
            9 if fickle => _ = client.unsubscribe(&[text]),
            10 => self.net.wait_ms(dice.pick(&[1, 70, 70, 1500, 1500, 32_000])),
            _ => {
                let burst: Vec<_> = (0..=dice.below(6)).map(|_| self.message(connection)).collect();
                self.connections[connection].1.publish_all(burst);
            }
        }
    }

    fn message(&mut self, connection: usize) -> Message {
        let dice = &mut self.dice;
        self.count += 1;
        let (topic, qos) = (dice.pick(&TOPICS), dice.pick(&[0, 1, 2]));
        let message = msg(topic, self.count).qos(qos).id(self.count);
        let mut message = message.sized(dice.pick(&[0, 0, 0, 300, 300, 2500]));
        message.retain = dice.one_in(5);
        if topic == "other" {
            message = message.with(MessageExpiry(dice.pick(&[1, 100])));
        } else if qos > 0 {
            self.published.insert((connection, self.count), self.count.into());
        }
        message
    }

    /// Lets everything drain and checks what arrived. Returns how many messages were promised.
    fn check(mut self) -> usize {
        self.connections.iter().for_each(|(_, client)| client.hang_up());
        (0..FAITHFUL.len()).for_each(|actor| self.reconnect(actor));
        // Ending the other sessions returns what they took from the crew.
        for actor in FAITHFUL.len()..ACTORS {
            self.net.connect(&*format!("actor {actor}")).disconnect();
        }

        let (mut promised, mut crew) = (Vec::new(), BTreeSet::new());
        let mut received = [const { Vec::new() }; 2];
        for (connection, (actor, client)) in self.connections.iter().enumerate() {
            for got in client.inbox() {
                match got {
                    Got::Ack(AckKind::PubAck | AckKind::PubRec, id, ReasonCode::Success) => {
                        promised.extend(
                            self.published.get(&(connection, id)).map(|&n| (connection, n)),
                        );
                    }
                    Got::Publish(message)
                        if message.properties().contains(&SubscriptionId(CREW_ID)) =>
                    {
                        crew.insert(message.text());
                    }
                    Got::Publish(message) if *actor < 2 => received[*actor].push(message),
                    _ => {}
                }
            }
        }
        for messages in received {
            let mut places = BTreeMap::new();
            for (place, message) in messages.iter().enumerate() {
                let &mut (first, id) = places.entry(message.text()).or_insert((place, message.id));
                assert!(first == place || message.dup && message.id == id, "{message:?} again");
            }
            let arrival = |&(connection, number): &(usize, usize)| {
                let place = places.get(&number.to_string());
                (connection, place.unwrap_or_else(|| panic!("{number} was lost")).0)
            };
            assert!(promised.iter().map(arrival).collect::<Vec<_>>().is_sorted());
        }
        for (_, number) in &promised {
            assert!(crew.contains(&number.to_string()), "{number} reached none of the crew");
        }
        assert_eq!(self.net.usage().queued_bytes, 0);
        promised.len()
    }
}

struct Dice(TestRng);

impl Dice {
    fn new(seed: u8) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]))
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
