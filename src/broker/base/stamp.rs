//! What a message in a webhook's session carries besides its own parts.

use std::fmt;

use uuid::Uuid;
use uuid::fmt::Simple;

use crate::codec::{Properties, Property, PropertyList, QoS};

const NAME: &str = "$webhook";

/// A message's id and what its delivery would hide. It is the message's first user property, so it
/// lasts wherever the message does. Its text is part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp<'a> {
    /// A UUID of version 7, which holds the time at which the message came.
    pub(crate) id: Uuid,
    /// The QoS that the message was published at.
    pub(crate) qos: QoS,
    /// Why the message has been set aside. This is empty if it has not.
    pub(crate) reason: &'a str,
}

/// Gives out ids that rise within a millisecond, from a start that no other broker shares.
#[derive(Default)]
pub(crate) struct StampIds(u128);

impl<'a> Stamp<'a> {
    /// The stamp among a message's properties, if it has one, and the others in their order.
    pub(crate) fn split(
        properties: Properties<'a>,
    ) -> (Option<Self>, impl Iterator<Item = Property<'a>>) {
        let found = properties.iter().enumerate().find_map(|(at, property)| match property {
            Property::User((NAME, text)) => Some((at, Self::parse(text)?)),
            _ => None,
        });
        let (at, stamp) = found.unzip();
        let others = properties.iter().enumerate().filter(move |it| Some(it.0) != at);
        (stamp, others.map(|(_, property)| property))
    }

    fn parse(text: &'a str) -> Option<Self> {
        let (id, rest) = text.split_at_checked(Simple::LENGTH)?;
        let (qos, reason) = rest.split_at_checked(1)?;
        Some(Self { id: id.parse().ok()?, qos: qos.parse::<u8>().ok()?.try_into().ok()?, reason })
    }

    /// The start of a stamped message's properties. `reason` must be valid in an MQTT string.
    pub(crate) fn to_properties(self) -> PropertyList {
        PropertyList::from_iter([Property::User((NAME, &*self.to_string()))])
    }

    /// When the message came, in milliseconds since 1970.
    #[cfg(any(feature = "admin", feature = "http-client", test))]
    pub(crate) fn unix_millis(self) -> u64 {
        (self.id.as_u128() >> 80) as u64
    }
}

impl fmt::Display for Stamp<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.id.simple(), self.qos as u8, self.reason)
    }
}

impl StampIds {
    pub(crate) fn starting_at(random: u128) -> Self {
        Self(random)
    }

    pub(crate) fn next(&mut self, unix_millis: u64) -> Uuid {
        self.0 = self.0.wrapping_add(1);
        let [_, _, _, _, _, _, counter @ ..] = self.0.to_be_bytes();
        uuid::Builder::from_unix_timestamp_millis(unix_millis, &counter).into_uuid()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publisher_cannot_forge_a_stamp() {
        let mut ids = StampIds::starting_at(7);
        let stamp = Stamp { id: ids.next(1_700_000_000_123), qos: QoS::ExactlyOnce, reason: "400" };
        assert_eq!(stamp.to_string(), "018bcfe5687b700080000000000000082400");
        let forged = Stamp { id: ids.next(0), ..stamp }.to_properties();
        let mut properties = stamp.to_properties();
        properties.append(forged.as_properties());

        let (found, others) = Stamp::split(properties.as_properties());
        assert_eq!((found, stamp.unix_millis()), (Some(stamp), 1_700_000_000_123));
        assert!(others.eq(forged.as_properties().iter()));
    }
}
