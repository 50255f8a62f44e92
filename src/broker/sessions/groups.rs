//! Shared subscriptions: who is in each group, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::losses::Losses;
use super::remote::RemoteMembers;
use crate::arena::Arena;
use crate::broker::base::{BacklogId, GroupId, GroupTag, Recipient, SessionId};
use crate::broker::topics::{GrantedOptions, Subscriptions};
use crate::codec::QoS;
use crate::journal::record::Key;
use crate::topic::{FilterId, TopicFilter};

/// The sessions that share one name and filter.
///
/// Members take turns. One that has no room on its turn is *blocked*, and costs nothing more
/// until it asks to come back. While the group has a backlog every member is blocked, and helps
/// itself as it finds room.
pub(crate) struct Group {
    name: Rc<str>,
    pub(super) backlog: Option<BacklogId>,
    /// How many members are connected.
    pub(super) online: usize,
    /// The group's key in the journal, once a persistent session or another shard has joined.
    pub(super) key: Option<Key>,
    pub(super) losses: Losses,
    /// The offline sessions that may have some of the group's messages, which an online one could
    /// take.
    pub(super) absent: BTreeSet<SessionId>,
    pub(super) remote: RemoteMembers,
    filter: FilterId,
    filter_text: Rc<[u8]>,
    /// The routing sequence when the group was formed. An older message was some other group's.
    formed: u64,
    members: BTreeMap<SessionId, MemberPlace>,
    rotation: Vec<(SessionId, GrantedOptions)>,
    /// The place in `rotation` whose turn is next.
    turn: usize,
    /// How many members subscribed above QoS 0.
    reliable: usize,
}

/// Whether a member can take a given message.
#[derive(Clone, Copy)]
pub(super) enum Readiness {
    Ready,
    Busy,
    /// The member has room, but may not read this topic.
    Denied,
}

#[derive(Clone, Copy)]
enum MemberPlace {
    Rotation(usize),
    Blocked(GrantedOptions),
    /// The member has asked for none of the group's messages, as a STOMP client can.
    Paused(GrantedOptions),
}

impl Group {
    pub(crate) fn name(&self) -> &Rc<str> {
        &self.name
    }

    pub(crate) fn online(&self) -> usize {
        self.online
    }

    /// The group's name and its filter.
    pub(super) fn names(&self) -> (Rc<str>, Rc<[u8]>) {
        (Rc::clone(&self.name), Rc::clone(&self.filter_text))
    }

    /// Whether any member is connected, here or on another shard.
    pub(super) fn is_online(&self) -> bool {
        self.online > 0 || self.remote.iter().any(|(_, members)| members.online > 0)
    }

    /// Whether the journal has the group.
    pub(crate) fn is_stored(&self) -> bool {
        self.key.is_some()
    }

    /// The next member in turn that is ready. The members before it that have no room are blocked.
    #[inline]
    pub(super) fn pick(
        &mut self,
        mut readiness: impl FnMut(SessionId) -> Readiness,
    ) -> Option<(SessionId, GrantedOptions)> {
        let mut denied = 0;
        while denied < self.rotation.len() {
            if self.turn >= self.rotation.len() {
                self.turn = 0;
            }
            let (member, granted) = self.rotation[self.turn];
            match readiness(member) {
                Readiness::Ready => {
                    self.turn += 1;
                    return Some((member, granted));
                }
                Readiness::Denied => (self.turn, denied) = (self.turn + 1, denied + 1),
                Readiness::Busy => {
                    self.vacate(self.turn);
                    self.members.insert(member, MemberPlace::Blocked(granted));
                    denied = 0;
                }
            }
        }
        None
    }

    /// Whether every member is blocked, as it must be before the group has a backlog.
    pub(super) fn is_blocked(&self) -> bool {
        self.rotation.is_empty()
    }

    /// Each member with its options.
    pub(super) fn members_with_options(&self) -> impl Iterator<Item = (SessionId, GrantedOptions)> {
        self.members.iter().map(|(&member, &position)| (member, self.options_at(position)))
    }

    pub(crate) fn options_of(&self, member: SessionId) -> Option<GrantedOptions> {
        self.members.get(&member).map(|&position| self.options_at(position))
    }

    fn options_at(&self, position: MemberPlace) -> GrantedOptions {
        match position {
            MemberPlace::Rotation(place) => self.rotation[place].1,
            MemberPlace::Blocked(granted) | MemberPlace::Paused(granted) => granted,
        }
    }

    pub(crate) fn filter(&self) -> FilterId {
        self.filter
    }

    /// Empties a place in the rotation, and returns the options of the member that had it.
    fn vacate(&mut self, place: usize) -> GrantedOptions {
        let (_, granted) = self.rotation.swap_remove(place);
        if let Some(&(moved, _)) = self.rotation.get(place) {
            self.members.insert(moved, MemberPlace::Rotation(place));
        }
        granted
    }

    /// Gives a restored group its key. It then counts as older than any message.
    pub(super) fn restore(&mut self, key: Key) {
        (self.key, self.formed) = (Some(key), 0);
    }

    pub(super) fn unblock(&mut self, member: SessionId) {
        if let Some(granted) = self.blocked_options(member) {
            self.members.insert(member, MemberPlace::Rotation(self.rotation.len()));
            self.rotation.push((member, granted));
        }
    }

    pub(super) fn pause(&mut self, member: SessionId) {
        let granted = match self.members.get(&member) {
            Some(&MemberPlace::Rotation(place)) => self.vacate(place),
            Some(&MemberPlace::Blocked(granted)) => granted,
            Some(MemberPlace::Paused(_)) | None => return,
        };
        self.members.insert(member, MemberPlace::Paused(granted));
    }

    /// Makes a paused member a blocked one, and returns whether it was paused.
    pub(super) fn resume(&mut self, member: SessionId) -> bool {
        let Some(&MemberPlace::Paused(granted)) = self.members.get(&member) else { return false };
        self.members.insert(member, MemberPlace::Blocked(granted));
        true
    }

    /// A blocked member's options.
    pub(super) fn blocked_options(&self, member: SessionId) -> Option<GrantedOptions> {
        match self.members.get(&member)? {
            MemberPlace::Blocked(granted) => Some(*granted),
            MemberPlace::Rotation(_) | MemberPlace::Paused(_) => None,
        }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = SessionId> {
        self.members.keys().copied()
    }

    /// The number of members.
    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether any member would take a message above QoS 0.
    #[inline]
    pub(crate) fn is_reliable(&self) -> bool {
        self.reliable > 0 || self.remote.iter().any(|(_, members)| members.is_reliable)
    }

    fn remove(&mut self, member: SessionId) -> bool {
        let granted = self.members.remove(&member).map(|position| match position {
            MemberPlace::Rotation(place) => self.vacate(place),
            MemberPlace::Blocked(granted) | MemberPlace::Paused(granted) => granted,
        });
        self.reliable -= usize::from(granted.is_some_and(|granted| granted.qos > QoS::AtMostOnce));
        granted.is_some()
    }
}

/// Every group. Each has at least one member, here or on another shard.
#[derive(Default)]
pub(crate) struct Groups {
    arena: Arena<Group, GroupTag>,
    by_name: BTreeMap<(FilterId, Rc<str>), GroupId>,
    memberships: BTreeSet<(SessionId, GroupId)>,
}

impl Groups {
    pub(crate) fn find(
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
            remote: RemoteMembers::default(),
            filter: FilterId::MIN,
            filter_text: filter.as_bytes().into(),
            formed: sequence,
            members: BTreeMap::new(),
            rotation: Vec::new(),
            turn: 0,
            reliable: 0,
        });
        let (filter, _) = subscriptions.insert(Recipient::Group(id), filter, GrantedOptions::GROUP);
        self.arena[id].filter = filter;
        self.by_name.insert((filter, name), id);
        id
    }

    /// Makes a session a blocked member with these options. Returns whether it is a new member.
    pub(super) fn join(
        &mut self,
        id: GroupId,
        member: SessionId,
        online: bool,
        granted: GrantedOptions,
    ) -> bool {
        let group = &mut self.arena[id];
        let new = !group.remove(member);
        group.members.insert(member, MemberPlace::Blocked(granted));
        group.reliable += usize::from(granted.qos > QoS::AtMostOnce);
        group.online += usize::from(new && online);
        self.memberships.insert((member, id))
    }

    /// Takes a member out. The caller must then [end](Self::end_if_empty) the group.
    pub(super) fn leave(&mut self, id: GroupId, member: SessionId, online: bool) {
        let group = &mut self.arena[id];
        self.memberships.remove(&(member, id));
        group.absent.remove(&member);
        group.online -= usize::from(group.remove(member) && online);
    }

    /// Removes a group, and returns it, if it has no member left.
    pub(super) fn end_if_empty(
        &mut self,
        id: GroupId,
        subscriptions: &mut Subscriptions,
    ) -> Option<Group> {
        if self.arena[id].len() > 0 || !self.arena[id].remote.is_empty() {
            return None;
        }
        let group = self.arena.remove(id);
        subscriptions.remove(Recipient::Group(id), group.filter);
        self.by_name.remove(&(group.filter, Rc::clone(&group.name)));
        Some(group)
    }

    pub(super) fn get(&self, id: GroupId) -> Option<&Group> {
        self.arena.get(id)
    }

    /// See [`Arena::from`].
    pub(crate) fn from(&self, index: usize) -> impl Iterator<Item = (GroupId, &Group)> {
        self.arena.from(index)
    }

    pub(super) fn is_member(&self, id: GroupId, session: SessionId) -> bool {
        self.memberships.contains(&(session, id))
    }

    /// The groups that a session is in.
    pub(crate) fn of(&self, session: SessionId) -> impl Iterator<Item = GroupId> {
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

    /// The key of the group that was given this message, if that group is still there.
    pub(super) fn key_of(&self, id: GroupId, sequence: u64) -> Option<Key> {
        self.still_wants(id, sequence).then(|| self.arena[id].key)?
    }

    /// The number of groups, and of memberships.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.arena.len(), self.memberships.len())
    }

    /// Panics unless the indexes and each group's counts agree with the groups' members.
    pub(super) fn check_invariants(&self, subscriptions: &Subscriptions) {
        assert_eq!(self.by_name.len(), self.arena.len(), "the index of groups");
        let mut memberships = BTreeSet::new();
        for (id, group) in self.arena.iter() {
            assert!(group.len() > 0 || !group.remote.is_empty(), "{id:?} has no member");
            assert_eq!(self.by_name.get(&(group.filter, Rc::clone(&group.name))), Some(&id));
            assert!(subscriptions.of(Recipient::Group(id)).eq([group.filter]), "{id:?}'s filter");
            let reliable = group.members_with_options().filter(|it| it.1.qos > QoS::AtMostOnce);
            assert_eq!(group.reliable, reliable.count(), "the reliable members of {id:?}");
            for (place, (member, _)) in group.rotation.iter().enumerate() {
                assert!(matches!(group.members[member], MemberPlace::Rotation(at) if at == place));
            }
            memberships.extend(group.members().map(|member| (member, id)));
        }
        assert!(self.memberships == memberships, "the index of memberships");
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
