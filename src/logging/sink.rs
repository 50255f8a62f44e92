//! A bounded buffer of lines, and the thread that writes it out.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{io, mem, thread};

use super::LogTypes;
use super::output::LogOutput;

/// Once this many bytes wait, further lines are dropped. With `GATHER`, it allows 50 MB a second.
const CAPACITY: usize = 1024 * 1024;
/// A batch starts this large, because each smaller size that it outgrew would stay resident.
const FIRST_CAPACITY: usize = 128 * 1024;
/// The pause after a write, in which lines gather without waking the writer.
const GATHER: Duration = Duration::from_millis(20);

/// Takes lines without ever waiting for the output. A sink that is dropped still writes the lines
/// that it has.
pub(super) struct Sink {
    pending: Arc<Mutex<LineBuffer>>,
    requests: Sender<SinkCommand>,
}

impl Sink {
    pub(super) fn spawn(output: LogOutput) -> io::Result<Self> {
        let pending = Arc::new(Mutex::new(LineBuffer::default()));
        let (requests, inbox) = mpsc::channel();
        let shared = Arc::clone(&pending);
        thread::Builder::new()
            .name("culex-log".into())
            .spawn(move || write_batches(&shared, &inbox, output))?;
        Ok(Self { pending, requests })
    }

    /// Queues a line, which must hold no line break.
    pub(super) fn push(&self, kind: LogTypes, line: &str) {
        let mut pending = lock(&self.pending);
        if pending.text.len() >= CAPACITY {
            pending.dropped += 1;
            return;
        }
        let starts_batch = pending.text.is_empty();
        if starts_batch {
            pending.text.reserve(FIRST_CAPACITY);
        }
        pending.text.extend([line, "\n"]);
        pending.labels.push((now(), kind));
        drop(pending);
        if starts_batch {
            _ = self.requests.send(SinkCommand::Write);
        }
    }

    /// Gives the lines so far to the old output, and all further ones to this.
    pub(super) fn switched_to(self, output: LogOutput) -> Self {
        let earlier = mem::take(&mut *lock(&self.pending));
        _ = self.requests.send(SinkCommand::Switch(earlier, output));
        self
    }

    /// The receiver is disconnected once the lines so far are written.
    pub(super) fn flush(&self) -> Receiver<()> {
        let (done, wait) = mpsc::channel();
        _ = self.requests.send(SinkCommand::Flush(done));
        wait
    }
}

/// Whenever `text` is not empty, a request is on its way to the writer.
#[derive(Default)]
struct LineBuffer {
    text: String,
    /// The Unix time and the type of each line in `text`.
    labels: Vec<(u64, LogTypes)>,
    /// The lines that came after `text` was full.
    dropped: u64,
}

impl LineBuffer {
    fn write_to(self, output: &mut LogOutput) {
        for ((seconds, kind), line) in self.labels.into_iter().zip(self.text.lines()) {
            output.add(seconds, kind, line);
        }
        let dropped = self.dropped;
        if dropped > 0 {
            let cause = "they came faster than they could be written";
            output.add(now(), LogTypes::WARNING, &format!("Dropped {dropped} log lines: {cause}."));
        }
        output.end_batch();
    }
}

enum SinkCommand {
    Write,
    Switch(LineBuffer, LogOutput),
    Flush(Sender<()>),
}

fn write_batches(
    pending: &Mutex<LineBuffer>,
    inbox: &Receiver<SinkCommand>,
    mut output: LogOutput,
) {
    while let Ok(first) = inbox.recv() {
        // Lines and requests are taken together, so no line is written before an earlier switch.
        let mut pending = lock(pending);
        let requests: Vec<_> = [first].into_iter().chain(inbox.try_iter()).collect();
        let batch = mem::take(&mut *pending);
        drop(pending);

        let mut flushes = Vec::new();
        for request in requests {
            match request {
                SinkCommand::Write => {}
                SinkCommand::Switch(earlier, next) => {
                    earlier.write_to(&mut output);
                    output = next;
                }
                SinkCommand::Flush(done) => flushes.push(done),
            }
        }
        batch.write_to(&mut output);
        if flushes.is_empty() {
            thread::sleep(GATHER);
        }
    }
}

/// A panic elsewhere is no reason to stop logging.
fn lock(pending: &Mutex<LineBuffer>) -> MutexGuard<'_, LineBuffer> {
    pending.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};

    use tempfile::NamedTempFile;

    use super::*;

    /// A sink into a pipe, and the lines that come out of it.
    fn piped() -> (Sink, impl Iterator<Item = String>) {
        let (reader, writer) = io::pipe().unwrap();
        let lines = BufReader::new(reader).lines().map(Result::unwrap);
        (Sink::spawn(LogOutput::stream(writer)).unwrap(), lines)
    }

    #[test]
    fn each_line_comes_out_without_a_flush() {
        let (sink, mut lines) = piped();
        for line in ["one", "", "three"] {
            sink.push(LogTypes::NOTICE, line);
            assert_eq!(lines.next().unwrap(), line);
        }
    }

    #[test]
    fn a_flush_ends_once_each_line_is_in_the_output_of_its_time() {
        let files = [(); 3].map(|()| NamedTempFile::new().unwrap());
        let mut sink = Sink::spawn(LogOutput::stream(io::sink())).unwrap();
        for (number, file) in files.iter().enumerate() {
            sink = sink.switched_to(LogOutput::stream(file.reopen().unwrap()));
            sink.push(LogTypes::NOTICE, &number.to_string());
        }
        sink.flush().recv().unwrap_err();
        assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), ["0\n", "1\n", "2\n"]);
    }

    #[test]
    fn a_stuck_output_blocks_nobody_and_every_lost_line_is_counted() {
        let (sink, lines) = piped();
        let total = 4 * CAPACITY / 1000;
        for _ in 0..total {
            sink.push(LogTypes::NOTICE, &" ".repeat(1000));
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
