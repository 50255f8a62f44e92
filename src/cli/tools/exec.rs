//! `culex sub --exec`: running a command for each message, until it succeeds.

use std::io::{self, Seek, Write};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use super::session::ToolSession;
use crate::client::Message;

/// The first and the longest wait before a command that has failed is run again.
const RETRY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));
/// How often a wait looks whether the run is ending.
const POLL: Duration = Duration::from_millis(50);

/// Runs a shell command on a message until it succeeds. Returns false if the run ends first.
pub(super) fn run_until_success(command: &str, message: &Message, session: &ToolSession) -> bool {
    let mut wait = RETRY.0;
    loop {
        let failure = match run(command, message) {
            Ok(status) if status.success() => return true,
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        session.say(format_args!(
            "Warning: the command failed on {:?} ({failure}). It runs again in {wait:?}.",
            message.topic
        ));
        let end = Instant::now() + wait;
        while Instant::now() < end {
            thread::sleep(POLL);
            if session.is_ending() {
                return false;
            }
        }
        wait = RETRY.1.min(2 * wait);
    }
}

/// Nothing of the message goes into the command's text, where the shell would obey it.
fn run(command: &str, message: &Message) -> io::Result<ExitStatus> {
    // A pipe would end early if this program died, and the command would take a part for the whole.
    let mut input = tempfile::tempfile().map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("no file for its input can be made in TMPDIR: {error}"),
        )
    })?;
    input.write_all(&message.payload)?;
    input.rewind()?;
    Command::new("/bin/sh")
        .args(["-c", command])
        .env("MQTT_TOPIC", &message.topic)
        .env("MQTT_QOS", (message.qos as u8).to_string())
        .env("MQTT_RETAIN", u8::from(message.retain).to_string())
        .stdin(input)
        .status()
}
