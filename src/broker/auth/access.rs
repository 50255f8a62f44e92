//! What one session may read and write.

use std::rc::Rc;
use std::sync::Arc;

use crate::access::users::RolePermissions;
use crate::access::{Operation, PatternValues, Permissions, PublishFlags, TopicRules};
use crate::codec::QoS;
use crate::topic::{Subscription, TopicFilter, TopicName};

/// The topics that a session is confined to. All are seen with their mount point.
pub(crate) struct Access {
    rights: Rights,
    /// The mount point lasts as long as the connection, whose subscriptions were made under it.
    mount: Option<Rc<str>>,
    /// The rules that came with the session's login. They last until the next.
    granted: Option<Arc<TopicRules>>,
}

/// Which rules decide.
pub(super) enum Rights {
    All,
    /// The session's user has been disabled or deleted.
    Revoked,
    /// The rules that came with the login decide, with these names.
    Granted(Box<PatternValues>),
    Listener(ListenerRights),
    /// The session's listener is closed, and it may come back by any of those that are open, whose
    /// rights these are. It is queued what one of them would let it read, which is checked again
    /// when that is sent. Its will needs the consent of them all.
    AnyListener(Box<[Option<ListenerRights>]>),
}

/// What a listener with an ACL file or the user database allows one client. As in Mosquitto, the
/// roles decide first, then the file, and what neither allows is denied.
pub(super) struct ListenerRights {
    pub(super) roles: Option<Box<(RolePermissions, PatternValues)>>,
    pub(super) file: Option<Permissions>,
}

impl ListenerRights {
    #[inline]
    fn allows(&self, operation: Operation<'_>) -> bool {
        let by_role =
            self.roles.as_deref().and_then(|(roles, names)| roles.decide(operation, names));
        by_role.unwrap_or_else(|| {
            self.file.as_ref().is_some_and(|file| match operation {
                Operation::Write(topic, _) => file.may_write(topic),
                Operation::Read(topic) => file.may_read(topic),
                Operation::Subscribe(..) | Operation::Unsubscribe(_) => true,
            })
        })
    }
}

impl Access {
    /// `None` if a session with these rights may read and write everything.
    pub(super) fn new(
        rights: Rights,
        mount: Option<Rc<str>>,
        granted: Option<Arc<TopicRules>>,
    ) -> Option<Box<Self>> {
        let is_free = matches!(rights, Rights::All) && mount.is_none();
        (!is_free).then(|| Box::new(Self { rights, mount, granted }))
    }

    #[inline]
    pub(crate) fn mount(&self) -> Option<&Rc<str>> {
        self.mount.as_ref()
    }

    pub(crate) fn granted(&self) -> Option<&Arc<TopicRules>> {
        self.granted.as_ref()
    }

    /// A session resumed under a mount point may hold subscriptions from outside it.
    #[inline]
    pub(crate) fn may_read(&self, topic: TopicName<'_>) -> bool {
        self.unmounted(topic).is_some_and(|name| !name.is_empty())
            && self.allows(Operation::Read(topic))
    }

    #[inline]
    pub(crate) fn may_write(&self, topic: TopicName<'_>, flags: PublishFlags) -> bool {
        self.allows(Operation::Write(topic, flags))
    }

    pub(crate) fn may_subscribe(&self, subscription: Subscription<'_>, qos: QoS) -> bool {
        self.with_filter(subscription, |filter| self.allows(Operation::Subscribe(filter, qos)))
    }

    pub(crate) fn may_unsubscribe(&self, subscription: Subscription<'_>) -> bool {
        self.with_filter(subscription, |filter| self.allows(Operation::Unsubscribe(filter)))
    }

    /// Roles see a shared subscription with its `$share/GROUP/`, as in Mosquitto. A login's own
    /// rules see only the filter, as in EMQX.
    fn with_filter(
        &self,
        subscription: Subscription<'_>,
        then: impl FnOnce(TopicFilter<'_>) -> bool,
    ) -> bool {
        match subscription.group.filter(|_| !matches!(self.rights, Rights::Granted(_))) {
            None => then(subscription.filter),
            Some(group) => {
                let whole = [b"$share/", group.as_bytes(), b"/", subscription.filter.as_bytes()];
                then(TopicFilter::from_checked(&whole.concat()))
            }
        }
    }

    #[inline]
    fn allows(&self, operation: Operation<'_>) -> bool {
        let without_rules = || {
            matches!(operation, Operation::Subscribe(..) | Operation::Unsubscribe(_))
                || !operation.is_control()
        };
        match &self.rights {
            Rights::All => without_rules(),
            Rights::Revoked => false,
            Rights::Granted(names) => {
                self.granted.as_ref().is_some_and(|rules| rules.allows(operation, names))
            }
            Rights::Listener(rights) => rights.allows(operation),
            Rights::AnyListener(all) => {
                let mut verdicts = all
                    .iter()
                    .map(|it| it.as_ref().map_or_else(without_rules, |it| it.allows(operation)));
                match operation {
                    Operation::Write(..) => verdicts.all(|allows| allows),
                    _ => verdicts.any(|allows| allows),
                }
            }
        }
    }

    /// The topic as the client knows it.
    #[inline]
    pub(crate) fn unmounted<'a>(&self, topic: TopicName<'a>) -> Option<&'a [u8]> {
        let name = topic.as_bytes();
        self.mount.as_ref().map_or(Some(name), |mount| name.strip_prefix(mount.as_bytes()))
    }
}

/// Whether a topic is open to clients at all. Bridges report their state under `$SYS`.
#[inline]
pub(crate) fn is_public(topic: TopicName<'_>) -> bool {
    let name = topic.as_bytes();
    let is_bridge_state = || {
        let id = name.strip_prefix(b"$SYS/broker/connection/")?.strip_suffix(b"/state")?;
        Some(!id.contains(&b'/'))
    };
    !topic.is_reserved()
        || ![&b"$SYS"[..], b"$share", b"$CONTROL"].iter().any(|prefix| name.starts_with(prefix))
        || is_bridge_state() == Some(true)
}
