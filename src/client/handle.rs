//! The client, as a program holds it.

use std::fmt;
use std::sync::{Arc, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::driver::Driver;
use super::machine::{CheckedRequest, ClientRequest};
use super::shared::{ClientState, Requester, SharedClient};
use super::{
    Error, Event, Message, Options, Outcome, Receipt, Received, Status, Subscription, Unsent,
};

/// A session with a broker, kept up by a thread of its own. Threads may share it.
///
/// Dropping the client waits for the outstanding requests, until their deadlines and for as long as
/// the present connection lasts, and then disconnects.
pub struct Client {
    pub(super) shared: Arc<SharedClient>,
    /// The driver's thread, and the threads of callbacks.
    pub(super) threads: Vec<JoinHandle<()>>,
    deadline: Duration,
    pub(super) manual_ack: bool,
    has_properties: bool,
    /// Whether dropping this handle disconnects.
    pub(super) ends_session: bool,
}

/// Why a [request](Client::request) has no response.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no response came, and the request was {0}")]
pub struct NoResponse(pub Outcome);

impl Client {
    /// Connects with the default [`Options`]. Fails if the first attempt does.
    pub fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(Options::new(url)?)
    }

    /// Connects. Fails if the first attempt does.
    pub fn connect_with(options: Options) -> Result<Self, Error> {
        let client = Self::start(options)?;
        let state = client.shared.lock_when(None, |state| !state.unread.is_empty());
        let first = state.unread.first_status().cloned();
        drop(state);
        match first {
            Some(Status::Disconnected { cause, .. }) => Err(cause),
            Some(_) => Ok(client),
            None => Err(Error::Closed),
        }
    }

    /// Returns at once, and connects whenever the broker can be reached.
    pub fn start(options: Options) -> Result<Self, Error> {
        let Options { deadline, manual_ack, version, .. } = options;
        let (shared, thread) = Driver::spawn(options)?;
        let has_properties = version.is_v5();
        Ok(Self {
            shared,
            threads: vec![thread],
            deadline,
            manual_ack,
            has_properties,
            ends_session: true,
        })
    }

    /// Another handle that acknowledges as this one does, and whose end the session outlasts.
    pub(super) fn second_handle(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), threads: Vec::new(), ends_session: false, ..*self }
    }

    /// Queues a message, with the [default deadline](Options::deadline). This never blocks.
    pub fn publish(&self, message: Message) -> Receipt {
        self.publish_within(message, self.deadline)
    }

    /// Queues a message with a deadline of its own.
    pub fn publish_within(&self, message: Message, deadline: Duration) -> Receipt {
        self.submit(self.shared.lock(), ClientRequest::Publish(message), after(deadline))
    }

    /// Like [`publish`](Self::publish), but waits for room in the queue until the deadline.
    pub fn publish_blocking(&self, message: Message) -> Receipt {
        let (request, deadline) = (ClientRequest::Publish(message), after(self.deadline));
        let state = self.shared.lock_when(deadline, |state| state.machine.has_room(&request));
        self.submit(state, request, deadline)
    }

    /// Like [`publish_blocking`](Self::publish_blocking) for each message, and faster.
    pub fn publish_all(&self, messages: Vec<Message>) -> Vec<Receipt> {
        let mut receipts = Vec::with_capacity(messages.len());
        let (mut state, mut now) = (self.shared.lock(), Instant::now());
        for request in messages.into_iter().map(ClientRequest::Publish) {
            let deadline = now.checked_add(self.deadline);
            if !state.machine.has_room(&request) {
                self.shared.release(state);
                state = self.shared.lock_when(deadline, |state| state.machine.has_room(&request));
                now = Instant::now();
            }
            let (receipt, promise) = Receipt::pending();
            state.machine.submit(request, deadline, promise, now);
            receipts.push(receipt);
        }
        self.shared.release(state);
        receipts
    }

    /// Subscribes, before any later request is sent, and again if the broker loses the session.
    ///
    /// If the broker is away until the deadline, the receipt ends as [`Outcome::Unknown`], and the
    /// subscription is made when the broker comes. [`Status::Subscribed`] then tells the answer.
    pub fn subscribe(&self, subscription: impl Into<Subscription>) -> Receipt {
        let (subscription, mut state) = (subscription.into(), self.shared.lock());
        state.response_topics.retain(|topic| !subscription.covers(topic));
        self.submit(state, ClientRequest::Subscribe(subscription), after(self.deadline))
    }

    /// Ends a subscription, if need be once the broker is back.
    pub fn unsubscribe(&self, filter: impl Into<String>) -> Receipt {
        let request = ClientRequest::Unsubscribe(filter.into());
        self.submit(self.shared.lock(), request, after(self.deadline))
    }

    /// Publishes an MQTT 5 request with random correlation data, and waits for its response until
    /// the deadline. The client subscribes to `response_topic` unless a subscription covers that, and
    /// stays subscribed for the next request.
    ///
    /// ```
    /// use culex::client::{Client, Message};
    /// # let broker = culex::Server::start(culex::Config::local(0))?;
    /// # let url = &format!("mqtt://{}", broker.address());
    ///
    /// let mut service = Client::connect(url)?;
    /// service.subscribe("shout").wait().ok()?;
    /// service.on_message(|client, request| {
    ///     if let Some(response) = request.response(request.payload.to_ascii_uppercase()) {
    ///         _ = client.publish(response);
    ///     }
    /// })?;
    ///
    /// let client = Client::connect(url)?;
    /// let response = client.request(Message::new("shout", "hello"), "replies/ann")?;
    /// assert_eq!(response.payload, b"HELLO");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn request(
        &self,
        mut message: Message,
        response_topic: &str,
    ) -> Result<Message, NoResponse> {
        let invalid = |why: &dyn fmt::Display| NoResponse(Outcome::NeverSent(Unsent::invalid(why)));
        if !self.has_properties {
            return Err(invalid(&"requests need MQTT 5"));
        }
        let mut key = vec![0; 16];
        getrandom::fill(&mut key).map_err(|error| invalid(&error))?;
        message.properties.response_topic = Some(response_topic.into());
        message.properties.correlation_data = Some(key.clone());
        let (began, deadline) = (Instant::now(), after(self.deadline));
        // The check comes first, so that an invalid request leaves no subscription behind.
        let request_topic = message.topic.clone();
        let request = CheckedRequest::new(ClientRequest::Publish(message), began)
            .map_err(|why| NoResponse(Outcome::NeverSent(why)))?;
        self.subscribe_for_responses(response_topic, deadline).map_err(NoResponse)?;
        let (mut state, (sender, response)) = (self.shared.lock(), mpsc::sync_channel(1));
        let response_topic = response_topic.into();
        state.requests.insert(key.clone(), Requester { request_topic, response_topic, sender });
        let (receipt, promise) = Receipt::pending();
        state.machine.submit_checked(request, deadline, promise);
        self.shared.release(state);
        let outcome = receipt.wait();
        let left = match outcome {
            Outcome::Rejected(_) | Outcome::NeverSent(_) => Duration::ZERO,
            _ => self.deadline.saturating_sub(began.elapsed()),
        };
        let response = response.recv_timeout(left);
        self.shared.lock().requests.remove(&key);
        response.map_err(|_| NoResponse(outcome))
    }

    /// The error is the outcome of a request that therefore is not sent.
    fn subscribe_for_responses(
        &self,
        topic: &str,
        deadline: Option<Instant>,
    ) -> Result<(), Outcome> {
        let mut state = self.shared.lock();
        if state.machine.is_subscribed_to(topic) {
            return Ok(());
        }
        state.response_topics.insert(topic.into());
        match self.submit(state, ClientRequest::Subscribe(topic.into()), deadline).wait() {
            Outcome::Acknowledged => Ok(()),
            Outcome::Unknown => Err(Outcome::NeverSent(Unsent::Deadline)),
            refusal => Err(refusal),
        }
    }

    fn submit(
        &self,
        mut state: MutexGuard<'_, ClientState>,
        request: ClientRequest,
        deadline: Option<Instant>,
    ) -> Receipt {
        let (receipt, promise) = Receipt::pending();
        state.machine.submit(request, deadline, promise, Instant::now());
        self.shared.release(state);
        receipt
    }

    /// The next event, or `None` if the time runs out or the client has stopped.
    ///
    /// A message is acknowledged as it is taken, unless [`manual_ack`](Options::manual_ack) is set.
    pub fn next_event(&self, timeout: Duration) -> Option<Event> {
        let mut next = None;
        self.take_events(timeout, 1, |event| next = Some(event));
        next
    }

    /// Like [`next_event`](Self::next_event), but takes up to `most` events if they are there.
    pub fn next_events(&self, timeout: Duration, most: usize) -> Vec<Event> {
        let mut events = Vec::new();
        self.take_events(timeout, most, |event| events.push(event));
        events
    }

    /// Like [`next_event`](Self::next_event), but passes over all that is not a message.
    pub fn next_message(&self, timeout: Duration) -> Option<Received> {
        let began = Instant::now();
        loop {
            if let Event::Message(message) =
                self.next_event(timeout.saturating_sub(began.elapsed()))?
            {
                return Some(message);
            }
        }
    }

    fn take_events(&self, timeout: Duration, most: usize, take: impl FnMut(Event)) {
        let state = self.shared.lock_when(after(timeout), |state| !state.unread.is_empty());
        self.take_from(state, most, take);
    }

    pub(super) fn take_from(
        &self,
        mut state: MutexGuard<'_, ClientState>,
        most: usize,
        mut take: impl FnMut(Event),
    ) {
        let mut has_changed = state.unread.is_full();
        for _ in 0..most {
            if let Some(status) = state.unread.take_status() {
                take(Event::Status(status));
                continue;
            }
            let Some((message, mut ack_token)) = state.unread.take_message() else { break };
            let packet_id = ack_token.map(|ack_token| ack_token.1.get());
            if let Some(ack_token) = ack_token.take_if(|_| !self.manual_ack) {
                state.machine.acknowledge(ack_token);
                has_changed = true;
            }
            let ack_token = ack_token.map(|ack_token| (ack_token, Arc::downgrade(&self.shared)));
            take(Event::Message(Received { message, packet_id, ack_token }));
        }
        if has_changed {
            self.shared.release(state);
        }
    }

    /// Like [`Received::ack`] for each message, and faster.
    pub fn ack_all(&self, messages: &[Received]) {
        let ack_tokens = messages.iter().filter_map(|message| message.ack_token.as_ref());
        let mut own = ack_tokens.filter(|it| it.1.as_ptr() == Arc::as_ptr(&self.shared)).peekable();
        if own.peek().is_some() {
            self.shared.change(|state| own.for_each(|it| state.machine.acknowledge(it.0)));
        }
    }

    /// Each event, until the client stops.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(|| self.next_event(Duration::MAX))
    }

    /// Each message, until the client stops. The other events are passed over.
    pub fn messages(&self) -> impl Iterator<Item = Received> {
        std::iter::from_fn(|| self.next_message(Duration::MAX))
    }

    /// Whether the broker has accepted the present link, and the link has not been found dead.
    pub fn is_connected(&self) -> bool {
        self.shared.lock().machine.is_connected()
    }

    /// Does what dropping does, and so ends the iterators that other threads are in.
    pub fn disconnect(&self) {
        self.shared.change(|state| state.machine.close());
        drop(self.shared.lock_when(None, |_| false));
    }

    /// Like [`disconnect`](Self::disconnect), but cuts the link if that takes longer than `limit`.
    pub fn disconnect_within(&self, limit: Duration) {
        self.shared.change(|state| state.machine.close());
        drop(self.shared.lock_when(after(limit), |_| false));
        self.shared.change(|state| state.machine.link_down(Error::Silent, Instant::now()));
        drop(self.shared.lock_when(None, |_| false));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if !self.ends_session {
            return;
        }
        self.shared.change(|state| state.machine.close());
        // An executor's waker may drop the client on the driver's own thread. The other threads
        // wait for that one, so joining them there would deadlock.
        if self.threads.iter().all(|it| it.thread().id() != thread::current().id()) {
            self.threads.drain(..).for_each(|thread| _ = thread.join());
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("is_connected", &self.is_connected()).finish_non_exhaustive()
    }
}

fn after(wait: Duration) -> Option<Instant> {
    Instant::now().checked_add(wait)
}
