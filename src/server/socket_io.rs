//! Carrying out a batch of transfers, with io_uring where that is to be had.

use std::io;

use log::info;
use smallvec::SmallVec;

#[cfg(target_os = "linux")]
use super::ring::Ring;
use super::transfer::{BATCH, Transfer};

/// Fewer transfers than this are no cheaper through the ring.
#[cfg(target_os = "linux")]
const LEAST_FOR_RING: usize = 4;

pub(super) type Transfers<'a> = SmallVec<[Transfer<'a>; BATCH]>;
pub(super) type Outcomes = SmallVec<[io::Result<usize>; BATCH]>;

pub(super) struct SocketIo {
    #[cfg(target_os = "linux")]
    ring: Option<Ring>,
}

impl SocketIo {
    /// Finds out what the system allows, and tells the log.
    pub(super) fn new() -> Self {
        #[cfg(not(target_os = "linux"))]
        log_plain_calls(io::ErrorKind::Unsupported.into());
        Self {
            #[cfg(target_os = "linux")]
            ring: Ring::new()
                .inspect(|_| info!("Reading and writing sockets in batches, with io_uring."))
                .map_err(log_plain_calls)
                .ok(),
        }
    }

    /// As [`new`](Self::new), for a process whose log has been told.
    pub(super) fn another() -> Self {
        Self {
            #[cfg(target_os = "linux")]
            ring: Ring::new().ok(),
        }
    }

    /// Carries out up to [`BATCH`] transfers, and returns their outcomes in the same order.
    #[inline]
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    pub(super) fn run(&mut self, mut transfers: Transfers<'_>) -> Outcomes {
        #[cfg(target_os = "linux")]
        if let Some(ring) = self.ring.take_if(|_| transfers.len() >= LEAST_FOR_RING) {
            self.ring = ring.run(&mut transfers).map_err(log_plain_calls).ok();
        }
        transfers.into_iter().map(Transfer::finish).collect()
    }
}

fn log_plain_calls(why: io::Error) {
    info!("Reading and writing sockets one by one, since io_uring is not available: {why}.");
}
