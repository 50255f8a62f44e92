//! Calling the program's source of tokens, which may block, off the client's thread.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use mio::Waker;

use super::machine::Machine;
use super::{Error, Token, TokenSource};

/// Gets a machine the tokens that it asks for. A call that outlasts its attempt to connect serves
/// the next attempt, so a source that hangs holds one thread and no more.
pub(super) struct TokenFetcher {
    source: TokenSource,
    waker: Arc<Waker>,
    call: Option<Receiver<Result<Token, Error>>>,
}

impl TokenFetcher {
    pub(super) fn new(source: TokenSource, waker: Arc<Waker>) -> Self {
        Self { source, waker, call: None }
    }

    /// Hands over the outcome of a call that has ended, and begins one if that is wanted.
    pub(super) fn serve<T>(&mut self, machine: &mut Machine<T>, now: Instant) {
        if let Some(outcome) = self.call.as_ref().and_then(|call| call.try_recv().ok()) {
            self.call = None;
            machine.take_token(outcome, now);
        }
        if self.call.is_some() || !machine.wants_token() {
            return;
        }
        let (source, waker) = (self.source.clone(), Arc::clone(&self.waker));
        let (sender, receiver) = mpsc::sync_channel(1);
        let call = move || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| source.fetch()));
            _ = sender.send(outcome.unwrap_or_else(|_| Err(Error::token("its source panicked"))));
            _ = waker.wake();
        };
        match thread::Builder::new().name("culex-token".into()).spawn(call) {
            Ok(_) => self.call = Some(receiver),
            Err(error) => machine.take_token(Err(error.into()), now),
        }
    }
}
