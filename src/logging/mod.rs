//! The program's log: `UNIX_SECONDS: text` on standard error, behind the `log` crate.
//!
//! The library only calls the `log` macros. A program that embeds it keeps its own logger.

mod filter;
mod settings;
mod sink;

use std::io;

pub(crate) use filter::{Filter, INFORMATION, LogTypes};
pub(crate) use settings::{Destination, LogSettings};
use sink::Sink;

/// Makes this the process's logger.
pub(crate) fn install(filter: Filter) -> io::Result<FlushOnDrop> {
    let sink = Sink::spawn(io::stderr())?;
    log::set_boxed_logger(Box::new(Logger { filter, sink })).map_err(io::Error::other)?;
    log::set_max_level(filter.max_level());

    // The lines that led up to a panic come before its message.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log::logger().flush();
        report(panic);
    }));
    Ok(FlushOnDrop(()))
}

/// Writes out the lines that still wait when it is dropped.
#[must_use]
pub(crate) struct FlushOnDrop(());

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        log::logger().flush();
    }
}

struct Logger {
    filter: Filter,
    sink: Sink,
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        self.filter.allows(metadata.level(), metadata.target())
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            self.sink.push(*record.args());
        }
    }

    fn flush(&self) {
        self.sink.flush();
    }
}
