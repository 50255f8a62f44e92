//! The thread that joins a machine to a socket and the clock.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::machine::{Machine, Notice};
use super::shared::{Shared, State};
use super::socket::Socket;
use super::{Endpoint, Error, Options};

const READ: usize = 64 * 1024;

pub(super) struct Driver {
    shared: Arc<Shared>,
    poll: Poll,
    endpoint: Endpoint,
    connect_timeout: Duration,
    link: Link,
    /// Whether the socket may have input. Its events come only at the edge.
    is_readable: bool,
    buffer: Box<[u8]>,
}

enum Link {
    None,
    /// A look-up blocks, so it has a thread of its own and deadlines stay on time.
    Dialling(Receiver<io::Result<Socket>>),
    Open(Socket),
}

impl Driver {
    pub(super) fn spawn(options: Options) -> Result<(Arc<Shared>, JoinHandle<()>), Error> {
        let (endpoint, connect_timeout) = (options.endpoint.clone(), options.connect_timeout);
        let seed = getrandom::u64().map_err(io::Error::other)?;
        let (machine, poll) = (Machine::new(options, seed, Instant::now())?, Poll::new()?);
        let shared = Arc::new(Shared::new(machine, mio::Waker::new(poll.registry(), Token(0))?));
        let mut driver = Self {
            shared: Arc::clone(&shared),
            poll,
            endpoint,
            connect_timeout,
            link: Link::None,
            is_readable: false,
            buffer: vec![0; READ].into(),
        };
        let thread = thread::Builder::new().name("culex-client".into());
        Ok((shared, thread.spawn(move || driver.run())?))
    }

    fn run(&mut self) {
        let (shared, mut events) = (Arc::clone(&self.shared), Events::with_capacity(4));
        let mut was_full = false;
        loop {
            let mut state = shared.lock();
            if was_full {
                state.machine.excuse_silence(Instant::now());
            }
            let has_more = self.turn(&mut state);
            let (deadline, has_stopped) = (state.machine.deadline(), state.machine.has_stopped());
            let settled: Vec<_> = state.machine.settled().collect();
            (state.is_awake, was_full) = (has_more, state.unread.is_full());
            drop(state);
            shared.turned.notify_all();
            settled.into_iter().for_each(|(pledge, outcome)| pledge.settle(outcome));
            if has_stopped {
                return;
            }
            let timeout = deadline.map(|at| at - Instant::now());
            match self.poll.poll(&mut events, if has_more { Some(Duration::ZERO) } else { timeout }) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return,
                _ => self.is_readable |= events.iter().any(|event| event.token() == Token(1)),
            }
        }
    }

    /// Returns whether there is more to do at once.
    fn turn(&mut self, state: &mut State) -> bool {
        let now = Instant::now();
        if let Err(cause) = self.exchange(state, now) {
            state.machine.link_down(cause, now);
        }
        state.machine.tick(now);
        let mut has_more = self.obey(state, now);
        if let Link::Open(socket) = &mut self.link {
            state.machine.transmit(Instant::now(), |bytes| socket.write(bytes));
            // The broker's last words may be waiting, and say more than the error does.
            self.is_readable |= socket.failure.is_some();
            has_more |= socket.failure.is_some() || self.is_readable && may_read(state);
        }
        has_more | self.obey(state, now)
    }

    fn exchange(&mut self, state: &mut State, now: Instant) -> Result<(), Error> {
        if let Link::Dialling(dial) = &self.link
            && let Ok(outcome) = dial.try_recv()
        {
            let (socket, both) = (outcome?, Interest::READABLE | Interest::WRITABLE);
            self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(1), both)?;
            self.link = Link::Open(socket);
            state.machine.link_up(now);
        }
        let Link::Open(socket) = &mut self.link else { return Ok(()) };
        if self.is_readable && may_read(state) {
            match socket.read(&mut self.buffer) {
                Ok(0) => return Err(Error::Closed),
                Ok(len) => {
                    state.machine.receive(&self.buffer[..len], now);
                    return Ok(());
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_readable = false,
                Err(error) => return Err(error.into()),
            }
        }
        if state.machine.deadline().is_some_and(|at| at <= now) && socket.has_moved() {
            state.machine.link_moved(now);
        }
        socket.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Returns whether there was anything.
    fn obey(&mut self, state: &mut State, now: Instant) -> bool {
        let mut any = false;
        while let Some(notice) = state.machine.next_notice() {
            any = true;
            match (notice, &self.link) {
                (Notice::Dial, _) => match self.dial() {
                    Ok(dial) => self.link = Link::Dialling(dial),
                    Err(error) => state.machine.link_down(error.into(), now),
                },
                (Notice::Finish, Link::Open(socket)) => socket.finish(),
                (Notice::Finish, _) => {}
                (Notice::HangUp { discard }, _) => match std::mem::replace(&mut self.link, Link::None) {
                    Link::Open(socket) if discard => socket.discard(),
                    _ => {}
                },
                (Notice::Message(message, claim), _) => state.deliver(message, claim),
                (Notice::Status(status), _) => state.unread.push_status(status),
            }
        }
        any
    }

    fn dial(&self) -> io::Result<Receiver<io::Result<Socket>>> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let (endpoint, timeout) = (self.endpoint.clone(), self.connect_timeout);
        let shared = Arc::downgrade(&self.shared);
        thread::Builder::new().name("culex-dial".into()).spawn(move || {
            _ = sender.send(Socket::open(&endpoint, timeout));
            shared.upgrade().into_iter().for_each(|shared| _ = shared.waker.wake());
        })?;
        Ok(receiver)
    }
}

/// After a panic too, nobody is left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.machine.close();
            state.machine.link_down(Error::Closed, Instant::now());
            state.requests.clear();
            state.is_over = true;
        });
        self.shared.turned.notify_all();
    }
}

fn may_read(state: &State) -> bool {
    state.machine.wants_input() && !state.unread.is_full()
}
