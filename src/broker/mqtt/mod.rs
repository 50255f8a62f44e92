//! What each packet from a client means, and how a connection ends.
//!
//! Nothing here has state that outlasts a packet. A [`Handler`] borrows the parts that do, and can
//! change them only through their own transitions.

mod arrivals;
mod chores;
mod close;
mod commands;
mod connect;
mod events;
mod held;
mod intake;
mod log_lines;
mod login;
mod negotiate;
mod packets;
mod publish;
mod reply;
mod resolve;
mod runs;
mod screen;
mod shards;
mod subscribe;

pub use self::arrivals::Arrival;
pub use self::commands::{Command, CommandId, CommandReply};
pub use self::intake::Reading;
use self::resolve::PublishSpace;
use super::base::Fuel;
use super::base::run::RunBuffers;
use super::context::Context;
use super::routing::Router;
use super::sessions::Sessions;
use super::topics::Topics;
use crate::shards::ShardCount;

/// The parts of a broker, for the length of one call.
pub(crate) struct Handler<'a> {
    pub(super) cx: Context<'a>,
    pub(super) topics: &'a mut Topics,
    pub(super) sessions: &'a mut Sessions,
    pub(super) router: &'a mut Router,
    pub(super) scratch: &'a mut Scratch,
}

/// Buffers that are kept from one packet to the next, so that the usual publish allocates nothing.
#[derive(Default)]
pub(crate) struct Scratch {
    publish: PublishSpace,
    /// A spare buffer for the next packet that a read splits.
    unread: Vec<u8>,
    run: RunBuffers,
    /// The commands of this turn, until the caller takes them.
    pub(super) commands: Vec<Command>,
    /// Among how many shards logins are directed, if this broker takes none itself.
    pub(super) directs_to: Option<ShardCount>,
    /// The connections that have been directed in this turn, until the caller takes them.
    pub(super) arrivals: Vec<Arrival>,
}

impl Handler<'_> {
    /// Does something that a crash must not split. A batch is sealed only between two operations.
    #[inline(always)]
    pub(super) fn operation<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outcome = work(self);
        if self.cx.journal.is_large() {
            self.seal();
        }
        outcome
    }

    /// Closes the open batch. No operation may be half done.
    pub(super) fn seal(&mut self) {
        if self.sessions.peers().is_some() {
            self.sessions.close_blocks(&mut self.cx);
        }
        self.cx.journal.seal();
    }

    /// Gives a chore a slice of fuel, and takes one `step` of it after another while it `is_due`
    /// and the fuel lasts. Each step is an [operation](Self::operation).
    #[inline]
    pub(super) fn chore(&mut self, is_due: impl Fn(&Self) -> bool, step: impl FnMut(&mut Self)) {
        self.cx.fuel = Fuel::SLICE;
        self.repeat(is_due, step);
    }

    /// Like [`chore`](Self::chore), with the fuel that is left.
    #[inline]
    fn repeat(&mut self, is_due: impl Fn(&Self) -> bool, mut step: impl FnMut(&mut Self)) {
        while is_due(self) && !self.cx.fuel.is_spent() {
            self.operation(&mut step);
        }
    }
}
