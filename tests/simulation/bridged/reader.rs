//! A subscriber with a lasting session, which takes each QoS 2 message once.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use culex::client::machine::{Machine, News, Order, Request};
use culex::client::{Error, Message, Options};

use super::node::{Node, Socket};

pub(super) struct Reader {
    machine: Machine<()>,
    socket: Option<Rc<RefCell<Socket>>>,
    /// Whether it reads nothing, so that its backlog grows.
    pub(super) is_asleep: bool,
    pub(super) messages: Vec<Message>,
}

impl Reader {
    pub(super) fn new(filter: &str, now: Instant) -> Self {
        let mut options = Options::new("mqtt://localhost").unwrap();
        (options.client_id, options.clean_start) = ("reader".into(), false);
        (options.session_expiry, options.keep_alive) = (Duration::MAX, Duration::ZERO);
        options.patience = Duration::from_secs(u32::MAX.into());
        options.connect_timeout = Duration::MAX;
        options.reconnect = Some((Duration::ZERO, Duration::ZERO));
        let mut machine = Machine::new(options, 0, now).unwrap();
        machine.submit(Request::Subscribe(filter.into()), None, (), now);
        Self { machine, socket: None, is_asleep: false, messages: Vec::new() }
    }

    /// Returns whether it did anything.
    pub(super) fn step(&mut self, node: &mut Node, now: Instant) -> bool {
        let is_quiet =
            |it: &Rc<RefCell<Socket>>| it.borrow().output.is_empty() && !it.borrow().is_closed;
        if self.is_asleep || self.socket.as_ref().is_some_and(is_quiet) {
            return false;
        }
        if let Some(socket) = &self.socket {
            let mut socket = socket.borrow_mut();
            self.machine.receive(&std::mem::take(&mut socket.output), now);
            if socket.is_closed {
                self.machine.link_down(Error::Closed, now);
            }
        }
        self.machine.tick(now);
        while let Some(order) = self.machine.next_order() {
            self.socket.take().iter().for_each(|it| it.borrow_mut().is_hung_up = true);
            if order == Order::Dial {
                self.socket = Some(node.accept());
                self.machine.link_up(now);
            }
        }
        while let Some(news) = self.machine.next_news() {
            if let News::Message(message, claim) = news {
                self.messages.push(message);
                claim.into_iter().for_each(|claim| self.machine.acknowledge(claim));
            }
        }
        if let Some(socket) = &self.socket {
            self.machine.transmit(now, |bytes| {
                socket.borrow_mut().input.extend(bytes);
                bytes.len()
            });
        }
        true
    }
}
