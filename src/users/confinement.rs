//! Keeping a user to its own topics, with one role that all who have the same filter share.
//!
//! The role ends by denying everything, so it must be the last to decide. A user's own roles come
//! before those of any group. So the role is held by a group of the same name, which each user
//! ranks last, and whatever else the user is given still counts.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::access::users::RuleKind::{
    PublishClientReceive, PublishClientSend, SubscribePattern, UnsubscribePattern,
};
use crate::access::users::{Edit, Ranking, Role, RoleRule, User};
use crate::topic::TopicFilter;

/// The lowest priority that Mosquitto keeps.
const LAST: i32 = -100_000;
/// A filter of this length has fewer placeholders than a rule may have.
const MAX_FILTER_LEN: usize = 500;
/// No wildcard matches a leading `$`, so the topics that have one can only be named one by one.
const ELSEWHERE: [&str; 4] = ["#", "$SYS/#", "$share/#", "$CONTROL/#"];

/// What a new user is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum UserKind {
    /// Publishes and subscribes within its filter.
    #[default]
    Device,
    /// As a device, and may share subscriptions.
    Backend,
    /// As a back end, but cannot publish.
    Reader,
    /// Is not confined, and has only the roles and groups that it is given.
    Plain,
}

impl UserKind {
    const ALL: [Self; 4] = [Self::Device, Self::Backend, Self::Reader, Self::Plain];

    fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Backend => "backend",
            Self::Reader => "reader",
            Self::Plain => "plain",
        }
    }
}

impl FromStr for UserKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
        kind.ok_or("the kind must be device, backend, reader or plain")
    }
}

impl TryFrom<String> for UserKind {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A kind of user other than a plain one, with a valid filter. It is shown as its role's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Confinement {
    kind: UserKind,
    filter: String,
}

impl Confinement {
    /// `None` for a plain user. Without a filter, the kind's usual one is taken.
    pub(super) fn new(kind: UserKind, filter: Option<&str>) -> Result<Option<Self>, String> {
        let filter = match (kind, filter) {
            (UserKind::Plain, None) => return Ok(None),
            (UserKind::Plain, Some(_)) => return Err("a plain user has no topic filter".into()),
            (UserKind::Device, None) => "devices/%u/#",
            (UserKind::Backend | UserKind::Reader, None) => "devices/#",
            (_, Some(filter)) => filter,
        };
        TopicFilter::new(filter.as_bytes()).map_err(|error| error.to_string())?;
        let is_partial =
            |level: &str| level.len() > 2 && ["%u", "%c"].iter().any(|it| level.contains(it));
        if filter.len() > MAX_FILTER_LEN {
            Err(format!("the topic filter is longer than {MAX_FILTER_LEN} bytes"))
        } else if filter.starts_with("$CONTROL") || filter.starts_with("$share") {
            Err("the topic filter cannot be under $CONTROL or $share".into())
        } else if filter.split('/').any(is_partial) {
            Err("%u and %c must each fill a level of the topic filter".into())
        } else {
            Ok(Some(Self { kind, filter: filter.into() }))
        }
    }

    /// What a user was confined to when it was added, if it still is.
    pub(crate) fn of(user: &User) -> Option<Self> {
        user.groups.names().find_map(|name| {
            let (kind, filter) = name.split_once(':')?;
            Self::new(kind.parse().ok()?, Some(filter)).ok()?
        })
    }

    pub(super) fn uses_client_id(&self) -> bool {
        self.filter.split('/').any(|level| level == "%c")
    }

    pub(crate) fn may_publish(&self) -> bool {
        self.kind != UserKind::Reader
    }

    /// The filter with a user's names filled in.
    pub(crate) fn filter_for(&self, username: &str, client_id: Option<&str>) -> String {
        let fill = |level| match level {
            "%u" => username,
            "%c" => client_id.unwrap_or(level),
            _ => level,
        };
        self.filter.split('/').map(fill).collect::<Vec<_>>().join("/")
    }

    /// Puts the group among `groups`, and makes it and its role if they are missing. A role that
    /// the operator has changed is left as it is.
    pub(super) fn apply(&self, edit: &mut Edit, groups: &mut Ranking) {
        let name = self.to_string();
        if edit.role(&name).is_none() {
            edit.set_role(&name, Some(self.role()));
        }
        if !edit.group(&name).is_some_and(|group| group.roles.contains(&name)) {
            let mut group = edit.group(&name).cloned().unwrap_or_default();
            group.roles.insert(&name, LAST);
            edit.set_group(&name, Some(group));
        }
        groups.insert(&name, LAST);
    }

    fn role(&self) -> Role {
        let kinds = [PublishClientSend, PublishClientReceive, SubscribePattern, UnsubscribePattern];
        let own = kinds.iter().filter(|&&kind| kind != PublishClientSend || self.may_publish());
        let own = own.map(|&kind| RoleRule::new(kind, &self.filter, 0, true));
        // A device in a back end's group would take messages away from it.
        let shared = [SubscribePattern, UnsubscribePattern]
            .into_iter()
            .filter(|_| self.kind != UserKind::Device)
            .map(|kind| RoleRule::new(kind, &format!("$share/+/{}", self.filter), 0, true));
        let denied = kinds
            .into_iter()
            .flat_map(|kind| ELSEWHERE.map(|it| RoleRule::new(kind, it, -1, false)));
        let mut role = Role::default();
        role.set_rules(own.chain(shared).chain(denied).flatten());
        role
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind.name(), self.filter)
    }
}
