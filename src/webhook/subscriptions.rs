//! Bringing a session's subscriptions into line with the `topic` lines.

use super::connection::Connection;
use crate::broker::Broker;
use crate::codec::{
    FilterList, Packet, PacketId, Properties, QoS, RetainHandling, SubscriptionOptions,
};

/// At QoS 2, the core sees the QoS of each message, and holds only the publishers that it can hold.
const OPTIONS: SubscriptionOptions = SubscriptionOptions {
    qos: QoS::ExactlyOnce,
    no_local: false,
    retain_as_published: true,
    retain_handling: RetainHandling::Never,
};

/// The filters that a session has, or will have once the broker has read all that it was sent.
#[derive(Default)]
pub(super) struct Subscriptions(Vec<String>);

impl Subscriptions {
    pub(super) fn of(client_id: &str, broker: &Broker) -> Self {
        Self(broker.inspect().filters_of(client_id))
    }

    /// The new filters come first, so that no message falls between a filter and its successor.
    /// What an old filter has queued stays.
    pub(super) fn change_to(&mut self, wanted: &[String], connection: &mut Connection) {
        let (id, none) = (PacketId::FIRST, Properties::NONE);
        if let Some(added) = difference(wanted, &self.0) {
            connection.send(&Packet::Subscribe(added.subscribe(id, none)));
        }
        if let Some(removed) = difference(&self.0, wanted) {
            connection.send(&Packet::Unsubscribe(removed.unsubscribe(id, none)));
        }
        self.0 = wanted.to_vec();
    }
}

/// Those of `these` that are not among `those`, if there are any.
fn difference(these: &[String], those: &[String]) -> Option<FilterList> {
    let mut list = None::<FilterList>;
    for filter in these.iter().filter(|filter| !those.contains(filter)) {
        list.get_or_insert_default().push(filter, OPTIONS);
    }
    list
}
