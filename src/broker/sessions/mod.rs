//! Sessions, shared groups, their backlogs and their messages in flight.
//!
//! Outside this folder all of that is read-only. It changes through the methods of [`Sessions`],
//! each of which journals what it changes, counts the garbage that it makes, and gates the output
//! that must wait for the disk.
//!
//! | Transitions | File |
//! |---|---|
//! | A connection gets a session | `attach.rs` |
//! | A connection is refused | `refusals.rs` |
//! | A session goes offline, or ends | `offline.rs` |
//! | A subscription comes or goes | `subscribe.rs` |
//! | A message is sent or queued, if there is room | `deliver.rs`, `room.rs` |
//! | A backlog is sent | `drain.rs` |
//! | An acknowledgement arrives | `acks.rs` |
//! | A bridge or a webhook moves a message between its sessions | `bridge.rs` |
//! | A message is stamped for a webhook | `webhook.rs` |
//! | A STOMP client sets its prefetch, returns a message or leaves | `stomp.rs` |
//! | Blocks go to other shards, and come from them | `channels.rs` |
//! | Filters do | `announce.rs` |
//! | A group's messages do | `spread.rs` |
//! | A store's contents come back | `restore.rs` |

mod acks;
mod announce;
mod attach;
mod backlog;
mod bridge;
mod channels;
mod chores;
mod deliver;
mod drain;
mod groups;
mod history;
mod in_flight;
mod incidents;
mod invariants;
mod ledger;
mod limit;
mod load;
mod losses;
mod misses;
mod offline;
mod overload;
mod ownership;
mod peers;
mod queue;
mod reaper;
mod recipients;
mod reclaim;
mod refusals;
mod remote;
mod restore;
mod rights;
mod room;
mod sender;
mod session;
mod share;
mod spread;
mod stake;
mod stomp;
mod subscribe;
mod table;
mod webhook;

use std::ops::Index;

pub(super) use self::attach::SessionRequest;
pub(super) use self::backlog::Backlog;
use self::backlog::Backlogs;
pub(crate) use self::bridge::Move;
use self::groups::Groups;
use self::history::History;
pub(super) use self::history::{Departure, FormerClient};
pub(super) use self::in_flight::Window;
pub(super) use self::incidents::Attempts;
pub use self::incidents::Claimant;
use self::incidents::Incidents;
pub(super) use self::limit::{Limit, Medium, NoRoom, SubscriberWait};
use self::load::Loads;
pub(super) use self::offline::WillPublisher;
use self::overload::Overload;
pub(super) use self::overload::remedy;
pub(super) use self::peers::Source;
pub(super) use self::queue::{DeliveryOptions, ENTRY_SIZE};
use self::reaper::{Reaped, Reaper};
use self::recipients::Recipients;
use self::reclaim::Reclaims;
pub(super) use self::restore::{Restoration, identity};
pub(super) use self::room::caps_hold;
pub(super) use self::session::{Expiry, Session, WillMessage};
pub(super) use self::share::{Share, Shares};
pub use self::stake::Owed;
pub use self::stomp::{
    DURABLE_IDENTIFIER, DURABLE_NAME, DURABLE_PROPERTY, MAX_STOMP_SUBSCRIPTIONS, Prefetch,
};
pub(super) use self::subscribe::Terms;
use self::table::SessionTable;
use super::base::{Fuel, SessionId, StampIds};
use super::context::Resources;
use super::topics::Topics;
use crate::time::Throttle;

pub(crate) struct Sessions {
    all: Recipients,
    loads: Loads,
    overload: Overload,
    reclaims: Reclaims,
    reaper: Reaper,
    history: History,
    incidents: Incidents,
    stamp_ids: StampIds,
    /// What is left of this turn's work for sessions that are served ahead of their turn.
    eager_fuel: Fuel,
    subscribe_warning: Throttle,
    takeover_warning: Throttle,
}

impl Sessions {
    #[inline]
    pub(crate) fn recipients(&self) -> &Recipients {
        &self.all
    }

    #[inline]
    pub(crate) fn table(&self) -> &SessionTable {
        &self.all.sessions
    }

    #[inline]
    pub(crate) fn groups(&self) -> &Groups {
        &self.all.groups
    }

    pub(crate) fn backlogs(&self) -> &Backlogs {
        &self.all.backlogs
    }

    #[inline]
    pub(crate) fn overload(&self) -> &Overload {
        &self.overload
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn incidents(&self) -> &Incidents {
        &self.incidents
    }

    #[inline]
    pub(crate) fn shares<'a>(&'a self, resources: Resources<'a>) -> Shares<'a> {
        Shares::new(&self.all, resources)
    }

    /// The reaper, with the parts that it takes things out of.
    fn reaping<'a>(&'a mut self, topics: &'a mut Topics) -> (&'a mut Reaper, Reaped<'a>) {
        (&mut self.reaper, Reaped { all: &mut self.all, overload: &mut self.overload, topics })
    }
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            all: Recipients::default(),
            loads: Loads::default(),
            overload: Overload::default(),
            reclaims: Reclaims::default(),
            reaper: Reaper::default(),
            history: History::default(),
            incidents: Incidents::default(),
            stamp_ids: StampIds::default(),
            eager_fuel: Fuel::EAGER,
            subscribe_warning: Throttle::default(),
            takeover_warning: Throttle::default(),
        }
    }
}

impl Index<SessionId> for Sessions {
    type Output = Session;

    #[inline]
    fn index(&self, id: SessionId) -> &Session {
        &self.all.sessions[id]
    }
}
