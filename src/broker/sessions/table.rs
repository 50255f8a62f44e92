//! Every session, with the index by client id and the timers of those that are offline.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::{Bound, Index, IndexMut};

use arcstr::ArcStr;

use super::session::{Expiry, Session};
use crate::arena::Arena;
use crate::broker::auth::{AuthMethod, ListenerId, ListenerTable};
use crate::broker::base::{Meter, SessionId, SessionTag, Timers};
use crate::time::Time;

#[derive(Default)]
pub(crate) struct SessionTable {
    arena: Arena<Session, SessionTag>,
    /// The sessions that have not ended. The map is ordered, so that neither growth nor a client's
    /// choice of id can make it slow.
    by_client_id: BTreeMap<ArcStr, SessionId>,
    /// The same sessions by user name, for as long as there is a user database.
    by_username: BTreeSet<(Option<ArcStr>, SessionId)>,
    timers: Timers<SessionId>,
    /// The key from which client ids are made up, and how many have been.
    secret: RandomState,
    assigned: u64,
}

impl SessionTable {
    pub(crate) fn find(&self, client_id: &str) -> Option<SessionId> {
        self.by_client_id.get(client_id).copied()
    }

    /// `None` for [`SessionId::MAX`], which stands for the broker itself.
    #[inline]
    pub(crate) fn get(&self, id: SessionId) -> Option<&Session> {
        self.arena.get(id)
    }

    /// The sessions that have not ended, in the order of their client ids.
    pub(crate) fn from(&self, start: Bound<&str>) -> impl Iterator<Item = SessionId> + use<'_> {
        self.by_client_id.range::<str, _>((start, Bound::Unbounded)).map(|(_, &id)| id)
    }

    /// How many sessions have not ended.
    pub(crate) fn len(&self) -> usize {
        self.by_client_id.len()
    }

    /// See [`Arena::page`].
    pub(crate) fn page(&self, number: usize) -> Option<impl Iterator<Item = SessionId>> {
        Some(self.arena.page(number)?.map(|(id, _)| id))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.arena.iter()
    }

    /// Adds a session for a client id that has none.
    pub(super) fn create(&mut self, client_id: &str, meter: &Meter) -> SessionId {
        let client_id = ArcStr::from(client_id);
        let id = self.arena.insert(Session::new(client_id.clone(), meter));
        self.by_client_id.insert(client_id, id);
        id
    }

    /// The sessions of a user or, with no name, the anonymous ones, from the id `first` on. Only
    /// those that have been [indexed](Self::index_user) are found.
    pub(crate) fn of_user(
        &self,
        username: Option<&ArcStr>,
        first: SessionId,
    ) -> impl Iterator<Item = SessionId> + use<'_> {
        let range = (username.cloned(), first)..=(username.cloned(), SessionId::MAX);
        self.by_username.range(range).map(|&(_, id)| id)
    }

    /// Lets a session be found by its user name, if there is a user database to need that.
    pub(super) fn index_user(&mut self, id: SessionId, listeners: &ListenerTable) {
        if listeners.has_users() {
            self.by_username.insert((self.arena[id].identity.username.clone(), id));
        }
    }

    /// Makes a session that of a user who has come through a listener.
    pub(super) fn identify(
        &mut self,
        id: SessionId,
        (username, verified_by): (Option<ArcStr>, Option<AuthMethod>),
        listener: ListenerId,
        listeners: &ListenerTable,
    ) {
        let who = &mut self.arena[id].identity;
        self.by_username.remove(&(std::mem::replace(&mut who.username, username), id));
        (who.listener, who.verified_by) = (listener, verified_by);
        self.index_user(id, listeners);
    }

    /// Ends an offline session, which frees its client id for a new one.
    pub(super) fn end(&mut self, id: SessionId) {
        self.set_timer(id, Time::NEVER);
        let session = &mut self.arena[id];
        session.expiry = Expiry::AT_ONCE;
        self.by_client_id.remove(&session.identity.client_id);
        self.by_username.remove(&(session.identity.username.clone(), id));
    }

    /// Gives a session another client id, which no session has.
    pub(super) fn rename(&mut self, id: SessionId, client_id: &str) {
        let (session, client_id) = (&mut self.arena[id], ArcStr::from(client_id));
        self.by_client_id.remove(&session.identity.client_id);
        session.identity.client_id = client_id.clone();
        session.recount();
        self.by_client_id.insert(client_id, id);
    }

    /// Forgets a session that has ended.
    pub(super) fn remove(&mut self, id: SessionId) {
        self.arena.remove(id);
    }

    /// A client id that nobody has, and that nobody can guess in order to take its session over.
    pub(super) fn unused_client_id(&mut self, prefix: &str) -> String {
        self.assigned += 1;
        let [high, low] = [0u8, 1].map(|half| self.secret.hash_one((self.assigned, half)));
        let hex = format!("{high:016X}{low:016X}");
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        format!("{prefix}{}", groups.join("-"))
    }

    pub(super) fn set_timer(&mut self, id: SessionId, at: Time) {
        let session = &mut self.arena[id];
        if session.alarm().at() != at {
            self.timers.set(id, &mut session.absence_mut().alarm, at);
        }
    }

    #[inline]
    pub(super) fn first_timer(&self) -> Option<(Time, SessionId)> {
        self.timers.first()
    }

    /// Panics unless the index has exactly the sessions that have not ended, and each offline
    /// session's timer fires in time.
    pub(super) fn check_invariants(&self) {
        self.timers.check_invariants(self.iter().map(|(id, session)| (id, session.alarm())));
        assert_eq!(self.len(), self.iter().filter(|(_, it)| !it.has_ended()).count(), "sessions");
        for (username, id) in &self.by_username {
            assert!(!self[*id].has_ended() && self[*id].identity.username == *username, "{id:?}");
        }
        for (id, session) in self.iter().filter(|(_, it)| !it.has_ended()) {
            assert_eq!(self.find(session.client_id()), Some(id));
            let (timer, due) = (session.alarm().at(), session.ends_at().min(session.will_due()));
            match session.connection {
                Some(_) => assert_eq!(timer, Time::NEVER, "{id:?} is online, and has a timer"),
                None => assert!(due == Time::NEVER || timer != Time::NEVER, "{id:?} has no timer"),
            }
        }
    }
}

impl Index<SessionId> for SessionTable {
    type Output = Session;

    #[inline]
    fn index(&self, id: SessionId) -> &Session {
        &self.arena[id]
    }
}

impl IndexMut<SessionId> for SessionTable {
    #[inline]
    fn index_mut(&mut self, id: SessionId) -> &mut Session {
        &mut self.arena[id]
    }
}
