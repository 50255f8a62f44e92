//! A measure of work, so that the broker can bound a turn without reading a clock.

/// The steps left in a turn. A step is about one small delivery or one node of a tree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fuel(usize);

impl Fuel {
    /// The fuel for one connection's input: enough that a wide fan-out still gathers full batches.
    pub(crate) const INPUT: Self = Self(1 << 17);
    /// The fuel for timers and other background work, which goes to cold memory.
    pub(crate) const SLICE: Self = Self(1 << 14);
    /// The fuel for all the sessions that one turn serves as soon as they connect or subscribe.
    pub(crate) const EAGER: Self = Self(1 << 11);

    /// The steps that a change to a subscription, a session or a retained message is worth.
    pub(crate) const UPDATE: usize = 16;
    /// The steps that a system call on a socket is worth.
    pub(crate) const SOCKET: usize = 128;

    pub(crate) const fn of(steps: usize) -> Self {
        Self(steps)
    }

    #[inline]
    pub(crate) const fn steps(self) -> usize {
        self.0
    }

    /// The steps, for a walk that counts its own steps down.
    pub(crate) fn steps_mut(&mut self) -> &mut usize {
        &mut self.0
    }

    #[inline]
    pub(crate) fn spend(&mut self, steps: usize) {
        self.0 = self.0.saturating_sub(steps);
    }

    /// Spends one step, and more for handling this many bytes.
    #[inline]
    pub(crate) fn spend_bytes(&mut self, bytes: usize) {
        self.spend(1 + bytes / 256);
    }

    /// Spends for handing a message of this size to another thread. A large one is not copied, but
    /// its size counts, so that a slice keeps only about a megabyte alive for a slow reader.
    pub(crate) fn spend_on_handing_over(&mut self, bytes: usize) {
        self.spend(Self::UPDATE / 2 + bytes / 64);
    }

    #[inline]
    pub(crate) fn is_spent(self) -> bool {
        self.0 == 0
    }
}
