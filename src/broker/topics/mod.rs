//! What is known by topic: the subscriptions, the route of the last topic, and the retained
//! messages. Subscribers are known here only by id.

mod followers;
mod retained;
mod route;
mod subscriptions;
mod unsaved;
mod versions;

pub(super) use self::followers::{Change, MAX_FOLLOWERS};
pub(super) use self::retained::{Dated, NewValue, Replay, Retained, WriteBack};
pub(super) use self::route::{Route, Target};
pub(super) use self::subscriptions::{GrantedOptions, Subscriptions};
pub(super) use self::versions::{Effect, PassStep, Versions};

/// The two trees. Only [`followers`] tie one to the other.
#[derive(Default)]
pub(crate) struct Topics {
    pub(crate) subscriptions: Subscriptions,
    pub(crate) retained: Retained,
}
