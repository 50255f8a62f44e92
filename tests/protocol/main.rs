//! What clients see of the broker core, told as stories in virtual time.

#[path = "../../tests/support/mod.rs"]
mod support;

mod acl;
mod backends;
mod connect;
mod crowds;
mod followers;
mod holding;
mod limits;
mod logins;
mod malformed;
mod mount;
mod overload;
mod ownership;
mod paths;
mod pending;
mod properties;
mod qos;
mod reload;
mod retained;
mod routing;
mod runs;
mod sessions;
mod shared;
mod slow_readers;
mod splits;
mod sys;
mod users;
mod wills;

use culex::codec::{ReasonCode, Version};

use self::support::stories::{bulk, list, series, subscribe_and_leave};
use self::support::{Client, MIB, Net, hello};

/// A broker whose queue budget takes some 200 [`bulk`] messages, and one backlog half as many.
fn small_net() -> Net {
    Net::with(|settings| settings.queue_budget = MIB / 4)
}

/// Publishes numbered messages until one is held. Returns the publisher, which speaks MQTT 3 and
/// so waits for ever, and how many were acknowledged.
fn fill(net: &Net, topic: &str) -> (Client, usize) {
    let writer = net.connect(hello(&format!("filler of {topic}")).version(Version::V311));
    let acknowledged = bulk(topic, 1, 0..5000).position(|message| {
        writer.publish(message);
        writer.receipts() != [ReasonCode::Success]
    });
    (writer, acknowledged.expect("the budget fills"))
}
