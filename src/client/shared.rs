//! What a program's threads and the driver's thread have in common.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Instant;

use super::machine::{AckToken, Machine};
use super::receipt::Promise;
use super::{Message, Status};

/// With this much that the program has not taken, the link is no longer read.
const MAX_UNREAD: usize = 16 * 1024 * 1024;
/// A program that only publishes takes no events, so beyond this many the oldest status is dropped.
const MAX_STATUSES: usize = 1024;

pub(super) struct SharedClient {
    state: Mutex<ClientState>,
    /// Signalled after each turn of the driver.
    pub(super) turned: Condvar,
    waker: Arc<mio::Waker>,
}

pub(super) struct ClientState {
    pub(super) machine: Machine<Promise>,
    pub(super) unread: UnreadEvents,
    /// Who waits for a response, by correlation data.
    pub(super) requests: HashMap<Vec<u8>, Requester>,
    /// The response topics that only requests have subscribed to. The program does not expect
    /// their messages, so a response that comes too late would stay unread for ever.
    pub(super) response_topics: HashSet<String>,
    pub(super) streams: WaitingStreams,
    /// Whether the driver will look at the state again without being woken.
    pub(super) is_awake: bool,
    /// Whether the driver's thread has ended.
    pub(super) is_over: bool,
}

/// A thread that waits for the response to a request.
pub(super) struct Requester {
    pub(super) request_topic: String,
    pub(super) response_topic: String,
    pub(super) sender: SyncSender<Message>,
}

/// The streams that wait for an event.
#[derive(Default)]
pub(super) struct WaitingStreams {
    wakers: HashMap<u64, Waker>,
    last_id: u64,
}

/// The events that the program has not taken.
#[derive(Default)]
pub(super) struct UnreadEvents {
    messages: VecDeque<(Message, Option<AckToken>)>,
    bytes: usize,
    /// The statuses, each with the number of messages that came before it.
    statuses: VecDeque<(u64, Status)>,
    taken: u64,
}

impl SharedClient {
    pub(super) fn new(machine: Machine<Promise>, waker: Arc<mio::Waker>) -> Self {
        let (unread, requests, response_topics, streams) = Default::default();
        let state = ClientState {
            machine,
            unread,
            requests,
            response_topics,
            streams,
            is_awake: true,
            is_over: false,
        };
        Self { state: Mutex::new(state), turned: Condvar::new(), waker }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ClientState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the state is `ready`, the driver has ended, or the deadline has passed.
    pub(super) fn lock_when(
        &self,
        deadline: Option<Instant>,
        ready: impl Fn(&ClientState) -> bool,
    ) -> MutexGuard<'_, ClientState> {
        let waits = |state: &mut ClientState| !state.is_over && !ready(state);
        match deadline {
            None => {
                self.turned.wait_while(self.lock(), waits).unwrap_or_else(PoisonError::into_inner)
            }
            Some(at) => {
                let outcome =
                    self.turned.wait_timeout_while(self.lock(), at - Instant::now(), waits);
                outcome.unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }

    /// Unlocks after a turn of the driver, and wakes whoever may have been waiting for it.
    pub(super) fn end_turn(&self, mut state: MutexGuard<'_, ClientState>) {
        let settled: Vec<_> = state.machine.settled().collect();
        let has_news = state.is_over || !state.unread.is_empty();
        let wakers = has_news.then(|| std::mem::take(&mut state.streams.wakers));
        drop(state);
        self.turned.notify_all();
        settled.into_iter().for_each(|(promise, outcome)| promise.settle(outcome));
        wakers.into_iter().flat_map(HashMap::into_values).for_each(Waker::wake);
    }

    /// Makes a change that the driver must see.
    pub(super) fn change(&self, change: impl FnOnce(&mut ClientState)) {
        let mut state = self.lock();
        change(&mut state);
        self.release(state);
    }

    /// Unlocks after a change, settles the receipts that the change has ended, and wakes the
    /// driver.
    pub(super) fn release(&self, mut state: MutexGuard<'_, ClientState>) {
        let settled: Vec<_> = state.machine.settled().collect();
        let was_awake = std::mem::replace(&mut state.is_awake, true);
        drop(state);
        if !was_awake {
            // Waking fails only if the driver has gone.
            _ = self.waker.wake();
        }
        settled.into_iter().for_each(|(promise, outcome)| promise.settle(outcome));
    }
}

impl ClientState {
    pub(super) fn deliver(&mut self, message: Message, ack_token: Option<AckToken>) {
        let key = message.properties.correlation_data.as_ref();
        let key = key.filter(|&key| self.requests.get(key).is_some_and(|it| it.awaits(&message)));
        match key.and_then(|key| self.requests.remove(key)) {
            Some(requester) => _ = requester.sender.try_send(message),
            None if self.response_topics.contains(&message.topic) => {}
            None => {
                self.unread.bytes += message.size();
                return self.unread.messages.push_back((message, ack_token));
            }
        }
        ack_token.into_iter().for_each(|ack_token| self.machine.acknowledge(ack_token));
    }
}

impl Requester {
    /// Whether a message with the request's correlation data is the response. The request itself
    /// may come back to a client that also answers it, and a response too may name a response topic.
    fn awaits(&self, message: &Message) -> bool {
        message.properties.response_topic.is_none()
            || message.topic == self.response_topic && message.topic != self.request_topic
    }
}

impl WaitingStreams {
    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Returns the waker that the stream had before.
    pub(super) fn wait(&mut self, id: u64, waker: Waker) -> Option<Waker> {
        self.wakers.insert(id, waker)
    }

    pub(super) fn forget(&mut self, id: u64) -> Option<Waker> {
        self.wakers.remove(&id)
    }
}

impl UnreadEvents {
    pub(super) fn is_full(&self) -> bool {
        self.bytes >= MAX_UNREAD
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.statuses.is_empty()
    }

    pub(super) fn first_status(&self) -> Option<&Status> {
        self.statuses.front().map(|(_, status)| status)
    }

    pub(super) fn push_status(&mut self, status: Status) {
        if self.statuses.len() >= MAX_STATUSES {
            self.statuses.pop_front();
        }
        self.statuses.push_back((self.taken + self.messages.len() as u64, status));
    }

    /// The next event, if it is a status.
    pub(super) fn take_status(&mut self) -> Option<Status> {
        self.statuses.pop_front_if(|(after, _)| *after <= self.taken).map(|(_, status)| status)
    }

    pub(super) fn take_message(&mut self) -> Option<(Message, Option<AckToken>)> {
        self.messages.pop_front().inspect(|(message, _)| {
            (self.bytes, self.taken) = (self.bytes - message.size(), self.taken + 1);
        })
    }
}
