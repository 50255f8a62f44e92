//! The topics and filters that the clients use.

use std::fmt;

/// How many shared groups there are.
pub(crate) const GROUPS: usize = 2;

/// The topics that one subscription covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Branch {
    /// Only this client publishes there.
    Client(usize),
    Common,
    /// Some clients subscribe as members of a shared group, and the others by themselves.
    Group(usize),
    /// Only a subscriber that is stuck wants these.
    Flood,
}

/// No message has a lower QoS than its topic's `level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Topic {
    pub(crate) branch: Branch,
    pub(crate) level: u8,
}

impl Branch {
    /// Whether this client's subscription is a shared one.
    pub(crate) fn is_shared_by(self, client: usize) -> bool {
        matches!(self, Self::Group(group) if client % 3 != group)
    }

    pub(crate) fn filter_of(self, client: usize) -> String {
        let share = if self.is_shared_by(client) { "$share/crew/" } else { "" };
        format!("{share}{self}/#")
    }
}

impl Topic {
    /// A client's own topic for this QoS.
    pub(crate) fn own(client: usize, qos: u8) -> Self {
        Self { branch: Branch::Client(client), level: qos }
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(client) => client.fmt(f),
            Self::Common => f.write_str("common"),
            Self::Group(group) => write!(f, "work-{group}"),
            Self::Flood => f.write_str("flood"),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.branch, self.level)
    }
}
