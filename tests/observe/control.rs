//! Disconnecting, dropping, publishing and deleting.

use culex::QoS::{AtLeastOnce, AtMostOnce};
use culex::broker::ops::ActionError;
use culex::codec::ReasonCode::AdministrativeAction;

use crate::support::*;
use crate::{name, pattern};

fn retained(net: &Net, filter: &str) -> Vec<String> {
    let (mut topics, mut next) = (Vec::new(), Some(0));
    while let Some(start) = next {
        let page = net.operate(|broker| broker.inspect().retained(pattern(filter), start, 700, 0));
        topics.extend(page.items.into_iter().map(|it| it.topic));
        next = page.next;
    }
    topics
}

#[test]
fn a_client_that_is_disconnected_is_told_why_and_keeps_its_session() {
    let net = Net::new();
    let mourner = net.connect("mourner").subscribed("bye", 0);
    let client = net.connect(hello("a").persistent().will(msg("bye", "gone")));
    assert_eq!(net.operate(|broker| broker.operate().disconnect("a")), Ok(()));
    client.assert_closed(AdministrativeAction, "administrator");
    assert_eq!(mourner.texts(), ["gone"]);
    for id in ["a", "nobody"] {
        assert!(matches!(
            net.operate(|broker| broker.operate().disconnect(id)),
            Err(ActionError::Absent(_))
        ));
    }
    assert!(net.connect(hello("a").persistent()).session_present);
}

#[test]
fn an_action_is_durable_only_once_a_power_cut_cannot_take_it_back() {
    let net = Net::on(&FakeDisk::new(0), |settings| settings.check_retain_source = true);
    for id in ["kept", "dropped"] {
        net.connect(hello(id).persistent()).subscribed("a", 1).disconnect();
    }
    net.connect("writer").publish(msg("old", "value").qos(1).retained());
    net.set_storing(false);
    let tickets = net.operate(|broker| {
        let published = broker.operate().publish(name("a"), b"news", AtLeastOnce, true).unwrap();
        let dropped = broker.operate().drop_session("dropped").unwrap();
        let deleted = broker.operate().delete_retained(pattern("old"), 0);
        assert_eq!((published.outcome, dropped.outcome, deleted.outcome.deleted), (2, 1, 1));
        [published.ticket, dropped.ticket, deleted.ticket]
    });
    let durable =
        || tickets.map(|ticket| net.operate(|broker| broker.inspect().is_durable(ticket)));
    assert_eq!(durable(), [false; 3]);
    net.set_storing(true);
    assert_eq!(durable(), [true; 3]);

    net.restart(Stop::PowerCut);
    assert_eq!(net.connect(hello("kept").persistent()).texts(), ["news"]);
    assert!(!net.connect(hello("dropped").persistent()).session_present);
    assert_eq!(retained(&net, "#"), ["a"]);
    net.operate(|broker| broker.operate().delete_retained(pattern("#"), 0));
}

#[test]
fn a_publish_that_would_be_held_is_refused_and_names_the_limit() {
    let net = Net::with(|settings| settings.queue_budget = 64 * KIB);
    net.connect(hello("reader").persistent()).subscribed("a", 1).disconnect();
    let publish = || {
        net.operate(|broker| broker.operate().publish(name("a"), &[b'x'; KIB], AtLeastOnce, false))
    };
    let taken = (0..100).take_while(|_| publish().is_ok()).count();
    assert_eq!(publish().unwrap_err(), ActionError::NoRoom("queue_budget"));
    assert_eq!(net.connect(hello("reader").persistent()).messages().len(), taken);
    assert_eq!(net.drops(), []);

    let own = net.operate(|broker| {
        broker.operate().publish(name("$SYS/broker/uptime"), b"0", AtMostOnce, true)
    });
    assert!(matches!(own, Err(ActionError::Invalid(_))));
}

#[test]
fn retained_messages_are_listed_and_deleted_in_slices() {
    let net = Net::new();
    let topics = (0..6000).map(|n| format!("{}/{n}", ["even", "odd"][n % 2]));
    net.connect("writer").publish_all(topics.map(|topic| msg(&topic, "x").retained()));
    assert_eq!((retained(&net, "#").len(), retained(&net, "odd/+").len()), (6000, 3000));
    assert_eq!(retained(&net, "odd/7"), ["odd/7"]);

    let reader = net.connect("reader").subscribed("odd/7", 0);
    let (mut counts, mut next) = (Vec::new(), Some(0));
    while let Some(start) = next {
        let done = net.operate(|broker| broker.operate().delete_retained(pattern("odd/#"), start));
        counts.push(done.outcome.deleted);
        next = done.outcome.next.unwrap();
    }
    assert!(counts.len() > 1 && counts.iter().sum::<usize>() == 3000, "{counts:?}");
    assert_eq!((retained(&net, "odd/#").len(), retained(&net, "even/#").len()), (0, 3000));
    assert_eq!(reader.texts(), ["x", ""]);
}
