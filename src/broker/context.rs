//! What one operation of the core borrows from the parts below the sessions.
//!
//! The broker makes these bundles afresh for each call. They have no state of their own but the
//! fuel, and each part in them guards its own.

use super::auth::ListenerTable;
use super::base::{Budget, Calendar, Counters, Event, EventKind, EventLog, Fuel, Settings, Tracer};
use super::link::Connections;
use crate::journal::Journal;
use crate::time::{Date, Time};

/// What an operation that changes something borrows.
pub(crate) struct Context<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) listeners: &'a ListenerTable,
    pub(crate) now: Time,
    pub(crate) calendar: Calendar,
    /// What is left of the work that the operation may do.
    pub(crate) fuel: Fuel,
    pub(crate) budget: &'a mut Budget,
    pub(crate) counters: &'a mut Counters,
    pub(crate) events: &'a mut EventLog,
    pub(crate) tracer: &'a mut Tracer,
    pub(crate) journal: &'a mut Journal,
    pub(crate) connections: &'a mut Connections,
}

/// What a question about room in memory and on disk borrows.
#[derive(Clone, Copy)]
pub(crate) struct Resources<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) listeners: &'a ListenerTable,
    pub(crate) now: Time,
    pub(crate) budget: &'a Budget,
    pub(crate) journal: &'a Journal,
}

impl Context<'_> {
    #[inline]
    pub(crate) fn resources(&self) -> Resources<'_> {
        let Self { settings, listeners, now, .. } = *self;
        Resources { settings, listeners, now, budget: self.budget, journal: self.journal }
    }

    /// The date now, unless the wall clock makes no sense.
    #[inline]
    pub(crate) fn date(&self) -> Option<Date> {
        Date::from_unix_millis(self.calendar.unix_millis(self.now))
    }

    /// Notes what is happening now, for an operator who asks afterwards.
    pub(crate) fn note_event(&mut self, kind: EventKind, text: String) {
        self.events.add(Event::new(kind, self.calendar.unix_millis(self.now), text));
    }

    /// Runs `work` with fuel of its own, and then takes what it has spent from the operation's.
    /// Returns the outcome, and what is left of `fuel`.
    #[inline]
    pub(crate) fn with_fuel<T>(
        &mut self,
        fuel: Fuel,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, Fuel) {
        let outer = std::mem::replace(&mut self.fuel, fuel);
        let outcome = work(self);
        let left = std::mem::replace(&mut self.fuel, outer);
        self.fuel.spend(fuel.steps() - left.steps());
        (outcome, left)
    }
}
