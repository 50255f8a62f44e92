//! The places in a chain past which nothing is sent until the store has caught up.

use std::collections::VecDeque;

use crate::broker::journal::Ticket;

/// Gates in the order of both their places and their tickets. Most connections have none.
#[derive(Default)]
pub(super) struct Gates(Option<Box<Line>>);

#[derive(Default)]
struct Line(VecDeque<(usize, Ticket)>);

impl Gates {
    /// How much of the chain may be sent, if not all.
    #[inline]
    pub(super) fn first(&self) -> Option<usize> {
        self.0.as_ref()?.0.front().map(|&(at, _)| at)
    }

    /// Holds what follows `at`. Returns the ticket to wait for, unless it is awaited already.
    #[inline]
    pub(super) fn add(&mut self, at: usize, ticket: Ticket) -> Option<Ticket> {
        let gates = &mut self.0.get_or_insert_default().0;
        let (mut ticket, awaited) = (ticket, gates.back().map(|&(_, last)| last));
        while let Some((_, later)) = gates.pop_back_if(|&mut (place, _)| place >= at) {
            ticket = ticket.max(later);
        }
        if gates.back().is_none_or(|&(_, last)| last < ticket) {
            gates.push_back((at, ticket));
        }
        (awaited < Some(ticket)).then_some(ticket)
    }

    /// Opens those whose ticket is durable.
    pub(super) fn open(&mut self, durable: Ticket) {
        self.0.take_if(|gates| {
            while gates.0.pop_front_if(|&mut (_, ticket)| ticket <= durable).is_some() {}
            gates.0.is_empty()
        });
    }

    /// Follows a change in the length of what lies before them all.
    #[inline]
    pub(super) fn shift(&mut self, by: isize) {
        for (at, _) in self.0.iter_mut().flat_map(|gates| &mut gates.0) {
            *at = at.wrapping_add_signed(by);
        }
    }
}
