//! Shared subscriptions: who is in each group, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet};

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::backlog::BacklogId;
use super::journal::record::Key;
use super::losses::Losses;
use super::session::SessionId;
use super::subscriptions::{Grant, Holder, Subscriptions};
use crate::arena::{Arena, Id};
use crate::codec::QoS;
use crate::topic::{FilterId, TopicFilter};

pub(super) type GroupId = Id<Group>;

/// The sessions that share one name and filter.
///
/// Members take turns. One that has no room on its turn is *benched*, and costs nothing more
/// until it asks to come back. While the group has a backlog every member is benched, and helps
/// itself as it finds room.
pub(super) struct Group {
    pub(super) name: Rc<str>,
    pub(super) backlog: Option<BacklogId>,
    /// How many members are connected.
    pub(super) online: usize,
    /// Its name in the journal, once a lasting session has joined.
    pub(super) key: Option<Key>,
    pub(super) losses: Losses,
    /// The offline sessions that may have some of its messages, which an online one could take.
    pub(super) absent: BTreeSet<SessionId>,
    filter: FilterId,
    /// The routing sequence when it was formed. An older message was some other group's.
    formed: u64,
    members: BTreeMap<SessionId, Seat>,
    rotation: Vec<(SessionId, Grant)>,
    /// The place in `rotation` whose turn is next.
    turn: usize,
    /// How many members subscribed above QoS 0.
    reliable: usize,
}

/// Whether a member can take a given message.
#[derive(Clone, Copy)]
pub(super) enum Fitness {
    Ready,
    Busy,
    /// It has room, and may not read this topic.
    Barred,
}

#[derive(Clone, Copy)]
enum Seat {
    Rotation(usize),
    Bench(Grant),
}

impl Group {
    /// The next member in turn that is ready, benching those before it that have no room.
    #[inline]
    pub(super) fn pick(
        &mut self,
        mut fitness: impl FnMut(SessionId) -> Fitness,
    ) -> Option<(SessionId, Grant)> {
        let mut barred = 0;
        while barred < self.rotation.len() {
            if self.turn >= self.rotation.len() {
                self.turn = 0;
            }
            let (member, grant) = self.rotation[self.turn];
            match fitness(member) {
                Fitness::Ready => {
                    self.turn += 1;
                    return Some((member, grant));
                }
                Fitness::Barred => (self.turn, barred) = (self.turn + 1, barred + 1),
                Fitness::Busy => {
                    self.vacate(self.turn);
                    self.members.insert(member, Seat::Bench(grant));
                    barred = 0;
                }
            }
        }
        None
    }

    /// Whether every member is benched, as it must be before the group has a backlog.
    pub(super) fn is_benched(&self) -> bool {
        self.rotation.is_empty()
    }

    /// Each member with its terms.
    pub(super) fn grants(&self) -> impl Iterator<Item = (SessionId, Grant)> {
        self.members.iter().map(|(&member, &seat)| (member, self.terms_at(seat)))
    }

    pub(super) fn terms_of(&self, member: SessionId) -> Option<Grant> {
        self.members.get(&member).map(|&seat| self.terms_at(seat))
    }

    fn terms_at(&self, seat: Seat) -> Grant {
        match seat {
            Seat::Rotation(place) => self.rotation[place].1,
            Seat::Bench(grant) => grant,
        }
    }

    pub(super) fn filter(&self) -> FilterId {
        self.filter
    }

    /// Empties a place in the rotation, and returns the terms of the member that had it.
    fn vacate(&mut self, place: usize) -> Grant {
        let (_, grant) = self.rotation.swap_remove(place);
        if let Some(&(moved, _)) = self.rotation.get(place) {
            self.members.insert(moved, Seat::Rotation(place));
        }
        grant
    }

    /// Makes it the group that was stored under this key, and so older than any message.
    pub(super) fn restore(&mut self, key: Key) {
        (self.key, self.formed) = (Some(key), 0);
    }

    pub(super) fn unbench(&mut self, member: SessionId) {
        if let Some(grant) = self.grant_of(member) {
            self.members.insert(member, Seat::Rotation(self.rotation.len()));
            self.rotation.push((member, grant));
        }
    }

    /// A benched member's terms.
    pub(super) fn grant_of(&self, member: SessionId) -> Option<Grant> {
        match self.members.get(&member)? {
            Seat::Bench(grant) => Some(*grant),
            Seat::Rotation(_) => None,
        }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = SessionId> {
        self.members.keys().copied()
    }

    /// The number of members.
    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether any member would take a message above QoS 0.
    #[inline]
    pub(super) fn is_reliable(&self) -> bool {
        self.reliable > 0
    }

    fn remove(&mut self, member: SessionId) -> bool {
        let grant = self.members.remove(&member).map(|seat| match seat {
            Seat::Rotation(place) => self.vacate(place),
            Seat::Bench(grant) => grant,
        });
        self.reliable -= usize::from(grant.is_some_and(|grant| grant.qos > QoS::AtMostOnce));
        grant.is_some()
    }
}

/// Every group. None is without members.
#[derive(Default)]
pub(super) struct Groups {
    arena: Arena<Group>,
    by_name: BTreeMap<(FilterId, Rc<str>), GroupId>,
    memberships: BTreeSet<(SessionId, GroupId)>,
}

impl Groups {
    pub(super) fn find(
        &self,
        name: &str,
        filter: TopicFilter<'_>,
        subscriptions: &Subscriptions,
    ) -> Option<GroupId> {
        self.by_name.get(&(subscriptions.find(filter)?, name.into())).copied()
    }

    /// Forms a group, which its first member must [`join`](Self::join) at once.
    pub(super) fn form(
        &mut self,
        name: &str,
        filter: TopicFilter<'_>,
        sequence: u64,
        subscriptions: &mut Subscriptions,
    ) -> GroupId {
        let name = Rc::<str>::from(name);
        let id = self.arena.insert(Group {
            name: Rc::clone(&name),
            backlog: None,
            online: 0,
            key: None,
            losses: Losses::default(),
            absent: BTreeSet::new(),
            filter: FilterId::MIN,
            formed: sequence,
            members: BTreeMap::new(),
            rotation: Vec::new(),
            turn: 0,
            reliable: 0,
        });
        let (filter, _) = subscriptions.insert(Holder::Group(id), filter, Grant::GROUP);
        self.arena[id].filter = filter;
        self.by_name.insert((filter, name), id);
        id
    }

    /// Puts a session on the bench with these terms. Returns whether it is new.
    pub(super) fn join(
        &mut self,
        id: GroupId,
        member: SessionId,
        online: bool,
        grant: Grant,
    ) -> bool {
        let group = &mut self.arena[id];
        let new = !group.remove(member);
        group.members.insert(member, Seat::Bench(grant));
        group.reliable += usize::from(grant.qos > QoS::AtMostOnce);
        group.online += usize::from(new && online);
        self.memberships.insert((member, id))
    }

    /// Takes a member out. Returns the group if that was the end of it.
    pub(super) fn leave(
        &mut self,
        id: GroupId,
        member: SessionId,
        online: bool,
        subscriptions: &mut Subscriptions,
    ) -> Option<Group> {
        let group = &mut self.arena[id];
        self.memberships.remove(&(member, id));
        group.absent.remove(&member);
        group.online -= usize::from(group.remove(member) && online);
        if group.members().next().is_some() {
            return None;
        }
        let group = self.arena.remove(id);
        subscriptions.remove(Holder::Group(id), group.filter);
        self.by_name.remove(&(group.filter, Rc::clone(&group.name)));
        Some(group)
    }

    pub(super) fn get(&self, id: GroupId) -> Option<&Group> {
        self.arena.get(id)
    }

    /// See [`Arena::from`].
    pub(super) fn from(&self, index: usize) -> impl Iterator<Item = (GroupId, &Group)> {
        self.arena.from(index)
    }

    pub(super) fn is_member(&self, id: GroupId, session: SessionId) -> bool {
        self.memberships.contains(&(session, id))
    }

    /// The groups that a session is in.
    pub(super) fn of(&self, session: SessionId) -> impl Iterator<Item = GroupId> {
        groups_of(&self.memberships, session)
    }

    /// Calls `change` on each group that a session is in.
    pub(super) fn for_each_of(&mut self, session: SessionId, mut change: impl FnMut(&mut Group)) {
        groups_of(&self.memberships, session).for_each(|id| change(&mut self.arena[id]));
    }

    /// Whether the group that was given the message with this sequence number is still there.
    pub(super) fn still_wants(&self, id: GroupId, sequence: u64) -> bool {
        self.arena.get(id).is_some_and(|group| group.formed <= sequence)
    }

    /// Likewise, its key.
    pub(super) fn key_of(&self, id: GroupId, sequence: u64) -> Option<Key> {
        self.still_wants(id, sequence).then(|| self.arena[id].key)?
    }

    /// The number of groups, and of memberships.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.arena.len(), self.memberships.len())
    }
}

fn groups_of(
    memberships: &BTreeSet<(SessionId, GroupId)>,
    session: SessionId,
) -> impl Iterator<Item = GroupId> {
    memberships.range((session, GroupId::MIN)..=(session, GroupId::MAX)).map(|&(_, id)| id)
}

impl Index<GroupId> for Groups {
    type Output = Group;

    #[inline]
    fn index(&self, id: GroupId) -> &Group {
        &self.arena[id]
    }
}

impl IndexMut<GroupId> for Groups {
    #[inline]
    fn index_mut(&mut self, id: GroupId) -> &mut Group {
        &mut self.arena[id]
    }
}
