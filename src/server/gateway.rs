//! What a cluster's node does with a connection's first bytes, before any broker sees them.
//!
//! A standby gives a client to the forwarder. The owner reads a tunnel's header, and from then on
//! serves the tunnel as it would the client itself.

use std::io::IoSlice;
use std::sync::Arc;

use mio::{Registry, Token};
use tokio::sync::watch;

use super::Listener;
use super::acceptors::Acceptors;
use super::streams::{Arrival, ClientStreams};
use crate::broker::{Broker, ConnectionHandle, Introduction, LinkId, Links, Peer};
use crate::cluster::node::Node;
use crate::cluster::tunnel::{
    Answer, Detached, ForwardedClient, ListenerName, Purpose, RulesDigest,
};
use crate::transport::tls::Acceptor;

pub(super) struct Gateway {
    node: Node,
    /// One for each listener, in the same order.
    lanes: Vec<Lane>,
    /// What the other nodes call each listener. The one that they connect to comes last, and has
    /// no name.
    names: Vec<ListenerName>,
}

/// The clients of one listener that are being forwarded. Each watches the listener's TLS files, and
/// is disconnected when this is dropped.
struct Lane {
    listener: Listener,
    files: watch::Sender<Option<Arc<Acceptor>>>,
}

impl Gateway {
    pub(super) fn new(node: Node, acceptors: &Acceptors) -> Self {
        let mut gateway = Self { node, lanes: Vec::new(), names: Vec::new() };
        gateway.follow_listeners(acceptors);
        gateway
    }

    /// Brings the forwarded clients under the listeners as a reload or a renewal has left them.
    pub(super) fn follow_listeners(&mut self, acceptors: &Acceptors) {
        let mut old = std::mem::take(&mut self.lanes);
        let for_clients = acceptors.configs().filter(|(listener, _)| !listener.is_for_nodes);
        self.names = ListenerName::of_all(for_clients.map(|(it, rules)| (it.port, rules)));
        for (index, (listener, _)) in acceptors.configs().enumerate() {
            let stays = |it: &Lane| {
                listener.binds_as(&it.listener) && listener.admits_clients_of(&it.listener)
            };
            let files =
                old.iter().position(stays).map(|at| old.swap_remove(at).files).unwrap_or_default();
            let current = acceptors.transport(index).certificates().map(|it| it.current());
            // A client looks at the files before each read and write, so none needs waking.
            files.send_if_modified(|files| {
                *files = current;
                false
            });
            self.lanes.push(Lane { listener: listener.clone(), files });
        }
    }

    pub(super) fn rules_digest(&self) -> RulesDigest {
        ListenerName::digest_of(&self.names)
    }

    pub(super) fn turn(
        &self,
        is_owner: bool,
        acceptors: &Acceptors,
        streams: &mut ClientStreams,
        broker: &mut Broker,
        registry: &Registry,
    ) {
        while let Some(Arrival { token, connection, listener, bytes }) = streams.next_arrival() {
            let Some(&name) = self.names.get(listener) else {
                let purpose = Purpose::decode(&bytes).ok_or(Answer::Unknown);
                let purpose =
                    purpose.and_then(|it| is_owner.then_some(it).ok_or(Answer::NotServing));
                self.take_tunnel(
                    (token, connection),
                    purpose,
                    acceptors,
                    streams,
                    broker,
                    registry,
                );
                continue;
            };
            let Introduction { peer, username } = broker.give_up(connection);
            let address = if let Some(Peer::Ip(address)) = peer { Some(address) } else { None };
            let who = ForwardedClient { listener: name, address, username };
            if let Some((socket, stack)) = streams.detach(token, registry) {
                let (detached, files) =
                    (Detached { socket, stack, input: bytes }, &self.lanes[listener].files);
                self.node.forwarder().forward(detached, who, files.subscribe());
            }
        }
        streams.set_forwarded(self.lanes.iter().map(|lane| lane.files.receiver_count()));
    }

    fn take_tunnel(
        &self,
        (token, connection): (Token, ConnectionHandle),
        purpose: Result<Purpose, Answer>,
        acceptors: &Acceptors,
        streams: &mut ClientStreams,
        broker: &mut Broker,
        registry: &Registry,
    ) {
        // A new socket has room for so short a line.
        let answer = |streams: &mut ClientStreams, answer: Answer| {
            streams.write(LinkId(token.0), &[IoSlice::new(&answer.encode())]);
        };
        match purpose {
            Ok(Purpose::Client(ForwardedClient { listener, address, username })) => {
                let Some(listener) = listener.find_in(&self.names) else {
                    broker.give_up(connection);
                    return answer(streams, Answer::NoListener);
                };
                let peer = address.map_or(Peer::Unix, Peer::Ip);
                broker.redirect(connection, acceptors.listener_id(listener), peer);
                broker.introduce(connection, Introduction { peer: Some(peer), username });
                answer(streams, Answer::Accepted);
                return streams.admit(token, listener);
            }
            Ok(Purpose::Admin(limits)) => match self.node.admin() {
                Some(serve) => {
                    answer(streams, Answer::Accepted);
                    if let Some((socket, stack)) = streams.detach(token, registry) {
                        serve(Detached { socket, stack, input: Vec::new() }, limits);
                    }
                }
                None => answer(streams, Answer::Unknown),
            },
            Ok(Purpose::Probe) if self.node.unready().is_none() => {
                answer(streams, Answer::Accepted)
            }
            Ok(Purpose::Probe) => answer(streams, Answer::NotServing),
            Err(refusal) => answer(streams, refusal),
        }
        broker.give_up(connection);
    }
}
