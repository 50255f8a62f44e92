//! Flow control: what happens when readers do not keep up with publishers.
//!
//! [`drain`] moves backlogs out as room appears, and [`load`] reads them back from disk.
//! [`admission`] decides whether a backlog may
//! grow, and [`hold`] keeps the publishers that must wait. [`watch`] acts against the readers
//! that keep a budget full.

pub(super) mod admission;
pub(super) mod drain;
pub(super) mod hold;
pub(super) mod load;
pub(super) mod shed;
pub(super) mod watch;
