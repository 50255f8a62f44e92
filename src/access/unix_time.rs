//! The times that tokens and services state.

use std::time::{Duration, SystemTime};

/// The end of the year 9999. A larger number is in milliseconds, and a login that ended then would
/// never end.
const LATEST: f64 = 253_402_300_800.0;

/// The time this many seconds after the start of 1970, if that is what the number can mean.
pub(crate) fn from_unix_seconds(seconds: f64) -> Option<SystemTime> {
    let since = Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= LATEST)?;
    SystemTime::UNIX_EPOCH.checked_add(since)
}
