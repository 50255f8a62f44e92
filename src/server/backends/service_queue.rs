//! Which logins may wait for a service, and whose turn it is.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::server::fair_queue::Source;

/// A bounded queue for a bounded number of requests, in which one address cannot shut out the rest.
pub(super) struct ServiceQueue {
    /// A permit for each request that may be under way.
    requests: Semaphore,
    max_requests: usize,
    max_places: usize,
    places: Mutex<Places>,
}

/// `total` is the sum of the lines' lengths, none of which is 0.
#[derive(Default)]
struct Places {
    total: usize,
    lines: HashMap<Source, Line>,
}

struct Line {
    len: usize,
    /// A permit for each of the address's logins that may compete for a request. So a newcomer waits
    /// behind one round of a flood, and not behind all of it.
    front: Arc<Semaphore>,
}

/// One login's place, from its arrival to the end of its request.
pub(super) struct Place {
    queue: Arc<ServiceQueue>,
    source: Source,
    front: Arc<Semaphore>,
}

impl ServiceQueue {
    pub(super) fn new(max_requests: usize, max_places: usize) -> Self {
        let max_requests = max_requests.min(Semaphore::MAX_PERMITS);
        let requests = Semaphore::new(max_requests);
        Self { requests, max_requests, max_places, places: Mutex::default() }
    }

    /// `None` once the address has half of the places that the others leave.
    pub(super) fn join(self: &Arc<Self>, source: Source) -> Option<Place> {
        let mut places = self.lock();
        let own = places.lines.get(&source).map_or(0, |line| line.len);
        if own >= self.max_places - places.total {
            return None;
        }
        places.total += 1;
        let new_line = || Line { len: 0, front: Arc::new(Semaphore::new(self.max_requests)) };
        let line = places.lines.entry(source).or_insert_with(new_line);
        line.len += 1;
        Some(Place { queue: Arc::clone(self), source, front: Arc::clone(&line.front) })
    }

    fn lock(&self) -> MutexGuard<'_, Places> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    /// Waits until a request may be made, which it may for as long as the result is kept.
    pub(super) async fn turn(&self) -> [SemaphorePermit<'_>; 2] {
        let permits = [self.front.acquire().await, self.queue.requests.acquire().await];
        permits.map(|permit| permit.expect("the semaphores are never closed"))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.queue.lock();
        places.total -= 1;
        if let Entry::Occupied(mut line) = places.lines.entry(self.source) {
            line.get_mut().len -= 1;
            if line.get().len == 0 {
                line.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_leaves_room_for_the_next() {
        let queue = Arc::new(ServiceQueue::new(2, 8));
        let fill = |host| -> Vec<_> {
            std::iter::from_fn(|| queue.join(Some([192, 0, 2, host].into()))).collect()
        };
        let places = [1, 2, 3, 4, 5].map(fill);
        assert_eq!(places.each_ref().map(Vec::len), [4, 2, 1, 1, 0]);
        drop(places);
        let places = queue.lock();
        assert_eq!((places.total, places.lines.len()), (0, 0));
    }
}
