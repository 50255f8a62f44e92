//! Counting connections that the threads of one node share its limits for.

/// How many connections each listener has, and how many descriptors they all hold.
#[derive(Default)]
pub(in crate::server) struct Counts {
    connections: Vec<usize>,
    descriptors: usize,
}

impl Counts {
    pub(super) fn of(&self, listener: usize) -> usize {
        self.connections.get(listener).copied().unwrap_or(0)
    }

    pub(super) fn descriptors(&self) -> usize {
        self.descriptors
    }

    pub(super) fn set(&mut self, connections: &[usize], descriptors: usize) {
        connections.clone_into(&mut self.connections);
        self.descriptors = descriptors;
    }

    pub(in crate::server) fn insert(
        &mut self,
        listener: usize,
        connections: usize,
        descriptors: usize,
    ) {
        self.connections.resize(self.connections.len().max(listener + 1), 0);
        self.connections[listener] += connections;
        self.descriptors += descriptors;
    }

    /// Takes back one connection with one descriptor.
    pub(in crate::server) fn remove_one(&mut self, listener: usize) {
        self.connections[listener] -= 1;
        self.descriptors -= 1;
    }

    pub(in crate::server) fn add(&mut self, other: &Self) {
        (0..)
            .zip(&other.connections)
            .for_each(|(listener, &count)| self.insert(listener, count, 0));
        self.descriptors += other.descriptors;
    }
}
