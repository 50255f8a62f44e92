//! The name that the broker goes by.

use std::fmt;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release of Mosquitto whose flags and keywords culex takes.
pub(super) const MOSQUITTO_VERSION: &str = "2.1.2";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Program {
    #[default]
    Culex,
    /// Started through a link of that name, by scripts that wait for Mosquitto's own lines.
    Mosquitto,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Culex => write!(f, "culex version {VERSION}"),
            Self::Mosquitto => write!(f, "mosquitto version {MOSQUITTO_VERSION}"),
        }
    }
}
