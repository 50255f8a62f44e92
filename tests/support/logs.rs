//! The broker's log, kept apart for each thread and so for each test.

use std::cell::RefCell;

use log::{LevelFilter, Log, Metadata, Record};

thread_local! {
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Starts this thread's log afresh.
pub(super) fn capture() {
    if log::set_logger(&Capture).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
    LINES.take();
}

pub(super) fn take() -> Vec<String> {
    LINES.take()
}

pub(super) fn containing(text: &str) -> Vec<String> {
    LINES.with_borrow(|lines| lines.iter().filter(|line| line.contains(text)).cloned().collect())
}

struct Capture;

impl Log for Capture {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        LINES.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}
