//! The keywords for the process and its log.

use crate::config::forms::*;
use crate::config::keyword::{Section, sections};

/// The reader expands these lines, so by the time that they are applied there is nothing to store.
const FOLDER: Form<std::path::PathBuf> = PATH.adding_up();

pub(super) const SECTIONS: &[Section] = sections! {
    Works "Process and log" {
        /// Reads that folder's `*.conf` files at this point, in alphabetical order. Only the main
        /// file may have it.
        Global include_dir: FOLDER = "none";
        /// The user that a broker started as root becomes. `root` stays root.
        Global user: NAME = "mosquitto, or nobody if there is no such user",
            |file, name| file.process.user = Some(name);
        /// Where to write the process id while the broker runs.
        Global pid_file: PATH = "none",
            |file, path| file.process.pid_file = Some(path);
        /// Where lines go. Repeat it for several: the first use replaces the default, and `none`
        /// clears those above. `dlt` and `android` are ignored, with a notice.
        Global log_dest: LOG_DEST = "`stderr`",
            |file, choice| file.add_log_dest(choice);
        /// A type of line to log. Repeat it for several: the first use replaces the default, and
        /// `none` clears those above. `websockets` and `internal` are accepted and add no lines.
        Global log_type: LOG_TYPE = "error, warning, notice and information",
            |file, types| file.add_log_types(types);
        /// Whether each client that connects or disconnects gets a notice.
        Global connection_messages: BOOLEAN = "`true`",
            |file, on| file.log.filter.connection_messages = on;
        /// Whether each line starts with the time.
        Global log_timestamp: BOOLEAN = "`true`",
            |file, on| file.log.timestamp = on;
        /// How to write that time, in the local zone.
        Global log_timestamp_format: TIME_FORMAT = "Unix seconds",
            |file, format| file.log.timestamp_format = Some(format);
        /// The facility for `log_dest syslog`.
        Global log_facility: FACILITY = "daemon",
            |file, facility| file.log.facility = facility;
    }
};
