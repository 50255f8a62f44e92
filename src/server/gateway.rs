//! Where a node's front loop sends each connection: to a shard's loop, or to another node.
//!
//! A client goes by its CONNECT, and a tunnel from another node by its header.

use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;
use std::sync::Arc;

use mio::{Registry, Token};
use tokio::sync::watch;

use super::Listener;
use super::acceptors::Acceptors;
use super::filters::TunnelState;
use super::passed::Passed;
use super::shard_loops::{ShardLoop, ShardLoops};
use super::streams::{ClientStreams, NewTunnel};
use crate::broker::{Arrival, Broker, Introduction, LinkId, Links, Peer};
use crate::cluster::node::Node;
use crate::cluster::tunnel::{
    Answer, Detached, ForwardedClient, ListenerName, Purpose, RulesDigest,
};
use crate::shards::{ShardCount, ShardId};
use crate::transport::tls::Acceptor;

pub(super) struct Gateway {
    node: Node,
    /// One for each listener, in the same order.
    lanes: Vec<Lane>,
    /// What the other nodes call each listener. The one that they connect to comes last, and has
    /// no name.
    names: Vec<ListenerName>,
    /// The clients of each shard that is busy, or that is about to get an owner.
    waiting: BTreeMap<ShardId, VecDeque<Arrival>>,
    /// How many clients have come without an id. They take the shards in turn.
    unnamed: usize,
}

/// Where connections are until the gateway sends them on.
pub(super) struct Lobby<'a> {
    pub(super) streams: &'a mut ClientStreams,
    pub(super) broker: &'a mut Broker,
    pub(super) registry: &'a Registry,
}

/// The clients of one listener that are being forwarded. Each watches the listener's TLS files, and
/// is disconnected when this is dropped.
struct Lane {
    listener: Listener,
    files: watch::Sender<Option<Arc<Acceptor>>>,
}

impl Gateway {
    pub(super) fn new(node: Node, acceptors: &Acceptors) -> Self {
        let (lanes, names, waiting, unnamed) = Default::default();
        let mut gateway = Self { node, lanes, names, waiting, unnamed };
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

    /// Sends on what has arrived, and returns whether any clients have to wait.
    pub(super) fn turn(
        &mut self,
        count: Option<ShardCount>,
        loops: &ShardLoops,
        lobby: &mut Lobby<'_>,
    ) -> bool {
        while let Some(tunnel) = lobby.streams.next_tunnel() {
            self.take_tunnel(tunnel, loops, lobby);
        }
        for arrival in lobby.broker.arrivals() {
            let Some(count) = count else {
                self.forward(&arrival, None, lobby);
                continue;
            };
            let shard = arrival.shard.unwrap_or_else(|| self.any_shard(count));
            self.waiting.entry(shard).or_default().push_back(arrival);
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&shard, clients| {
            if let Some(target) = self.loop_of(shard, loops) {
                while !target.is_busy()
                    && let Some(arrival) = clients.pop_front()
                {
                    lobby.take(&arrival).into_iter().for_each(|client| target.pass(client));
                }
            } else if !self.node.holds_clients(shard) {
                clients.drain(..).for_each(|arrival| self.forward(&arrival, Some(shard), lobby));
            }
            !clients.is_empty()
        });
        self.waiting = waiting;
        let others = lobby.streams.recount_others();
        for (listener, lane) in self.lanes.iter().enumerate() {
            // Each forwarded client has its own socket and its tunnel's.
            let forwarded = lane.files.receiver_count();
            others.insert(listener, forwarded, 2 * forwarded);
        }
        loops.add_counts(others);
        !self.waiting.is_empty()
    }

    /// Forgets the waiting clients whose connections have been closed.
    pub(super) fn forget_closed(&mut self, streams: &mut ClientStreams) {
        for clients in self.waiting.values_mut() {
            clients.retain(|arrival| streams.is_open(Token(arrival.link.0)));
        }
    }

    fn loop_of<'a>(&self, shard: ShardId, loops: &'a ShardLoops) -> Option<&'a ShardLoop> {
        loops.get(shard).filter(|_| self.node.serving().contains(shard))
    }

    /// A shard for a client that lets the broker choose its id: this node's own, or one that is up.
    fn any_shard(&mut self, count: ShardCount) -> ShardId {
        let mut shards = self.node.serving();
        if shards.is_empty() {
            shards = count.all().iter().filter(|&it| self.node.outage(it).is_none()).collect();
        }
        self.unnamed = self.unnamed.wrapping_add(1);
        shards.iter().nth(self.unnamed % shards.len().max(1)).unwrap_or(ShardId::FIRST)
    }

    fn forward(&self, arrival: &Arrival, shard: Option<ShardId>, lobby: &mut Lobby<'_>) {
        let Some(mut client) = lobby.take(arrival) else { return };
        let (listener, username) = (client.listener, client.username.take());
        let address = if let Peer::Ip(address) = client.peer { Some(address) } else { None };
        // The owner translates a STOMP client's frames, from the first on.
        let stomp = client.filters.as_mut().and_then(|filters| filters.stomp.take());
        let speaks_stomp = stomp.is_some();
        stomp.into_iter().for_each(|it| client.input = it.translator.unread().to_vec());
        let who =
            ForwardedClient { listener: self.names[listener], address, username, speaks_stomp };
        let files = self.lanes[listener].files.subscribe();
        self.node.forwarder().forward(detach(client), (shard, who), files);
    }

    fn take_tunnel(&self, tunnel: NewTunnel, loops: &ShardLoops, lobby: &mut Lobby<'_>) {
        let NewTunnel { token, connection, header } = tunnel;
        let purpose = Purpose::decode(&header).ok_or(Answer::Unknown);
        let purpose = purpose.and_then(|it| self.check(&it, loops).map(|()| it));
        // A new socket has room for so short a line.
        let (link, answer) =
            (LinkId(token.0), *purpose.as_ref().err().unwrap_or(&Answer::Accepted));
        lobby.streams.write(link, &[IoSlice::new(&answer.encode())]);
        let Some(purpose) = purpose.ok().filter(|it| !matches!(it, Purpose::Probe(_))) else {
            lobby.broker.give_up(connection);
            return;
        };
        let Some(mut tunnel) = lobby.take(&Arrival { connection, link, shard: None }) else {
            return;
        };
        match purpose {
            Purpose::Client(
                shard,
                ForwardedClient { listener, address, username, speaks_stomp },
            ) => {
                let found = loops.get(shard).zip(listener.find_in(&self.names));
                let Some((target, rules_of)) = found else { return };
                if let Some(filters) = &mut tunnel.filters {
                    filters.tunnel = Some(TunnelState::For(rules_of as u16));
                    if speaks_stomp {
                        filters.add_stomp(lobby.broker.settings());
                    }
                }
                let peer = address.map_or(Peer::Unix, Peer::Ip);
                target.pass(Passed { rules_of, peer, username, ..tunnel });
            }
            Purpose::Admin(purpose) => {
                if let Some(serve) = self.node.admin() {
                    serve(detach(tunnel), purpose);
                }
            }
            Purpose::Parcels => self.node.receive_parcels(detach(tunnel)),
            Purpose::Call(call) => self.node.answer(detach(tunnel), call),
            Purpose::Probe(_) => {}
        }
    }

    /// Why a tunnel cannot be taken, if it cannot.
    fn check(&self, purpose: &Purpose, loops: &ShardLoops) -> Result<(), Answer> {
        let target = purpose.shard().map(|it| self.loop_of(it, loops).ok_or(Answer::NotServing));
        let is_busy = target.transpose()?.is_some_and(ShardLoop::is_busy);
        match purpose {
            Purpose::Client(..) if is_busy => Err(Answer::Busy),
            Purpose::Client(_, who) if who.listener.find_in(&self.names).is_none() => {
                Err(Answer::NoListener)
            }
            Purpose::Admin(..) if self.node.admin().is_none() => Err(Answer::Unknown),
            &Purpose::Probe(shard) if self.node.outage(shard).is_some() => Err(Answer::NotServing),
            _ => Ok(()),
        }
    }
}

impl Lobby<'_> {
    /// Takes a connection away from the loop and its broker, unless it has been closed.
    fn take(&mut self, arrival: &Arrival) -> Option<Passed> {
        let token = Some(Token(arrival.link.0)).filter(|&token| self.streams.is_open(token))?;
        let (Introduction { peer, username, .. }, input) =
            self.broker.give_up(arrival.connection)?;
        let (socket, filters, listener) = self.streams.detach(token, self.registry)?;
        Some(Passed { socket, filters, listener, rules_of: listener, peer: peer?, username, input })
    }
}

fn detach(Passed { socket, filters, input, .. }: Passed) -> Detached {
    Detached { socket, stack: filters.map(|filters| filters.stack).unwrap_or_default(), input }
}
