//! The client's machine and the broker's core, with a link between them, in virtual time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use culex::client::machine::{Machine, News, Order, Request};
use culex::client::{Error, Message, Options, Outcome, Status, Subscription};
use culex::codec::{Frame, Packet, Version};

use crate::rig::{ms, number};
use crate::support::{self, KIB, Net};

pub(crate) const CLIENT_ID: &str = "device";
pub(crate) const STEP: u64 = 50;
/// What the link takes that it has not delivered.
const BUFFER: usize = 4 * KIB;

pub(crate) struct Sim<'a> {
    net: &'a Net,
    pub(crate) machine: Machine<usize>,
    pub(crate) now: Instant,
    link: Option<Link>,
    pub(crate) is_reachable: bool,
    /// The bytes that cross in a step: to the broker, and from it.
    pub(crate) rates: (usize, usize),
    /// How each request has ended, and when.
    pub(crate) outcomes: Vec<Option<(Outcome, Instant)>>,
    /// When a link first took a byte of the message with that number, of those that went whole.
    pub(crate) first_sent: HashMap<usize, Instant>,
    /// The number and packet id of each whole PUBLISH.
    pub(crate) sent: Vec<(usize, u16)>,
    pub(crate) messages: Vec<Message>,
    pub(crate) statuses: Vec<(Status, Instant)>,
}

struct Link {
    far: support::Client,
    up: Vec<u8>,
    down: Vec<u8>,
    /// The start of a packet that the link has taken, and when it took the first byte.
    overheard: (Vec<u8>, Instant),
}

pub(crate) const FAST: (usize, usize) = (usize::MAX, usize::MAX);

impl<'a> Sim<'a> {
    /// A client that is connected.
    pub(crate) fn new(net: &'a Net, seed: u64, change: impl FnOnce(&mut Options)) -> Self {
        let (mut options, now) = (Options::new("broker").unwrap(), Instant::now());
        options.client_id = CLIENT_ID.into();
        change(&mut options);
        let mut sim = Self {
            net,
            machine: Machine::new(options, seed, now).unwrap(),
            now,
            link: None,
            is_reachable: true,
            rates: FAST,
            outcomes: Vec::new(),
            first_sent: HashMap::new(),
            sent: Vec::new(),
            messages: Vec::new(),
            statuses: Vec::new(),
        };
        sim.run(4 * STEP);
        assert!(sim.machine.is_connected());
        sim
    }

    /// Returns the request's index.
    pub(crate) fn submit(&mut self, request: Request, deadline: Duration) -> usize {
        let index = self.outcomes.len();
        self.outcomes.push(None);
        self.machine.submit(request, self.now.checked_add(deadline), index, self.now);
        self.collect();
        index
    }

    pub(crate) fn publish(&mut self, message: Message) -> usize {
        self.submit(Request::Publish(message), self.machine.options().deadline)
    }

    pub(crate) fn subscribe(&mut self, filter: &str) {
        let index = self.submit(Request::Subscribe(Subscription::new(filter)), Duration::MAX);
        self.run(4 * STEP);
        assert_eq!(self.outcome(index), Some(Outcome::Acknowledged));
    }

    pub(crate) fn outcome(&self, index: usize) -> Option<Outcome> {
        self.outcomes[index].clone().map(|(outcome, _)| outcome)
    }

    pub(crate) fn received(&self) -> Vec<usize> {
        self.messages.iter().map(|message| number(&message.payload)).collect()
    }

    /// Each cause, with its time.
    pub(crate) fn disconnections(&self) -> Vec<(Error, Instant)> {
        let loss = |(status, at): &(Status, Instant)| match status {
            Status::Disconnected { cause, .. } => Some((cause.clone(), *at)),
            _ => None,
        };
        self.statuses.iter().filter_map(loss).collect()
    }

    /// Both ends see the link end, and what is in it is lost.
    pub(crate) fn reset(&mut self) {
        if let Some(link) = self.link.take() {
            link.far.hang_up();
            self.machine.link_down(Error::Closed, self.now);
        }
    }

    pub(crate) fn go_offline(&mut self) {
        self.is_reachable = false;
        self.reset();
    }

    pub(crate) fn heal(&mut self) {
        (self.is_reachable, self.rates) = (true, FAST);
    }

    /// The broker forgets the client's session.
    pub(crate) fn wipe_session(&self) {
        self.net.connect(CLIENT_ID).disconnect();
    }

    pub(crate) fn run(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds / STEP {
            self.net.wait_ms(STEP);
            self.now += ms(STEP);
            self.carry();
            self.machine.tick(self.now);
            self.obey();
            self.collect();
            self.transmit();
            self.collect();
        }
    }

    fn carry(&mut self) {
        let Some(Link { far, up, down, .. }) = &mut self.link else { return };
        let crossing: Vec<_> = up.drain(..up.len().min(self.rates.0)).collect();
        far.send(&crossing);
        if !crossing.is_empty() && !up.is_empty() {
            self.machine.link_moved(self.now);
        }
        down.extend(far.take_bytes());
        let crossing: Vec<_> = down.drain(..down.len().min(self.rates.1)).collect();
        if !crossing.is_empty() {
            self.machine.receive(&crossing, self.now);
        } else if far.is_closed() && self.rates.1 > 0 {
            self.machine.link_down(Error::Closed, self.now);
        }
    }

    fn obey(&mut self) {
        while let Some(order) = self.machine.next_order() {
            match order {
                Order::Dial if self.is_reachable => {
                    let (far, overheard) = (self.net.open().raw(), (Vec::new(), self.now));
                    self.link = Some(Link { far, up: Vec::new(), down: Vec::new(), overheard });
                    self.machine.link_up(self.now);
                }
                Order::Dial => self.machine.link_down(Error::Closed, self.now),
                // A broker behind a dead link does not hear of it.
                Order::HangUp { .. } if self.rates.0 == 0 => self.link = None,
                Order::HangUp { .. } => self.link.take().iter().for_each(|it| it.far.hang_up()),
                Order::Finish => {}
            }
        }
    }

    fn transmit(&mut self) {
        let Some(Link { up, overheard: (heard, since), .. }) = &mut self.link else { return };
        let version: Version = self.machine.options().version;
        self.machine.transmit(self.now, |bytes| {
            let taken = &bytes[..bytes.len().min(BUFFER - up.len())];
            if heard.is_empty() {
                *since = self.now;
            }
            up.extend(taken);
            heard.extend(taken);
            while let Some(frame) = Frame::parse(heard).unwrap() {
                if let Packet::Publish(publish) = Packet::decode(frame, version).unwrap() {
                    let number = number(publish.payload);
                    self.first_sent.entry(number).or_insert(*since);
                    self.sent.push((number, publish.delivery.id().map_or(0, |id| id.get())));
                }
                heard.drain(..frame.bytes().len());
                *since = self.now;
            }
            taken.len()
        });
    }

    fn collect(&mut self) {
        for (index, outcome) in self.machine.settled() {
            assert_eq!(self.outcomes[index].replace((outcome, self.now)), None, "it ends twice");
        }
        while let Some(news) = self.machine.next_news() {
            match news {
                News::Status(status) => self.statuses.push((status, self.now)),
                News::Message(message, claim) => {
                    self.messages.push(message);
                    claim.into_iter().for_each(|claim| self.machine.acknowledge(claim));
                }
            }
        }
    }
}
