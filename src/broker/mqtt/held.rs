//! Trying held publishes again, and answering those that have waited too long.

use super::Handler;
use super::publish::PublishOutcome;
use crate::broker::base::{CloseReason, Fuel, RoutedMessage};
use crate::broker::link::{ConnectedClient, HeldPublish};
use crate::codec::{PacketId, ReasonCode};
use crate::message::MessageRef;

impl Handler<'_> {
    /// Holds a publish until there is room for it.
    pub(super) fn hold(
        &mut self,
        client: ConnectedClient,
        message: &MessageRef<'_>,
        id: PacketId,
    ) -> Result<(), CloseReason> {
        let is_first = self.router.hold(&mut self.cx, (client, id), message)?;
        // A client that does not wait for its acknowledgement would be gone before the first round.
        if is_first && self.review_hold(client) {
            self.release_first(client);
        }
        Ok(())
    }

    /// Gives held publishers their turns, if a round is due, for a slice of fuel.
    pub(in crate::broker) fn retry_held(&mut self) {
        self.chore(
            |this| this.router.held().deadline() <= this.cx.now,
            |this| {
                let client =
                    this.router.next_held().and_then(|id| this.cx.connections[id].client());
                let has_released = this.release_first(client.expect("a held publisher is open"));
                this.router.end_held_turn(has_released, this.cx.now);
            },
        );
    }

    /// Routes or refuses a client's oldest held publish. False if that must go on waiting.
    fn release_first(&mut self, client: ConnectedClient) -> bool {
        self.cx.fuel.spend(Fuel::UPDATE);
        let (connection, now) = (&self.cx.connections[client.connection], self.cx.now);
        let first = connection.inbound().first_held().expect("a held publisher holds a publish");
        let HeldPublish { message, id, since } = first.clone();
        // MQTT 3 has no way to refuse a publish, so that waits for as long as it takes. So does a
        // bridge's, which later messages would pass if it were refused.
        let is_overdue = client.version.is_v5()
            && !connection.peer().is_own()
            && now.since(since) >= self.cx.settings.hold_timeout;
        let refuse = |this: &mut Self, why: &str| {
            this.refuse(client, &message.parts(), Some(id), (ReasonCode::QuotaExceeded, why));
        };
        let is_live = !message.has_expired(now);
        match is_live.then(|| self.try_publish(client, &mut RoutedMessage::of(&message), id)) {
            // An expired message must not be sent on [MQTT-3.3.2-5]. Only MQTT 5 can set an expiry.
            None => refuse(self, "the message expired while it waited for room"),
            Some(Ok(PublishOutcome::Answered)) => {}
            Some(Ok(PublishOutcome::MustWait(limit))) if is_overdue => {
                refuse(self, &format!("{} left no room within hold_timeout", limit.setting()));
            }
            // A backlog that has just been suspended must miss this message before it could resume.
            Some(Ok(PublishOutcome::MustWait(_))) => {
                return self.review_hold(client) && self.release_first(client);
            }
            Some(Err(reason)) => {
                self.close(client.connection, reason);
                return true;
            }
        }
        self.router.release_first(&mut self.cx, client.connection);
        true
    }

    fn review_hold(&mut self, client: ConnectedClient) -> bool {
        self.router.review_hold(&mut self.cx, self.topics, self.sessions, client)
    }
}
