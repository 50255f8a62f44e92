//! The admin listener and `culex ctl`, through the real program.

#[path = "../../tests/support/mod.rs"]
mod support;

mod api;
mod backlogs;
mod certificates;
mod control;
mod ctl;
mod embedded;
#[cfg(target_os = "linux")]
mod faults;
mod follow;
mod guard;
mod history;
mod import;
#[cfg(target_os = "linux")]
mod late;
mod metrics;
mod outcomes;
mod page;
mod ranking;
mod refused;
mod reload;
mod retained;
mod start;
mod state;
mod tokens;
mod topics;
mod users;
