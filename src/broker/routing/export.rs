//! Sending a routed message, and each change to a retained one, on to the other shards.

use super::Router;
use crate::broker::auth::Identity;
use crate::broker::base::{Fuel, Lane, Origin, Recipient, RoutedMessage};
use crate::broker::context::Context;
use crate::broker::crossing::Crossing;
use crate::broker::sessions::Sessions;
use crate::broker::topics::{Effect, NewValue, PassStep, Retained};
use crate::codec::QoS;
use crate::journal::record::RetainedVersion;
use crate::message::MessageRef;
use crate::shards::{ChannelId, ShardSet};
use crate::topic::TopicName;

impl Router {
    /// The channels that a message on the current route needs room in.
    #[inline]
    pub(super) fn channels(
        &self,
        sessions: &Sessions,
        retain: bool,
    ) -> impl Iterator<Item = Recipient> + use<> {
        let all = sessions.peers().filter(|_| retain).map(|peers| peers.others());
        channels_to(all.unwrap_or(self.route.shards()))
    }

    /// Sends a message to the shards on the current route, and has none of them retain it.
    #[inline]
    pub(super) fn export(
        &self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        message: &MessageRef<'_>,
        origin: Origin,
    ) {
        let (mut to, lane) = (self.route.shards(), Lane::from(message.qos));
        // The broker's own messages wait for nobody, and nothing else bounds them.
        if origin == Origin::Broker {
            let shares = sessions.shares(cx.resources());
            let has_room =
                |&it: &_| !shares.of(Recipient::Channel(ChannelId::for_messages(it))).is_full();
            to = to.iter().filter(has_room).collect();
        }
        if !to.is_empty() {
            if lane == Lane::Reliable {
                self.sample(cx, sessions, message.topic);
            }
            sessions.export(cx, (to, lane), &Crossing::Message { message: (*message).into() });
        }
    }

    /// Notes a topic that waits for the shards on the current route.
    #[inline]
    pub(super) fn sample(&self, cx: &Context<'_>, sessions: &mut Sessions, topic: TopicName<'_>) {
        sessions.sample(cx.journal, self.route.shards(), || {
            let message = MessageRef::plain(topic, b"", QoS::AtLeastOnce, false).into();
            (self.route.signature(), Crossing::Message { message })
        });
    }

    /// Changes a topic's retained message on every shard, where the message is also delivered.
    #[inline(never)]
    pub(super) fn retain_everywhere(
        &self,
        cx: &mut Context<'_>,
        (retained, sessions): (&mut Retained, &mut Sessions),
        (message, source): (&mut RoutedMessage<'_>, Option<Identity>),
        is_kept: bool,
        origin: Origin,
    ) {
        let (topic, parts) = (message.topic, **message);
        // A version takes memory, even that of a deletion which finds nothing to delete.
        let is_pointless = !is_kept
            && retained.get(topic).is_none()
            && retained.bytes() >= cx.settings.retained_budget;
        let Some(versions) = retained.versions_mut().filter(|_| !is_pointless) else {
            return self.export(cx, sessions, message, origin);
        };
        let lane = if origin == Origin::Qos0Publisher { Lane::Lossy } else { Lane::Reliable };
        let version = versions.next(cx.calendar.unix_millis(cx.now));
        let effect = versions.change(topic, (version, lane == Lane::Reliable), cx.now);
        let value = is_kept.then_some(NewValue {
            message,
            source: source.as_ref(),
            at: version.date(),
            may_be_followed: self.route.is_followed(),
        });
        retained.set_version((topic, version), value, effect, cx.journal, cx.listeners);
        if lane == Lane::Reliable {
            self.sample(cx, sessions, topic);
        }
        let source = source.as_ref().map(|who| cx.listeners.to_stored(who));
        let message = parts.into();
        let crossing = Crossing::Retained { message, version, source, is_kept, is_live: true };
        sessions.export(cx, (others(sessions), lane), &crossing);
    }

    /// Takes one step of the pass that stores QoS 0 changes to retained messages, and forgets old
    /// versions.
    pub(crate) fn review_version(
        cx: &mut Context<'_>,
        retained: &mut Retained,
        sessions: &mut Sessions,
        has_room: bool,
    ) {
        let Some((versions, peers)) = retained.versions_mut().zip(sessions.peers()) else { return };
        if !versions.is_in_pass() {
            versions.begin_pass(peers.horizon(), cx.journal);
        }
        cx.fuel.spend(Fuel::UPDATE / 2);
        match versions.step(has_room, cx.journal, cx.now) {
            Some(PassStep::Save(topic, version)) => {
                save(cx, retained, sessions, (TopicName::from_checked(&topic), version));
            }
            Some(PassStep::Mark(time)) => {
                sessions.export(cx, (others(sessions), Lane::Reliable), &Crossing::Mark { time });
            }
            None => {}
        }
    }

    /// Whether the store and every channel can take more retained messages.
    pub(crate) fn can_save_retained(cx: &mut Context<'_>, sessions: &Sessions) -> bool {
        let has_room = |channel| sessions.lacks_room(cx, channel, QoS::AtLeastOnce, 0).is_none();
        channels_to(others(sessions)).all(has_room) && !cx.journal.is_congested()
    }
}

fn others(sessions: &Sessions) -> ShardSet {
    sessions.peers().map_or(ShardSet::EMPTY, |peers| peers.others())
}

#[inline]
pub(super) fn channels_to(shards: ShardSet) -> impl Iterator<Item = Recipient> {
    shards.iter().map(ChannelId::for_messages).map(Recipient::Channel)
}

/// Stores what a topic has now, here and on every other shard.
fn save(
    cx: &mut Context<'_>,
    retained: &mut Retained,
    sessions: &mut Sessions,
    (topic, version): (TopicName<'_>, RetainedVersion),
) {
    let (kept, source) = retained.value(topic).unzip();
    let (source, mut routed) = (source.flatten(), kept.as_ref().map(RoutedMessage::of));
    let value = routed.as_mut().map(|message| NewValue {
        message,
        source: source.as_ref(),
        at: version.date(),
        may_be_followed: true,
    });
    let effect = Effect { shows: false, saves: true };
    retained.set_version((topic, version), value, effect, cx.journal, cx.listeners);
    let deletion = MessageRef::plain(topic, b"", QoS::AtMostOnce, true);
    let crossing = Crossing::Retained {
        message: kept.as_ref().map_or(deletion, |message| message.parts()).into(),
        version,
        source: source.as_ref().map(|who| cx.listeners.to_stored(who)),
        is_kept: kept.is_some(),
        is_live: false,
    };
    cx.fuel.spend(Fuel::UPDATE);
    sessions.export(cx, (others(sessions), Lane::Reliable), &crossing);
}
