//! Messages and events for async programs, on any executor.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::{Client, Event, Received};

/// A client's events, until the client stops. [`Client::event_stream`] makes one.
#[derive(Debug)]
#[must_use = "a stream takes nothing until it is polled"]
pub struct EventStream {
    client: Client,
    /// The key of this stream's waker.
    id: u64,
}

/// A client's messages, until the client stops. [`Client::message_stream`] makes one.
#[derive(Debug)]
#[must_use = "a stream takes nothing until it is polled"]
pub struct MessageStream(EventStream);

impl Client {
    /// Like [`events`](Self::events), for async programs. The stream may move to another task, and
    /// does not keep the client from stopping. It takes an event only when it gives one, so it is
    /// safe in a `select!`.
    pub fn event_stream(&self) -> EventStream {
        EventStream { client: self.second_handle(), id: self.shared.lock().streams.new_id() }
    }

    /// Like [`event_stream`](Self::event_stream), but passes over all that is not a message.
    pub fn message_stream(&self) -> MessageStream {
        MessageStream(self.event_stream())
    }
}

impl Stream for EventStream {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        // Cloning or dropping a waker runs an executor's code, so neither happens under the lock.
        let waker = context.waker().clone();
        let (mut state, mut next) = (self.client.shared.lock(), None);
        if state.unread.is_empty() && !state.is_over {
            let earlier = state.streams.wait(self.id, waker);
            drop((state, earlier));
            return Poll::Pending;
        }
        self.client.take_from(state, 1, |event| next = Some(event));
        Poll::Ready(next)
    }
}

impl Stream for MessageStream {
    type Item = Received;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Received>> {
        loop {
            match ready!(Pin::new(&mut self.0).poll_next(context)) {
                Some(Event::Status(_)) => {}
                Some(Event::Message(message)) => return Poll::Ready(Some(message)),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        let waker = self.client.shared.lock().streams.forget(self.id);
        drop(waker);
    }
}
