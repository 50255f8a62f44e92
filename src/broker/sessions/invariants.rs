//! What always holds between two operations, among sessions, groups, backlogs and the parts below.

use super::Sessions;
use crate::broker::base::{Budget, Recipient};
use crate::broker::link::Connections;
use crate::broker::topics::Subscriptions;

impl Sessions {
    /// Panics unless all of it holds. The cost is in proportion to all that the sessions hold.
    pub(crate) fn check_invariants(
        &self,
        connections: &Connections,
        subscriptions: &Subscriptions,
        budget: &Budget,
    ) {
        let all = &self.all;
        all.sessions.check_invariants();
        all.groups.check_invariants(subscriptions);
        all.backlogs.check_invariants();
        self.loads.check_invariants(&all.backlogs);
        self.overload.check_invariants(all);
        self.check_sessions(connections, subscriptions);
        self.check_groups();
        self.check_backlogs(budget);
        for recipient in subscriptions.recipients() {
            let exists = match recipient {
                Recipient::Session(id) => all.sessions.get(id).is_some(),
                Recipient::Group(id) => all.groups.get(id).is_some(),
                Recipient::Channel(id) => all.peers().others().contains(id.shard()),
            };
            assert!(exists, "{recipient:?} has gone, and is still subscribed");
        }
    }

    fn check_sessions(&self, connections: &Connections, subscriptions: &Subscriptions) {
        let mut online = 0;
        for (id, session) in self.all.sessions.iter() {
            session.in_flight.check_invariants();
            // A session and its connection name each other.
            if let Some(connection) = session.connection {
                assert_eq!(connections[connection].session(), Some(id));
                online += 1;
            }
            // A session that has ended holds no messages, and the reaper will free it.
            if session.has_ended() {
                assert!(session.backlog.is_none(), "{id:?} has ended, and has a backlog");
                assert!(self.reaper.has_session(id), "{id:?} is never freed");
                continue;
            }
            // An offline session keeps its unacknowledged messages in its backlog.
            let copies = session.in_flight.copies();
            assert!(session.connection.is_some() || copies == 0, "{id:?} is offline, with copies");
            let count =
                subscriptions.of(Recipient::Session(id)).count() + self.all.groups.of(id).count();
            assert_eq!(session.subscription_count(), count, "the subscriptions of {id:?}");
        }
        assert_eq!(online, connections.open_count(), "a connection has no session");
    }

    fn check_groups(&self) {
        for (id, group) in self.all.groups.from(0) {
            let online = group.members().filter(|&member| self[member].connection.is_some());
            assert_eq!(group.online, online.count(), "the online members of {id:?}");
            // No member may take a new message past those that wait.
            let has_backlog = self.all.queued(Recipient::Group(id)) > 0;
            assert!(!has_backlog || group.is_blocked(), "{id:?} has a backlog and a rotation");
            // A member that the group has passed over knows that it must ask to come back.
            for member in group.members().filter(|&it| group.blocked_options(it).is_some()) {
                assert!(self[member].blocked, "{member:?} never rejoins {id:?}");
            }
        }
    }

    fn check_backlogs(&self, budget: &Budget) {
        let all = &self.all;
        let (mut waiting, mut unacked) = (self.reaper.messages(), 0);
        for (id, backlog) in all.backlogs.iter() {
            assert_eq!(all.backlog_id(backlog.recipient), Some(id), "{id:?} has no recipient");
            waiting += backlog.reliable.len() + backlog.lossy.len();
            unacked += backlog.unacked_ids().count();
        }
        let sessions = all.sessions.iter().filter(|(_, session)| session.backlog.is_some());
        let groups = all.groups.from(0).filter(|(_, group)| group.backlog.is_some());
        let peers = all.peers.iter().flat_map(|peers| peers.channel_ids().map(|id| &peers[id]));
        let channels = peers.filter(|channel| channel.backlog.is_some());
        assert_eq!(
            sessions.count() + groups.count() + channels.count(),
            all.backlogs.len(),
            "a backlog has gone"
        );
        let counted = budget.queued().waiting().get() + budget.qos0().waiting().get();
        assert_eq!((counted, budget.unacked().used()), (waiting, unacked), "the queued messages");
    }
}
