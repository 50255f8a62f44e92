//! The thread that joins a machine to a socket and the clock.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use super::link::{LinkBuffers, LinkDriver};
use super::machine::{Machine, News};
use super::shared::{ClientState, SharedClient};
use super::token_fetcher::TokenFetcher;
use super::{Error, Options};

const WAKER: Token = Token(0);
const SOCKET: Token = Token(1);

pub(super) struct Driver {
    shared: Arc<SharedClient>,
    poll: Poll,
    link: LinkDriver,
    space: LinkBuffers,
    tokens: Option<TokenFetcher>,
}

impl Driver {
    pub(super) fn spawn(options: Options) -> Result<(Arc<SharedClient>, JoinHandle<()>), Error> {
        LinkDriver::check(&options)?;
        let seed = getrandom::u64().map_err(io::Error::other)?;
        let (machine, poll) = (Machine::new(options, seed, Instant::now())?, Poll::new()?);
        let waker = Arc::new(mio::Waker::new(poll.registry(), WAKER)?);
        let link = LinkDriver::new(SOCKET, Arc::clone(&waker));
        let source = machine.options().token.clone();
        let tokens = source.map(|source| TokenFetcher::new(source, Arc::clone(&waker)));
        let shared = Arc::new(SharedClient::new(machine, waker));
        let mut driver =
            Self { shared: Arc::clone(&shared), poll, link, space: LinkBuffers::default(), tokens };
        let thread = thread::Builder::new().name("culex-client".into());
        Ok((shared, thread.spawn(move || driver.run())?))
    }

    fn run(&mut self) {
        let (shared, mut events) = (Arc::clone(&self.shared), Events::with_capacity(4));
        loop {
            let mut state = shared.lock();
            state.is_awake = self.turn(&mut state);
            let (deadline, has_stopped) = (state.machine.deadline(), state.machine.has_stopped());
            let timeout = match state.is_awake {
                true => Some(Duration::ZERO),
                false => deadline.map(|at| at - Instant::now()),
            };
            shared.end_turn(state);
            let is_fatal = |error: io::Error| error.kind() != io::ErrorKind::Interrupted;
            if has_stopped || self.poll.poll(&mut events, timeout).is_err_and(is_fatal) {
                return;
            } else if events.iter().any(|event| event.token() == SOCKET) {
                self.link.mark_ready();
            }
        }
    }

    /// Returns whether there is more to do at once.
    fn turn(&mut self, state: &mut ClientState) -> bool {
        let (registry, space, now) = (self.poll.registry(), &mut self.space, Instant::now());
        self.link.pull(&mut state.machine, !state.unread.is_full(), registry, space, now);
        self.tokens.iter_mut().for_each(|tokens| tokens.serve(&mut state.machine, now));
        let has_more = self.link.push(&mut state.machine, space, now);
        let mut has_news = false;
        while let Some(news) = state.machine.next_news() {
            has_news = true;
            match news {
                News::Message(message, ack_token) => state.deliver(message, ack_token),
                News::Status(status) => state.unread.push_status(status),
            }
        }
        has_more || has_news
    }
}

/// Ends every request, so that nobody is left waiting even after a panic.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.machine.close();
        state.machine.link_down(Error::Closed, Instant::now());
        state.requests.clear();
        state.is_over = true;
        self.shared.end_turn(state);
    }
}
