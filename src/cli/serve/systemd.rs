//! Telling a service manager how the broker is doing. Without one, all of this does nothing.

use std::{io, thread};

use sd_notify::NotifyState;

use crate::Handle;

pub(super) fn ready() {
    notify(&[NotifyState::Ready]);
}

/// To be followed by [`ready`], whatever the outcome.
pub(super) fn reloading() {
    // `Type=notify-reload` needs the time, to tell this reload from an earlier one.
    let time = NotifyState::monotonic_usec_now().ok();
    notify(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
}

pub(super) fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Feeds the watchdog for as long as the loop answers.
pub(super) fn start_watchdog(broker: Handle) -> io::Result<()> {
    let Some(limit) = sd_notify::watchdog_enabled() else { return Ok(()) };
    thread::Builder::new().name("culex-watchdog".into()).spawn(move || {
        loop {
            if broker.ping(limit) {
                notify(&[NotifyState::Watchdog]);
            }
            thread::sleep(limit / 3);
        }
    })?;
    Ok(())
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("Cannot reach the service manager at NOTIFY_SOCKET: {error}.");
    }
}
