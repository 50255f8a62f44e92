//! The rules of each listener, and who a client is to them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Index;
use std::rc::Rc;
use std::sync::Arc;

use arcstr::ArcStr;

use super::access::{Access, ListenerRights, Rights};
use super::sources::{AuthMethod, LoginSource};
use crate::access::users::Users;
use crate::access::{Acl, Backend, PatternValues, PublishFlags, TopicRules};
use crate::broker::base::Policy;
use crate::codec::QoS;
use crate::journal::record::StoredClient;
use crate::topic::TopicName;

/// A listener's policy, with the files that it names already read.
#[derive(Clone, Default)]
pub struct ListenerRules {
    /// The listener's port, for the log.
    pub port: u16,
    /// The listener's settings.
    pub policy: Policy,
    /// Who may log in, in the order in which the sources are asked.
    pub sources: Vec<LoginSource>,
    /// Who may read and write what.
    pub acl: Option<Arc<Acl>>,
    /// Whether the listener's clients are this broker's own bridges and webhooks, whose sessions
    /// never expire by its choice.
    pub is_for_bridges: bool,
    /// Whether the connections are those of a cluster's nodes, each of which is
    /// taken off this listener before its first packet.
    pub is_for_nodes: bool,
}

impl ListenerRules {
    /// The rules for the local ends of bridges, which skip logins and ACLs.
    pub fn for_bridges() -> Self {
        let policy = Policy { allow_anonymous: true, ..Policy::default() };
        Self { policy, is_for_bridges: true, ..Self::default() }
    }

    /// The sources that the broker's caller asks.
    pub fn backends(&self) -> impl Iterator<Item = &Arc<dyn Backend>> {
        self.sources.iter().filter_map(|source| match source {
            LoginSource::Backend(_, backend) => Some(backend),
            _ => None,
        })
    }

    fn has(&self, method: AuthMethod) -> bool {
        self.sources.iter().any(|source| source.method() == method)
    }
}

/// Names a listener for as long as the broker runs, through any change to its rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListenerId(u32);

impl ListenerId {
    /// The listener of a restored session whose own is not known. It has no rules.
    pub(crate) const UNKNOWN: Self = Self(0);
}

/// The rules of every listener that there has been.
pub(crate) struct ListenerTable {
    rules: Vec<ListenerRules>,
    /// The listeners that a reload has closed. Their own rules no longer count.
    closed: BTreeSet<ListenerId>,
    users: Option<Users>,
    /// Whether any session can have an [`Access`]. Until one can, routing asks nobody. Rules that
    /// come with a login set it only when the first of them do.
    restricted: Cell<bool>,
}

impl Default for ListenerTable {
    fn default() -> Self {
        let (closed, users, restricted) = Default::default();
        Self { rules: vec![ListenerRules::default()], closed, users, restricted }
    }
}

impl ListenerTable {
    pub(crate) fn add(&mut self, rules: ListenerRules) -> ListenerId {
        let id = ListenerId(self.rules.len() as u32);
        self.rules.push(ListenerRules::default());
        self.replace(id, rules);
        id
    }

    pub(crate) fn replace(&mut self, id: ListenerId, rules: ListenerRules) {
        *self.restricted.get_mut() |= rules.acl.is_some() || rules.policy.mount_point.is_some();
        self.rules[id.0 as usize] = rules;
        self.closed.remove(&id);
    }

    /// The listener stays closed until its rules are [replaced](Self::replace).
    pub(crate) fn close(&mut self, id: ListenerId) {
        self.rules[id.0 as usize].acl = None;
        self.closed.insert(id);
    }

    pub(crate) fn set_users(&mut self, users: Option<Users>) {
        *self.restricted.get_mut() |= users.is_some();
        self.users = users;
    }

    pub(crate) fn has_users(&self) -> bool {
        self.users.is_some()
    }

    /// The user database, if a listener has it among its sources.
    pub(crate) fn users_of(&self, rules: &ListenerRules) -> Option<&Users> {
        self.users.as_ref().filter(|_| rules.has(AuthMethod::Users))
    }

    /// The backends of the listeners that are open. One that several share comes several times.
    pub(crate) fn backends(&self) -> impl Iterator<Item = &Arc<dyn Backend>> {
        self.open().flat_map(ListenerRules::backends)
    }

    /// How a listener would verify a user name without asking a backend, if it would.
    pub(crate) fn method_for(&self, id: ListenerId, username: &str) -> Option<AuthMethod> {
        if self[id].policy.username_from_certificate.is_some() {
            return Some(AuthMethod::Certificate);
        }
        let knows = |source: &&LoginSource| match source {
            LoginSource::Passwords(passwords) => passwords.contains(username),
            LoginSource::Users => self.users.as_ref().is_some_and(|it| it.user(username).is_some()),
            LoginSource::Backend(..) => false,
        };
        self[id].sources.iter().find(knows).map(LoginSource::method)
    }

    /// The user that a client was verified as, unless that user is known to be gone.
    pub(crate) fn owner<'a>(&self, who: &'a Identity) -> Option<&'a str> {
        let (name, method) = (who.username.as_deref()?, who.verified_by?);
        // Where the listener is not known, nothing says that the user has been removed.
        let exists = who.listener == ListenerId::UNKNOWN
            || method.is_external() && self[who.listener].has(method)
            || self.method_for(who.listener, name).is_some();
        exists.then_some(name)
    }

    fn ids(&self) -> impl Iterator<Item = ListenerId> + use<> {
        (0..self.rules.len() as u32).map(ListenerId)
    }

    /// The rules of the network listeners that are open.
    fn open(&self) -> impl Iterator<Item = &ListenerRules> {
        let is_open = |id: &ListenerId| !self.closed.contains(id) && self.port_of(*id).is_some();
        self.ids().filter(is_open).map(|id| &self[id])
    }

    /// `None` for the unknown listener, and for those of the bridges and of a cluster's nodes.
    pub(crate) fn port_of(&self, id: ListenerId) -> Option<u16> {
        let ListenerRules { is_for_bridges, is_for_nodes, port, .. } = self[id];
        (id != ListenerId::UNKNOWN && !is_for_bridges && !is_for_nodes).then_some(port)
    }

    /// The listener of this broker's own bridges, if it can have any.
    pub(crate) fn for_bridges(&self) -> Option<ListenerId> {
        self.ids().find(|&id| self[id].is_for_bridges)
    }

    /// The listener for a restored session. Where there is doubt the session gets no rules: they
    /// are applied when it connects, while a wrong denial would cost it messages.
    pub(crate) fn on_port(&self, port: Option<u16>) -> ListenerId {
        let mut found = self.ids().filter(|&id| port.is_some() && self.port_of(id) == port);
        let rules = |id: ListenerId| {
            let ListenerRules { acl, sources, policy, .. } = &self[id];
            let source = |source: &LoginSource| match source {
                LoginSource::Passwords(file) => (source.method(), Some(Arc::as_ptr(file))),
                _ => (source.method(), None),
            };
            let files = (acl.as_ref().map(Arc::as_ptr), Vec::from_iter(sources.iter().map(source)));
            (files, &policy.mount_point, policy.username_from_certificate.is_some())
        };
        let sure = found.next().filter(|&first| found.all(|other| rules(other) == rules(first)));
        sure.unwrap_or(ListenerId::UNKNOWN)
    }

    #[inline]
    pub(crate) fn are_restricted(&self) -> bool {
        self.restricted.get()
    }

    /// What today's rules allow a client under a mount point, given those that came with its login.
    /// `None` if that is everything.
    pub(crate) fn access(
        &self,
        who: &Identity,
        mount: Option<Rc<str>>,
        granted: Option<Arc<TopicRules>>,
    ) -> Option<Box<Access>> {
        let rights = if self.is_revoked(who) {
            Rights::Revoked
        } else if granted.is_some() {
            self.restricted.set(true);
            Rights::Granted(Box::new(who.names()))
        } else if self.closed.contains(&who.listener) {
            Rights::AnyListener(self.open().map(|rules| self.rights(rules, who)).collect())
        } else {
            self.rights(&self[who.listener], who).map_or(Rights::All, Rights::Listener)
        };
        Access::new(rights, mount, granted)
    }

    /// `None` if the listener allows everything.
    fn rights(&self, rules: &ListenerRules, who: &Identity) -> Option<ListenerRights> {
        let (users, username) = (self.users_of(rules), who.username.as_deref());
        let roles = users.and_then(|users| {
            let (roles, user) =
                (users.permissions(username)?, username.and_then(|it| users.user(it)));
            // An identity provider's user who is called `admin` must not become this database's.
            let is_namesake = who.verified_by.is_some_and(AuthMethod::is_external)
                && user.is_some_and(|user| user.password.is_some());
            Some(if is_namesake { roles.without_control() } else { roles })
        });
        let file = rules.acl.as_ref().map(|acl| acl.permissions(&who.client_id, username));
        (users.is_some() || file.is_some())
            .then(|| ListenerRights { roles: roles.map(|it| Box::new((it, who.names()))), file })
    }

    /// Whether the user database has disabled a client's user, or has verified it and has deleted
    /// it since.
    fn is_revoked(&self, who: &Identity) -> bool {
        let Some((users, name)) = self.users.as_ref().zip(who.username.as_ref()) else {
            return false;
        };
        let is_from_users = who.verified_by == Some(AuthMethod::Users);
        match users.user(name) {
            Some(user) => {
                user.disabled && (is_from_users || self[who.listener].has(AuthMethod::Users))
            }
            None => is_from_users,
        }
    }

    /// [`access`](Self::access) under the mount point that the client's listener has now.
    pub(crate) fn access_at_login(
        &self,
        who: &Identity,
        granted: Option<Arc<TopicRules>>,
    ) -> Option<Box<Access>> {
        self.access(who, self[who.listener].policy.mount_point.as_deref().map(Rc::from), granted)
    }

    /// Whether today's rules would let a message that was retained earlier be retained now.
    pub(crate) fn may_still_retain(&self, who: &Identity, topic: TopicName<'_>) -> bool {
        // Only the rules that come with a login ask about the flags.
        let flags = PublishFlags { qos: QoS::AtMostOnce, retain: true };
        self.access(who, None, None).is_none_or(|access| access.may_write(topic, flags))
    }

    /// A client as the journal has it. The listener is named by its port, which outlasts a restart.
    pub(crate) fn to_stored<'a>(&self, who: &'a Identity) -> StoredClient<'a> {
        let (username, port) = (who.username.as_deref(), self.port_of(who.listener));
        StoredClient { id: &who.client_id, username, port }
    }
}

impl Index<ListenerId> for ListenerTable {
    type Output = ListenerRules;

    #[inline]
    fn index(&self, id: ListenerId) -> &ListenerRules {
        &self.rules[id.0 as usize]
    }
}

/// All that the rules look at in a client.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) client_id: ArcStr,
    pub(crate) username: Option<ArcStr>,
    pub(crate) listener: ListenerId,
    /// How the client was verified, if at all. Its session then belongs to its user.
    pub(crate) verified_by: Option<AuthMethod>,
}

impl Identity {
    fn names(&self) -> PatternValues {
        PatternValues::of(&self.client_id, self.username.as_deref())
    }

    pub(crate) fn text_len(&self) -> usize {
        self.client_id.len() + self.username.as_ref().map_or(0, |name| name.len())
    }
}
