//! Following a filter as server-sent events.

use std::collections::BTreeMap;
use std::thread;

use serde_json::json;

use crate::ctl::said;
use crate::state::{peer, put};
use crate::support::admin::events::Events;
use crate::support::admin::page::visit;
use crate::support::admin::{AdminBroker, HOSTILE};
use crate::support::msg;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::tokens::switch_to;

#[test]
fn the_present_values_come_first_and_then_all_that_happens() {
    let broker = AdminBroker::new("");
    assert_eq!([put(&broker, "a/1", "old"), put(&broker, "b/1", "other")], [201; 2]);
    let mut events = Events::open(&broker, "a/#");
    assert_eq!(events.briefs(2), ["retained a/1 old", "ready"]);
    let mut writer = peer(&broker, "writer");
    for message in [msg("b/1", "other"), msg("a/1", "new").retained(), msg("a/1", "passing")] {
        writer.publish(message.qos(1));
    }
    writer.publish_all((0..3).map(|number| msg("a/run", number.to_string()).qos(1)));
    writer.publish(msg("a/1", "").retained());
    assert_eq!(
        events.briefs(6),
        [
            "retained a/1 new",
            "message a/1 passing",
            "message a/run 0",
            "message a/run 1",
            "message a/run 2",
            "delete a/1"
        ]
    );

    let forged = "x\n\nevent: delete\r\ndata: {}\r\r";
    writer.publish(msg(&format!("a/{HOSTILE}"), forged));
    assert_eq!(events.briefs(1), [format!("message a/{HOSTILE} {forged}")]);
    assert_eq!(put(&broker, "a/brief?expiry=1", "x"), 201);
    assert_eq!(events.briefs(2), ["retained a/brief x", "delete a/brief"]);
}

#[test]
fn a_message_that_cannot_be_retained_is_passed_on_and_its_old_value_goes() {
    let broker = AdminBroker::new("retained_budget 64K");
    let (mut events, large) = (Events::ready(&broker, "t"), "x".repeat(100_000));
    let mut writer = peer(&broker, "writer");
    writer.publish(msg("t", "small").retained());
    writer.publish(msg("t", &*large).retained());
    assert!(events.briefs(3) == ["retained t small", &format!("message t {large}"), "delete t"]);
}

#[test]
fn a_copy_that_begins_amid_changes_ends_as_the_broker_has_it() {
    let broker = AdminBroker::new("");
    let change = |round: usize, number: usize| {
        let text =
            if (round + number).is_multiple_of(7) { String::new() } else { round.to_string() };
        msg(&format!("t/{}", number * 7919 % 5000), text).qos(1).retained()
    };
    let mut writer = peer(&broker, "writer");
    writer.publish_all((0..5000).map(|number| change(0, number)));
    let mut copy = BTreeMap::new();
    thread::scope(|scope| {
        let mut events = Events::open(&broker, "t/#");
        scope.spawn(|| {
            (1..4).for_each(|round| _ = writer.publish_all((0..3000).map(|it| change(round, it))));
            writer.publish(msg("t/end", "x").qos(1));
        });
        let seen = std::cell::Cell::new(0);
        events.mirror(&mut copy, |name, data| {
            seen.update(|count| count + u8::from(name == "ready" || data["topic"] == "t/end"));
            seen.get() == 2
        });
    });
    let listing = broker.get("/state");
    let items = listing["items"].as_array().unwrap().iter();
    let items = items
        .map(|it| (it["topic"].as_str().unwrap().into(), it["payload"].as_str().unwrap().into()));
    assert!(copy.len() > 4000 && copy == items.collect());
}

#[test]
fn a_reader_that_stalls_holds_nobody_up_and_is_told_of_its_loss() {
    let broker = AdminBroker::new("max_packet_size 1M");
    let [stalled, mut lively] = [(); 2].map(|()| Events::ready(&broker, "t"));
    let mut writer = peer(&broker, "writer");
    for number in 0..100 {
        writer.publish(msg("t", number.to_string() + &" ".repeat(300_000)).qos(1));
        assert!(lively.next().unwrap().1["payload"].as_str().unwrap().trim() == number.to_string());
    }
    let mut events = Vec::from_iter(stalled);
    let why = "this stream has fallen more than 8388608 bytes of messages behind";
    assert_eq!(events.pop().unwrap(), ("lost".into(), json!({ "error": why })));
    let numbers =
        events.iter().map(|it| it.1["payload"].as_str().unwrap().trim().parse::<usize>().unwrap());
    assert!(numbers.eq(0..events.len()));
}

#[test]
fn streams_are_limited_and_outlast_a_crowd_of_connections() {
    let broker = AdminBroker::new("");
    let mut streams = Vec::from_iter((0..64).map(|_| Events::ready(&broker, "t")));
    let refused = broker.open("GET", "/follow", "");
    assert!(refused.status == 503 && refused.text().contains("at most 64 streams"));
    let _crowd = Vec::from_iter((0..200).map(|_| dial(broker.admin)));
    assert_eq!(put(&broker, "t", "x"), 201);
    streams.iter_mut().for_each(|it| assert_eq!(it.briefs(1), ["retained t x"]));
    streams.pop();
    eventually(|| broker.open("GET", "/follow", "").status == 200);
}

#[test]
fn a_filter_may_be_no_deeper_than_a_subscription() {
    let broker = AdminBroker::new("max_topic_depth 2");
    Events::ready(&broker, "a/b/c");
    let refused = broker.open("GET", "/follow?filter=a/b/c/d", "");
    assert_eq!(refused.status, 400);
    assert!(refused.text().contains("max_topic_depth (2)"));
}

#[test]
fn a_stream_ends_with_its_token() {
    let mut broker = AdminBroker::new("");
    let admin = switch_to(&mut broker, &["plant", "--topic", "plant/#"]);
    let streams = ["plant/busy", "plant/quiet"].map(|filter| Events::ready(&broker, filter));
    broker.token = admin;
    said(broker.ctl(&["tokens", "revoke", "plant"]));
    assert_eq!(put(&broker, "plant/busy", "secret"), 201);
    assert_eq!(streams.map(Iterator::count), [0; 2]);
}

#[test]
fn a_stalled_stream_gives_up_its_place_with_its_token() {
    let mut broker = AdminBroker::new("");
    let large = |number| msg(&format!("plant/{number}"), "").sized(500_000).qos(1).retained();
    peer(&broker, "writer").publish_all((0..60).map(large));
    let _others = Vec::from_iter((0..63).map(|_| Events::ready(&broker, "t")));
    let admin = switch_to(&mut broker, &["plant", "--topic", "plant/#"]);
    let _stalled = Events::open(&broker, "plant/#");
    broker.token = admin;
    // The socket's buffers fill meanwhile.
    thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(broker.open("GET", "/follow?filter=t", "").status, 503);
    said(broker.ctl(&["tokens", "revoke", "plant"]));
    eventually(|| broker.open("GET", "/follow?filter=t", "").status == 200);
}

#[test]
fn the_brokers_own_events_can_be_followed() {
    let broker = AdminBroker::new("sys_events true");
    let mut events = Events::ready(&broker, "$SYS/broker/events/#");
    let _device = peer(&broker, "device");
    assert!(events.briefs(1)[0].starts_with("message $SYS/broker/events/connected {"));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_browsers_event_source_follows_and_comes_back() {
    visit("follow.js", &AdminBroker::new("max_packet_size 1M"));
}
