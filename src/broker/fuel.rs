//! A measure of work, so that the broker can bound a turn without reading a clock.

/// The steps left in a turn. A step is about one small delivery or one node of a tree.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fuel(pub(super) usize);

impl Fuel {
    /// For one connection's input: enough that a wide fan-out still gathers full batches.
    pub(super) const INPUT: Self = Self(1 << 17);
    /// For timers and other background work, which goes to cold memory.
    pub(super) const SLICE: Self = Self(1 << 14);
    /// For all the sessions that one turn serves as soon as they connect or subscribe.
    pub(super) const EAGER: Self = Self(1 << 11);

    /// The steps that a change to a subscription, a session or a retained message is worth.
    pub(super) const UPDATE: usize = 16;
    /// The steps that a system call on a socket is worth.
    pub(super) const SOCKET: usize = 128;

    #[inline]
    pub(super) fn spend(&mut self, steps: usize) {
        self.0 = self.0.saturating_sub(steps);
    }

    /// Spends one step, and more for handling this many bytes.
    #[inline]
    pub(super) fn spend_bytes(&mut self, bytes: usize) {
        self.spend(1 + bytes / 256);
    }

    #[inline]
    pub(super) fn is_spent(self) -> bool {
        self.0 == 0
    }
}
