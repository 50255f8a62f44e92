//! What a program can ask of its broker, and do to it, through a [`Handle`].

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::handle::{Handle, LoopView};
use crate::broker::Peer;
use crate::broker::ops::{ActionError, ClientQuery, ClientSummary, Done, Presence};
use crate::codec::QoS;
use crate::shards::ShardId;
use crate::topic::TopicName;

/// The most clients that one visit to the loop lists.
const PAGE: usize = 1000;
/// How long the store may take to confirm a message, and how often it is asked.
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const STORE_POLL: Duration = Duration::from_millis(1);

/// A client that is connected, or whose session waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The client id.
    pub id: String,
    /// The user name, unless the client is anonymous.
    pub username: Option<String>,
    /// When the client connected, or `None` if it is offline.
    pub connected_at: Option<SystemTime>,
    /// Where the client is connected from, or last was, if that is known and was by TCP.
    pub address: Option<SocketAddr>,
    /// How many subscriptions the session has.
    pub subscriptions: usize,
    /// How many messages wait for the client.
    pub queued: usize,
}

/// Why a call on a [`Handle`] has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The broker has stopped, and did nothing.
    #[error("the broker has stopped")]
    Stopped,
    /// Another node of the broker's cluster owns a shard that the call needs, and nothing was done.
    #[error("this node does not own that shard of the cluster")]
    NotOwner,
    /// No client with that id is connected.
    #[error("that client is not connected")]
    NotConnected,
    /// The call can never succeed as it was made, for this reason.
    #[error("{0}")]
    Invalid(String),
    /// Nothing was published, because the limit with this keyword is reached. It may have room
    /// later.
    #[error("{0} leaves no room")]
    NoRoom(&'static str),
    /// The message was published, but a crash could take it back. The store did not confirm it
    /// within 30 seconds, or before the broker stopped.
    #[error("the message was published, but the store has not confirmed it")]
    Unconfirmed,
}

/// These calls block until the broker has answered, so a broker that is only
/// [bound](super::Server::bind) keeps them waiting until it runs.
impl Handle {
    /// The connected clients and the offline sessions, in the order of their ids.
    ///
    /// The broker goes on serving between two pages of the list, so a client that comes or goes
    /// meanwhile may be in it or not.
    ///
    /// ```
    /// let broker = culex::Server::start(culex::Config::local(0))?;
    /// let _client = culex::client::Client::connect(&format!("mqtt://{}", broker.address()))?;
    ///
    /// let clients = broker.handle().clients()?;
    /// assert!(clients[0].connected_at.is_some());
    /// broker.handle().disconnect(&clients[0].id)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn clients(&self) -> Result<Vec<ClientInfo>, ControlError> {
        let shards = self.shards().0.all().iter();
        let mut clients =
            shards.map(|it| self.clients_of(it)).collect::<Result<Vec<_>, _>>()?.concat();
        clients.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(clients)
    }

    fn clients_of(&self, shard: ShardId) -> Result<Vec<ClientInfo>, ControlError> {
        let (mut clients, mut after) = (Vec::new(), None::<String>);
        loop {
            let page = self.ask(shard, move |it| {
                it.broker.inspect().clients(&ClientQuery::default(), after.as_deref(), PAGE)
            })?;
            let present = page.items.into_iter().filter(|it| it.state != Presence::Gone);
            clients.extend(present.map(ClientInfo::of));
            after = page.next;
            if after.is_none() {
                return Ok(clients);
            }
        }
    }

    /// Closes a client's connection, and publishes its will. Its session follows its own expiry,
    /// and nothing keeps it from connecting again.
    pub fn disconnect(&self, client_id: &str) -> Result<(), ControlError> {
        let (shard, client_id) = (self.shards().0.shard_of(client_id), client_id.to_owned());
        self.ask(shard, move |it| it.broker.operate().disconnect(&client_id))?
            .map_err(ControlError::of)
    }

    /// Publishes a message whatever the ACL, and returns how many sessions and shared groups are
    /// subscribed to it. With a store, this returns once a crash can no longer take it back.
    /// In a cluster it reaches every shard, and the count is that of one.
    ///
    /// ```
    /// let broker = culex::Server::start(culex::Config::local(0))?;
    /// let subscribers = broker.handle().publish("lamp", "on", culex::QoS::AtLeastOnce, true)?;
    /// assert_eq!(subscribers, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn publish(
        &self,
        topic: &str,
        payload: impl Into<Vec<u8>>,
        qos: QoS,
        retain: bool,
    ) -> Result<usize, ControlError> {
        TopicName::new(topic.as_bytes()).map_err(|why| ControlError::Invalid(why.to_string()))?;
        let (topic, payload) = (topic.to_owned(), payload.into());
        let (_, shard) = self.shards();
        let done = self.ask(shard, move |it| {
            let topic = TopicName::from_checked(topic.as_bytes());
            it.broker.operate().publish(topic, &payload, qos, retain)
        })?;
        let (Done { outcome, ticket }, began) = (done.map_err(ControlError::of)?, Instant::now());
        loop {
            match self.ask(shard, move |it| it.broker.inspect().is_durable(ticket)) {
                Ok(true) => return Ok(outcome),
                Ok(false) if began.elapsed() < STORE_TIMEOUT => thread::sleep(STORE_POLL),
                Ok(false) | Err(_) => return Err(ControlError::Unconfirmed),
            }
        }
    }

    fn ask<T: Send + 'static>(
        &self,
        shard: ShardId,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Result<T, ControlError> {
        self.visit(shard, step).ok_or_else(|| {
            match self.is_stopped() || self.bindings().is_empty() {
                true => ControlError::Stopped,
                false => ControlError::NotOwner,
            }
        })
    }
}

impl ClientInfo {
    fn of(client: ClientSummary) -> Self {
        let date = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        Self {
            id: client.id,
            username: client.username,
            connected_at: client.connected_at.map(date),
            address: if let Some(Peer::Ip(address)) = client.address {
                Some(address)
            } else {
                None
            },
            subscriptions: client.subscriptions,
            queued: client.queued,
        }
    }
}

impl ControlError {
    fn of(error: ActionError) -> Self {
        match error {
            ActionError::Absent(_) => Self::NotConnected,
            ActionError::Invalid(why) => Self::Invalid(why),
            ActionError::NoRoom(limit) => Self::NoRoom(limit),
        }
    }
}
