//! What an operator's publish is said to have come to.

use culex::QoS::{self, AtLeastOnce, AtMostOnce};
use culex::broker::Overflow;
use culex::broker::ops::{Outcome, Receipt};
use culex::codec::Property::MaximumPacketSize;

use crate::name;
use crate::support::*;

fn publish(net: &Net, qos: QoS) -> Receipt {
    let done = net
        .operate(|broker| broker.operate().publish_with_receipt(name("t"), &[0; 99], qos, false));
    let (subscribers, receipt) = done.unwrap().outcome;
    assert_eq!(subscribers, receipt.total());
    receipt
}

fn lines(receipt: Receipt) -> Vec<String> {
    let mut lines = Vec::from_iter(receipt.into_named().into_iter().map(|it| {
        let whom = it.client.or(it.group.map(|name| format!("group {name}"))).unwrap();
        format!("{whom} {:?} {}", it.outcome, it.reason.unwrap_or_default()).trim().to_owned()
    }));
    lines.sort();
    lines
}

#[test]
fn each_subscriber_has_the_outcome_that_was_foretold() {
    let net = Net::new();
    let door = net.listen(rules().acl("user barred\ntopic other"));
    let ready = net.connect("ready").subscribed("t", 1);
    let _barred = net.connect(door.user("barred")).subscribed("t", 1);
    net.connect(hello("away").persistent()).subscribed("t", 1).disconnect();
    for (qos, away) in [
        (AtMostOnce, "away Missed it is offline, and queue_qos0_messages is false"),
        (AtLeastOnce, "away Queued it is offline"),
    ] {
        let expected = [away, "barred Missed the ACL does not let it read the topic", "ready Sent"];
        assert_eq!(lines(net.operate(|it| it.operate().foretell(name("t"), qos, 99))), expected);
        assert_eq!(lines(publish(&net, qos)), expected);
    }
    assert_eq!((ready.messages().len(), net.shown("away").queued), (2, 1));
}

#[test]
fn a_group_has_the_outcome_of_its_member_or_its_own() {
    let net = Net::new();
    let _worker = net.connect("worker").subscribed("$share/up/t", 1);
    let _tiny =
        net.connect(hello("tiny").with(MaximumPacketSize(64))).subscribed("$share/small/t", 1);
    net.connect(hello("away").persistent()).subscribed("$share/down/t", 1).disconnect();
    assert_eq!(
        lines(publish(&net, AtLeastOnce)),
        [
            "group down Queued it is offline",
            "tiny Missed the message exceeds the client's Maximum Packet Size",
            "worker Sent",
        ]
    );
}

#[test]
fn a_full_queue_misses_the_message_only_if_it_is_the_one_that_is_dropped() {
    for (policy, outcome) in
        [(Overflow::DropOldest, Outcome::Queued), (Overflow::DropNewest, Outcome::Missed)]
    {
        let net =
            Net::with(|it| (it.max_queued_messages, it.queue_overflow) = (Some(1), Some(policy)));
        net.connect(hello("away").persistent()).subscribed("t", 1).disconnect();
        publish(&net, AtLeastOnce);
        let foretold = net.operate(|it| it.operate().foretell(name("t"), AtLeastOnce, 99));
        assert_eq!([foretold, publish(&net, AtLeastOnce)].map(|it| it.count(outcome)), [1, 1]);
    }
}

#[test]
fn a_crowd_is_counted_in_full_and_hides_nobody_who_missed_it() {
    let net = Net::new();
    let _crowd = Vec::from_iter((0..300).map(|n| net.connect(&*n.to_string()).subscribed("t", 0)));
    net.connect(hello("away").persistent()).subscribed("t", 0).disconnect();
    let receipt = publish(&net, AtMostOnce);
    assert_eq!(receipt.count(Outcome::Sent), 300);
    let lines = lines(receipt);
    assert!(lines.len() == 101 && lines[100].starts_with("away Missed"));
}
