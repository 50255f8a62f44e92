//! What every part of the core uses: ids, fuel, budgets, settings, counters, messages on their
//! way, and the tracer. Nothing here knows a connection or a session by more than its id.

mod budget;
mod close;
pub(super) mod connection_log;
mod events;
mod excerpt;
mod extras;
mod figures;
mod fuel;
mod id_set;
mod ids;
mod meter;
mod pace;
mod peer;
mod refusal;
mod routed;
pub(super) mod run;
mod settings;
mod stamp;
mod stats;
mod timers;
mod trace;

pub(super) use self::budget::{Budget, Claim, SMALL};
pub(super) use self::close::{CloseReason, LoginFailure};
pub(crate) use self::events::EventLog;
pub use self::events::{Event, EventKind};
pub use self::excerpt::Excerpt;
pub(super) use self::extras::{Extras, SHARE_FROM};
pub(super) use self::figures::{Figure, Figures};
pub(super) use self::fuel::Fuel;
pub(super) use self::id_set::IdSet;
pub(super) use self::ids::{BacklogId, ConnectionId, ELSEWHERE, GroupId, Recipient, SessionId};
pub(super) use self::ids::{BacklogTag, ConnectionTag, GroupTag, SessionTag};
pub(super) use self::meter::{Charge, Meter};
pub(crate) use self::pace::Pace;
pub(crate) use self::peer::CompactPeer;
pub(super) use self::peer::Host;
pub use self::peer::Peer;
pub use self::refusal::RefusalCause;
pub(super) use self::routed::{Lane, Origin, RoutedMessage, SharedMessage};
pub use self::settings::{CertificateName, Overflow, Policy, Settings, Takeover};
pub(crate) use self::stamp::{Stamp, StampIds};
pub use self::stats::{Counters, DropReason, Drops, LossBound, Packets, Usage};
pub(super) use self::timers::{Alarm, Calendar, Timers};
pub(super) use self::trace::{Actor, TraceEvent, Tracer};
pub use self::trace::{Delivered, Outcome, Receipt, Subject, Trace, TraceLine};
