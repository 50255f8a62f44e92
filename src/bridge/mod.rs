//! Connections that this broker makes to others.

mod settings;

pub(crate) use settings::{Backoff, Bridge, BridgeTls, Direction, Remote, Route, StartType};
