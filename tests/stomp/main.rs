//! STOMP clients and MQTT clients on the same broker, over real sockets.

#[path = "../support/mod.rs"]
mod support;

mod acks;
mod connections;
mod durable;
mod messages;
mod pressure;
mod queues;
mod transactions;
mod transports;

use std::net::SocketAddr;

use culex::{Config, Listener};

use self::support::peer::Peer;
use self::support::server::{LoggedServer, config, listener};
use self::support::socket::dial;
use self::support::stomp::Stomp;
use self::support::{Message, msg};

/// A server with an MQTT listener, and then one for STOMP.
struct Broker(LoggedServer);

impl Broker {
    fn new() -> Self {
        Self::with(|_| ())
    }

    fn with(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = config(listener(|_| ()));
        config.listeners.push(listener(|it| it.stomp = true));
        change(&mut config);
        Self(LoggedServer::with_config(config))
    }

    fn with_listener(change: impl FnOnce(&mut Listener)) -> Self {
        Self::with(|config| change(&mut config.listeners[1]))
    }

    fn address(&self) -> SocketAddr {
        self.0.addresses[1]
    }

    fn dial(&self) -> Stomp {
        Stomp::on(dial(self.address()))
    }

    fn stomp(&self, headers: &str) -> Stomp {
        Stomp::connect(self.address(), headers)
    }

    fn mqtt(&self) -> Peer {
        Peer::on(self.0.dial()).greet("").unwrap()
    }

    /// Publishes each text at QoS 1.
    fn publish<T: ToString>(&self, topic: &str, texts: impl IntoIterator<Item = T>) {
        let messages: Vec<Message> = texts.into_iter().map(|it| msg(topic, it).qos(1)).collect();
        assert_eq!(self.mqtt().publish_all(messages.clone()), messages.len());
    }
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
