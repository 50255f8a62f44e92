//! Finding out from a CONNECT which shard of a cluster has its session.

use super::Handler;
use crate::broker::base::{CloseReason, ConnectionId};
use crate::broker::link::{ConnectionHandle, LinkId};
use crate::codec::{Connect, Frame};
use crate::shards::{ShardCount, ShardId};

/// A connection whose CONNECT has come whole, to a broker that only directs logins.
pub struct Arrival {
    /// The connection.
    pub connection: ConnectionHandle,
    /// Its link.
    pub link: LinkId,
    /// The shard for the client's id. `None` if it has none, so that any shard can give it one.
    pub shard: Option<ShardId>,
}

impl Handler<'_> {
    /// Has a connection wait until the caller takes it away.
    pub(super) fn direct(
        &mut self,
        id: ConnectionId,
        frame: Frame<'_>,
        count: ShardCount,
    ) -> Result<(), CloseReason> {
        let (connect, connection) = (Connect::decode(frame)?, &self.cx.connections[id]);
        let policy = &self.cx.listeners[connection.listener()].policy;
        let client_id = match policy.username_from_certificate {
            _ if !policy.use_username_as_clientid => Some(connect.client_id),
            Some(_) => connection.credentials().and_then(|credentials| credentials.certified()),
            None => connect.username,
        };
        let shard = client_id.filter(|id| !id.is_empty()).map(|id| count.shard_of(id));
        let link = connection.link();
        self.scratch.arrivals.push(Arrival { connection: ConnectionHandle(id), link, shard });
        self.cx.connections.begin_wait(id);
        Ok(())
    }
}
