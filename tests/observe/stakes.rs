//! What a removal is said to destroy, held against what it does destroy.

use culex::broker::ops::{Owed, Removal, Stake};
use culex::codec::Property::ReceiveMaximum;

use crate::support::*;

/// Removes a client. The stake must be the one that was foretold, which must have changed nothing.
fn remove(net: &Net, id: &str, removal: Removal) -> Stake {
    let ids = [id.to_owned()];
    let foretold = net.inspect(|broker| broker.inspect().stakes(&ids, removal)).remove(0).unwrap();
    let mut done = net.operate(|broker| broker.operate().remove_some(&ids, removal));
    let stake = done.outcome.remove(0).unwrap();
    assert_eq!(format!("{stake:?}"), format!("{foretold:?}"));
    stake
}

/// A subscriber that takes three messages and acknowledges none.
fn stuck(net: &Net, hello: Hello, filter: &str) -> Client {
    net.connect(hello.with(ReceiveMaximum(3)).manual()).subscribed(filter, 2)
}

fn publish(net: &Net, count: usize, qos: u8) {
    net.connect("writer").publish_all((0..count).map(|n| msg("t", n).qos(qos)));
}

fn counts(owed: Owed) -> (usize, usize) {
    (owed.queued, owed.in_flight)
}

#[test]
fn a_clean_session_loses_its_backlog_and_what_is_in_flight_with_its_connection() {
    let net = Net::new();
    let _reader = stuck(&net, hello("reader").will(msg("bye", "")), "t");
    publish(&net, 10, 1);
    let stake = remove(&net, "reader", Removal::Disconnect);
    assert_eq!((counts(stake.lost), stake.kept, stake.subscriptions), ((7, 3), 0, 1));
    assert!(stake.ends && stake.has_will);
    assert_eq!(net.counters().dropped.total(), 10);
    net.assert_logged("disconnects reader, with 7 queued messages, and 3 in flight.");
}

#[test]
fn a_persistent_session_loses_only_qos_0_with_its_connection() {
    let net = Net::new();
    let reader = stuck(&net, hello("reader").persistent(), "t");
    publish(&net, 10, 1);
    reader.stall();
    net.connect("writer").publish_all((0..50).map(|n| msg("t", n).sized(10 * KIB)));
    let stake = remove(&net, "reader", Removal::Disconnect);
    assert!(stake.lost.queued > 0 && !stake.ends);
    assert_eq!(net.counters().dropped.total(), stake.lost.messages() as u64);
    assert_eq!((stake.kept, net.shown("reader").queued), (10, 10));
    assert_eq!(counts(remove(&net, "reader", Removal::DropSession).lost), (10, 0));
}

#[test]
fn a_member_returns_its_qos_1_and_the_last_one_takes_the_group_along() {
    let net = Net::new();
    let _members = ["ann", "bob"].map(|id| stuck(&net, hello(id).persistent(), "$share/g/t"));
    publish(&net, 2, 2);
    publish(&net, 1004, 1);
    let ann = remove(&net, "ann", Removal::DropSession);
    assert_eq!((counts(ann.lost), counts(ann.groups[0].returning)), ((0, 1), (0, 2)));
    assert_eq!((ann.groups[0].backlog, net.counters().dropped.total()), (None, 1));

    remove(&net, "bob", Removal::Disconnect);
    let bob = remove(&net, "bob", Removal::DropSession);
    assert_eq!((counts(bob.lost), counts(bob.groups[0].returning)), ((1, 0), (2, 0)));
    assert_eq!(bob.groups[0].backlog.map(counts), Some((1002, 0)));
    assert_eq!(net.counters().dropped.total(), 1006);
}

#[test]
fn many_clients_are_removed_a_slice_at_a_time() {
    let net = Net::new();
    let ids = Vec::from_iter((0..500).map(|n| n.to_string()));
    let clients = Vec::from_iter(ids.iter().map(|id| net.connect(&**id)));
    let done = net.operate(|broker| broker.operate().remove_some(&ids, Removal::Disconnect));
    assert!((1..500).contains(&done.outcome.len()));
    assert_eq!(clients.iter().filter(|it| it.is_closed()).count(), done.outcome.len());
}
