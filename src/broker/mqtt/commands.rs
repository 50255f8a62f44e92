//! Commands to the user database, as clients of Mosquitto's dynamic security publish them.
//!
//! The broker only checks the permission. Its caller carries the commands out. Until their reply,
//! the publish is not acknowledged and the client's next packets wait.

use arcstr::ArcStr;

use super::Handler;
use crate::broker::base::ConnectionId;
use crate::broker::link::{ConnectedClient, LinkId};
use crate::broker::routing::rules;
use crate::codec::{Ack, AckKind, PacketId, QoS};
use crate::message::MessageRef;
use crate::shards::ShardId;
use crate::topic::TopicName;

const COMMANDS: &[u8] = b"$CONTROL/dynamic-security/v1";
const RESPONSES: &[u8] = b"$CONTROL/dynamic-security/v1/response";

/// A message with commands, from a client that may send them.
pub struct Command {
    /// What the reply must name.
    pub id: CommandId,
    /// The sender's client id.
    pub client_id: ArcStr,
    /// The sender's user name.
    pub username: Option<ArcStr>,
    /// The commands, which may hold passwords.
    pub payload: Vec<u8>,
}

impl Command {
    /// Who has sent the commands, for the log.
    pub fn actor(&self) -> String {
        format!("{}/{}", self.client_id, self.username.as_deref().unwrap_or("(null)"))
    }
}

/// The publish that a [`Command`] came in.
#[derive(Clone, Copy, Debug)]
pub struct CommandId {
    /// The broker's shard and epoch, which tell it apart from the others of a cluster's node.
    broker: (ShardId, u64),
    connection: ConnectionId,
    link: LinkId,
    qos: QoS,
    packet_id: Option<PacketId>,
}

impl CommandId {
    /// The shard and the epoch of the broker that the reply is for.
    pub fn broker(self) -> (ShardId, u64) {
        self.broker
    }
}

/// The outcome of a [`Command`].
pub struct CommandReply {
    /// See [`Command::id`].
    pub id: CommandId,
    /// What is published to the topic for responses.
    pub payload: Vec<u8>,
}

impl Handler<'_> {
    /// Takes a message if it has commands that its client may give, and returns whether it did.
    #[cold]
    pub(super) fn take_command(
        &mut self,
        client: ConnectedClient,
        message: &MessageRef<'_>,
        packet_id: Option<PacketId>,
    ) -> bool {
        let (cx, session) = (&mut self.cx, &self.sessions[client.session]);
        let (connection, qos) = (&cx.connections[client.connection], message.qos);
        let is_repeat =
            qos == QoS::ExactlyOnce && packet_id.is_some_and(|id| session.has_received(id));
        let is_taken = message.topic.as_bytes() == COMMANDS
            && cx.listeners.users_of(&cx.listeners[connection.listener()]).is_some()
            && session
                .access()
                .is_some_and(|it| it.may_write(message.topic, rules::flags(message)))
            && rules::check_payload(cx.settings, message.payload).is_ok()
            && !is_repeat;
        if is_taken {
            let shard = self.sessions.peers().map_or(ShardId::FIRST, |peers| peers.own());
            self.scratch.commands.push(Command {
                id: CommandId {
                    broker: (shard, cx.journal.epoch()),
                    connection: client.connection,
                    link: connection.link(),
                    qos,
                    packet_id,
                },
                client_id: session.client_id().clone(),
                username: session.identity().username.clone(),
                payload: message.payload.into(),
            });
            cx.connections.begin_wait(client.connection);
        }
        is_taken
    }

    /// Publishes the response, and acknowledges the commands if their client is still there.
    pub(in crate::broker) fn finish_command(&mut self, reply: CommandReply) {
        let Self { cx, topics, sessions, router, .. } = self;
        let CommandId { connection, link, qos, packet_id, .. } = reply.id;
        if let Some(client) = cx.connections.on_link(connection, link).and_then(|it| it.client()) {
            cx.connections.end_wait(connection);
            if let Some(id) = packet_id {
                if qos == QoS::ExactlyOnce {
                    sessions.receive_qos2(cx, client, id);
                }
                sessions.acknowledge(cx, client, Ack::new(AckKind::first_for(qos), id));
            }
        }
        let topic = TopicName::from_checked(RESPONSES);
        let response = MessageRef::plain(topic, &reply.payload, QoS::AtMostOnce, false);
        cx.fuel.spend_bytes(reply.payload.len());
        router.announce_message(cx, topics, sessions, response);
    }
}
