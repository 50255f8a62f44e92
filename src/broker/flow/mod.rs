//! Flow control: what happens when readers do not keep up with publishers.
//!
//! [`drain`] moves backlogs out as room appears, and [`load`] reads them back from disk.
//! [`admission`] decides whether a backlog may grow within its [`share`], and [`hold`] keeps the
//! publishers that must wait. [`overload`] suspends a full backlog that delays others, and
//! [`watch`] looks over them all. [`reclaim`] takes a group's messages back from absent members.

pub(super) mod admission;
pub(super) mod drain;
pub(super) mod hold;
pub(super) mod load;
pub(super) mod overload;
pub(super) mod reclaim;
pub(super) mod share;
pub(super) mod shed;
pub(super) mod watch;
