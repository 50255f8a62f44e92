//! A server whose log can be read, and the little MQTT that these tests speak.

use std::cell::OnceCell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use culex::{Address, Config, Handle, Listener, Server};
use log::{LevelFilter, Log, Metadata, Record};

/// Far more than anything here takes, so that a fault ends in a failure and not a hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) const CONNECT: &[u8] = b"\x10\x0C\x00\x04MQTT\x04\x02\x00\x3C\x00\x00";
pub(crate) const CONNACK: &[u8] = b"\x20\x02\x00\x00";
pub(crate) const PINGREQ: &[u8] = b"\xC0\x00";
pub(crate) const PINGRESP: &[u8] = b"\xD0\x00";

/// A listener on a free port of 127.0.0.1 that lets anyone in.
pub(crate) fn listener(change: impl FnOnce(&mut Listener)) -> Listener {
    let mut listener = Listener::local(0);
    listener.address = Address::Host("127.0.0.1".into());
    change(&mut listener);
    listener
}

pub(crate) fn config(listener: Listener) -> Config {
    let mut config = Config::default();
    config.listeners.push(listener);
    config
}

pub(crate) struct Broker {
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) handle: Handle,
    lines: Lines,
    thread: Option<JoinHandle<()>>,
}

impl Broker {
    pub(crate) fn start(listener: Listener) -> Self {
        if log::set_logger(&Capture).is_ok() {
            log::set_max_level(LevelFilter::Info);
        }
        let server = Server::bind(config(listener)).unwrap();
        let (addresses, handle, lines) =
            (server.addresses().into(), server.handle(), Lines::default());
        let sink = Arc::clone(&lines);
        let thread = thread::spawn(move || {
            LINES.with(|lines| _ = lines.set(sink));
            server.run().unwrap();
        });
        Self { addresses, handle, lines, thread: Some(thread) }
    }

    pub(crate) fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(self.addresses[0]).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// Waits for a line that contains `text`, and returns all lines since the last call.
    #[track_caller]
    pub(crate) fn logged(&self, text: &str) -> Vec<String> {
        let found =
            eventually(|| self.lines.lock().unwrap().iter().any(|line| line.contains(text)));
        let lines = self.take_log();
        assert!(found, "{text:?} is not in {lines:#?}");
        lines
    }

    /// All lines since the last call, once the loop has seen what has happened so far.
    pub(crate) fn take_log(&self) -> Vec<String> {
        (0..4).for_each(|_| assert!(self.handle.ping(PATIENCE)));
        std::mem::take(&mut self.lines.lock().unwrap())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.handle.stop();
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the broker panicked");
    }
}

#[must_use]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if condition() {
            return true;
        }
        thread::sleep(Duration::from_millis(10));
    }
    false
}

/// Any client's end of a stream.
pub(crate) trait Talk: Read + Write {
    fn say(&mut self, bytes: &[u8]) {
        self.write_all(bytes).unwrap();
        self.flush().unwrap();
    }

    #[track_caller]
    fn hear(&mut self, expected: &[u8]) {
        let mut bytes = vec![0; expected.len()];
        self.read_exact(&mut bytes).unwrap();
        assert!(bytes == expected, "got {:.400}", bytes.escape_ascii().to_string());
    }

    #[track_caller]
    fn ask(&mut self, question: &[u8], answer: &[u8]) {
        self.say(question);
        self.hear(answer);
    }

    /// Whether CONNECT is accepted.
    fn gets_in(&mut self) -> bool {
        let mut answer = [0; 4];
        let sent = self.write_all(CONNECT).and_then(|()| self.flush());
        sent.and_then(|()| self.read_exact(&mut answer)).is_ok() && answer == CONNACK
    }

    /// All that comes before an orderly end.
    #[track_caller]
    fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).unwrap();
        bytes
    }
}

impl<T: Read + Write + ?Sized> Talk for T {}

type Lines = Arc<Mutex<Vec<String>>>;

thread_local! {
    static LINES: OnceCell<Lines> = const { OnceCell::new() };
}

struct Capture;

impl Log for Capture {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = record.args().to_string();
        LINES.with(|lines| lines.get().map(|lines| lines.lock().unwrap().push(line)));
    }

    fn flush(&self) {}
}
