//! Messages and events by callback.

use std::thread;

use super::{Client, Error, Event, Received};

impl Client {
    /// Calls `callback` with each message, in order, on a thread of its own. So the callback may
    /// take its time, and may wait for receipts.
    ///
    /// A message is acknowledged when the callback returns, unless
    /// [`manual_ack`](super::Options::manual_ack) is set. If the callback panics, the client
    /// disconnects and the message stays with the broker.
    ///
    /// ```
    /// use culex::client::{Client, Message};
    /// # let broker = culex::Server::start(culex::Config::local(0))?;
    /// # let url = &format!("mqtt://{}", broker.address());
    ///
    /// let (sender, topics) = std::sync::mpsc::channel();
    /// let mut client = Client::connect(url)?;
    /// client.on_message(move |_, message| _ = sender.send(message.topic.clone()))?;
    /// client.subscribe("door/+").wait().ok()?;
    /// client.publish(Message::new("door/front", "open")).wait().ok()?;
    /// assert_eq!(topics.recv()?, "door/front");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_message(
        &mut self,
        mut callback: impl FnMut(&Self, Received) + Send + 'static,
    ) -> Result<(), Error> {
        self.on_event(move |client, event| {
            if let Event::Message(message) = event {
                callback(client, message);
            }
        })
    }

    /// Like [`on_message`](Self::on_message), with the changes in the connection too. Each event
    /// goes to one callback or iterator, whichever is free first.
    pub fn on_event(
        &mut self,
        mut callback: impl FnMut(&Self, Event) + Send + 'static,
    ) -> Result<(), Error> {
        let (lent, mut reader) = (self.second_handle(), self.second_handle());
        // The reader acknowledges nothing as it takes it, and disconnects if a panic drops it.
        (reader.manual_ack, reader.ends_session) = (true, true);
        let serve = move || {
            for event in reader.events() {
                let ack_token = match &event {
                    Event::Message(message) if !lent.manual_ack => message.ack_token.clone(),
                    _ => None,
                };
                callback(&lent, event);
                super::event::acknowledge(ack_token.as_ref());
            }
        };
        self.threads.push(thread::Builder::new().name("culex-callback".into()).spawn(serve)?);
        Ok(())
    }
}
