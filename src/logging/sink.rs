//! A bounded buffer of lines, and the thread that writes it out.

use std::fmt::{self, Write as _};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{io, mem, thread};

/// Once this many bytes wait, further lines are dropped. With `GATHER`, it allows 50 MB a second.
const CAPACITY: usize = 1024 * 1024;
/// The pause after a write, in which lines gather without waking the writer.
const GATHER: Duration = Duration::from_millis(20);
/// The longest that a flush waits, so that a pipe which nobody reads cannot keep us from exiting.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Takes lines without ever waiting for the output.
pub(super) struct Sink {
    pending: Arc<Mutex<Pending>>,
    requests: Sender<Request>,
}

impl Sink {
    pub(super) fn spawn(output: impl io::Write + Send + 'static) -> io::Result<Self> {
        let pending = Arc::new(Mutex::new(Pending::default()));
        let (requests, inbox) = mpsc::channel();
        let shared = Arc::clone(&pending);
        thread::Builder::new()
            .name("culex-log".into())
            .spawn(move || write_batches(&shared, &inbox, output))?;
        Ok(Self { pending, requests })
    }

    pub(super) fn push(&self, line: fmt::Arguments<'_>) {
        let mut pending = lock(&self.pending);
        if pending.text.len() >= CAPACITY {
            pending.dropped += 1;
            return;
        }
        let starts_batch = pending.text.is_empty();
        append(&mut pending.text, line);
        drop(pending);
        if starts_batch {
            let _ = self.requests.send(Request::Write);
        }
    }

    /// Waits for the lines so far to be written. It takes no lock, so a panic hook may call it.
    pub(super) fn flush(&self) {
        let (done, wait) = mpsc::channel();
        let _ = self.requests.send(Request::Flush(done));
        let _ = wait.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Whenever `text` is not empty, a request is on its way to the writer.
#[derive(Default)]
struct Pending {
    text: String,
    /// The lines that came after `text` was full.
    dropped: u64,
}

enum Request {
    Write,
    Flush(Sender<()>),
}

fn write_batches(pending: &Mutex<Pending>, inbox: &Receiver<Request>, mut output: impl io::Write) {
    let mut batch = Pending::default();
    for request in inbox {
        mem::swap(&mut batch, &mut lock(pending));
        let dropped = mem::take(&mut batch.dropped);
        if dropped > 0 {
            let cause = "they came faster than they could be written";
            append(&mut batch.text, format_args!("Dropped {dropped} log lines: {cause}."));
        }
        // There is nowhere to report that the log cannot be written.
        let _ = output.write_all(batch.text.as_bytes());
        batch.text.clear();
        match request {
            Request::Write => thread::sleep(GATHER),
            Request::Flush(done) => drop(done),
        }
    }
}

/// A panic in the middle of a line leaves it unfinished, which is no reason to stop logging.
fn lock(pending: &Mutex<Pending>) -> MutexGuard<'_, Pending> {
    pending.lock().unwrap_or_else(PoisonError::into_inner)
}

fn append(text: &mut String, line: fmt::Arguments<'_>) {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let _ = write!(Escaping(text), "{seconds}: {line}");
    text.push('\n');
}

/// Escapes whatever could forge a line or steer a terminal.
struct Escaping<'a>(&'a mut String);

impl fmt::Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return self.0.write_str(text);
        }
        for c in text.chars() {
            // Unicode's line and paragraph separators, and its overrides of the text's direction.
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}') {
                self.0.extend(c.escape_default());
            } else {
                self.0.push(c);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    /// A sink into a pipe, and the lines that come out of it, without their timestamps.
    fn piped() -> (Sink, impl Iterator<Item = String>) {
        let (reader, writer) = io::pipe().unwrap();
        let lines = BufReader::new(reader).lines().map(|line| {
            let line = line.unwrap();
            let (seconds, text) = line.split_once(": ").unwrap();
            assert!(seconds.parse::<u64>().unwrap() > 1_000_000_000);
            text.to_owned()
        });
        (Sink::spawn(writer).unwrap(), lines)
    }

    #[test]
    fn each_line_comes_out_without_a_flush() {
        let (sink, mut lines) = piped();
        for number in 0..3 {
            sink.push(format_args!("line {number}"));
            assert_eq!(lines.next().unwrap(), format!("line {number}"));
        }
    }

    #[test]
    fn control_characters_are_escaped_and_other_scripts_are_not() {
        let (sink, mut lines) = piped();
        sink.push(format_args!("{}", "zoë 密码\r\n1: \u{1b}[2J\0\u{9b}\u{2028}\u{202e}"));
        assert_eq!(lines.next().unwrap(), r"zoë 密码\r\n1: \u{1b}[2J\u{0}\u{9b}\u{2028}\u{202e}");
    }

    #[test]
    fn a_flush_returns_once_everything_is_written() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sink = Sink::spawn(file.reopen().unwrap()).unwrap();
        for count in 1..=3 {
            sink.push(format_args!("line"));
            sink.flush();
            assert_eq!(std::fs::read_to_string(&file).unwrap().lines().count(), count);
        }
    }

    #[test]
    fn a_stuck_output_blocks_nobody_and_every_lost_line_is_counted() {
        let (sink, lines) = piped();
        let total = 4 * CAPACITY / 1000;
        for _ in 0..total {
            sink.push(format_args!("{:1000}", ""));
        }
        drop(sink);

        let (mut written, mut dropped) = (0, 0);
        for line in lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["Dropped", count, ..] => dropped += count.parse::<usize>().unwrap(),
                _ => written += 1,
            }
        }
        assert!(dropped > 0);
        assert_eq!(written + dropped, total);
    }
}
