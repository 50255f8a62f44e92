//! An open destination. Writing to one may block.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::syslog::{self, Facility, LogFlags, Priority, Severity};

use super::stamp::TimePrefix;
use super::{Destination, LogSettings, LogTypes, PUBLISH};

/// A stream is written once this much has gathered, which bounds the buffer.
const WRITE_SIZE: usize = 8 * 1024;

pub(super) struct LogOutput {
    stamp: TimePrefix,
    medium: LogMedium,
    /// One line, or for a stream the lines of one write.
    text: String,
}

enum LogMedium {
    Stream(Box<dyn Write + Send>),
    Syslog(Facility),
    Topic,
}

#[derive(Debug, thiserror::Error)]
#[error("Cannot open the log file {0:?}: {1}.")]
pub(super) struct OpenError(PathBuf, io::Error);

impl LogOutput {
    pub(super) fn open(
        destination: &Destination,
        settings: &LogSettings,
    ) -> Result<Self, OpenError> {
        let medium = match destination {
            Destination::Stdout => LogMedium::Stream(Box::new(io::stdout())),
            Destination::Stderr => LogMedium::Stream(Box::new(io::stderr())),
            Destination::Topic => LogMedium::Topic,
            Destination::Syslog => {
                // With no name, the C library takes the program's.
                #[cfg(target_os = "linux")]
                let name = None;
                #[cfg(not(target_os = "linux"))]
                let name = None::<&str>;
                _ = syslog::openlog(name, LogFlags::LOG_PID, settings.facility);
                LogMedium::Syslog(settings.facility)
            }
            Destination::File(path) => {
                let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
                LogMedium::Stream(Box::new(file.map_err(|error| OpenError(path.clone(), error))?))
            }
        };
        Ok(Self { stamp: TimePrefix::new(settings), medium, text: String::new() })
    }

    #[cfg(test)]
    pub(super) fn stream(stream: impl Write + Send + 'static) -> Self {
        let stamp = TimePrefix::new(&LogSettings { timestamp: false, ..LogSettings::default() });
        Self { stamp, medium: LogMedium::Stream(Box::new(stream)), text: String::new() }
    }

    /// There is nowhere to report that the log cannot be written, so nothing here fails.
    pub(super) fn add(&mut self, seconds: u64, kind: LogTypes, line: &str) {
        self.text.extend([self.stamp.prefix(seconds), line]);
        match self.medium {
            LogMedium::Stream(_) => {
                self.text.push('\n');
                if self.text.len() >= WRITE_SIZE {
                    self.end_batch();
                }
                return;
            }
            LogMedium::Syslog(facility) => {
                _ = syslog::syslog(Priority::new(severity(kind), facility), &self.text);
            }
            LogMedium::Topic => {
                if let (Some(publish), Some(topic)) = (PUBLISH.get(), topic(kind)) {
                    publish(topic, self.text.as_bytes());
                }
            }
        }
        self.text.clear();
    }

    pub(super) fn end_batch(&mut self) {
        if let LogMedium::Stream(stream) = &mut self.medium {
            _ = stream.write_all(self.text.as_bytes());
        }
        self.text.clear();
    }
}

fn severity(kind: LogTypes) -> Severity {
    match kind {
        LogTypes::ERROR => Severity::LOG_ERR,
        LogTypes::WARNING => Severity::LOG_WARNING,
        LogTypes::INFORMATION => Severity::LOG_INFO,
        LogTypes::DEBUG => Severity::LOG_DEBUG,
        _ => Severity::LOG_NOTICE,
    }
}

/// The `$SYS` topic for a type of line. Debug lines have none: they tell of messages, so each one
/// published would cause the next.
fn topic(kind: LogTypes) -> Option<&'static str> {
    match kind {
        LogTypes::ERROR => Some("$SYS/broker/log/E"),
        LogTypes::WARNING => Some("$SYS/broker/log/W"),
        LogTypes::NOTICE => Some("$SYS/broker/log/N"),
        LogTypes::INFORMATION => Some("$SYS/broker/log/I"),
        LogTypes::SUBSCRIBE => Some("$SYS/broker/log/M/subscribe"),
        LogTypes::UNSUBSCRIBE => Some("$SYS/broker/log/M/unsubscribe"),
        _ => None,
    }
}
