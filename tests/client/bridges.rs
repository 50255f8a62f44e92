//! What a bridge carries, and how it follows its configuration.

use std::net::{SocketAddr, TcpListener};

use culex::client::{Client, Message};
use culex::{QoS, Running};

use crate::proxy::{Proxy, Weather};
use crate::support::LEVELS;
use crate::support::library::*;
use crate::support::socket::Talk;

pub(crate) const DIALECTS: [&str; 3] = ["mqttv31", "mqttv311", "mqttv50"];

fn text(client: &Client) -> String {
    let message = next(client);
    format!("{} {}", message.topic, str::from_utf8(&message.payload).unwrap())
}

/// An edge whose bridge is up, and subscribed at both ends.
fn edge_of(core: SocketAddr, lines: &str) -> Running {
    let edge = broker(&bridge(core, lines));
    await_state(edge.address(), "1");
    await_state(core, "1");
    edge
}

/// Over a bridge with `topic t/# both 2`, each side gets each message once, and no echo.
pub(crate) fn cross_both_ways(one: SocketAddr, other: SocketAddr) {
    let sides = [reader(one, "t/#"), reader(other, "t/#")];
    for (qos, from) in LEVELS.into_iter().flat_map(|qos| [(qos, 0), (qos, 1)]) {
        send(&sides[from], (0..=100).map(|number| numbered("t/a", number, qos)));
        for side in &sides {
            assert_eq!(next(side).qos, qos);
            assert_eq!(numbers_until(side, 100), Vec::from_iter(1..100));
        }
    }
}

#[test]
fn messages_cross_both_ways_in_order_and_do_not_come_back() {
    for dialect in DIALECTS {
        let core = broker("");
        let lines = format!("topic t/# both 2\nbridge_protocol_version {dialect}");
        let edge = edge_of(core.address(), &lines);
        cross_both_ways(edge.address(), core.address());
    }
}

#[test]
fn a_password_without_a_user_name_is_sent_in_mqtt_5_and_left_out_in_mqtt_3() {
    let remote = TcpListener::bind("127.0.0.1:0").unwrap();
    let lines = "topic t\nbridge_protocol_version mqttv50\nremote_password secret";
    let _edge = broker(&bridge(remote.local_addr().unwrap(), lines));
    for (level, has_password) in [(5, true), (4, false)] {
        let (mut socket, _) = remote.accept().unwrap();
        let length = socket.next_bytes(2)[1];
        let connect = socket.next_bytes(length.into());
        assert_eq!((connect[6] & 0x7F, connect.ends_with(b"secret")), (level, has_password));
        // An MQTT 3 broker refuses the version in this way.
        socket.say(&[0x20, 2, 0, 1]);
    }
}

#[test]
fn without_try_private_a_message_comes_back_once_and_goes_no_further() {
    let core = broker("");
    let edge = edge_of(core.address(), "topic t both 1\ntry_private false");
    let (near, far) = (reader(edge.address(), "t"), reader(core.address(), "t"));
    for number in 0..2 {
        send(&near, [numbered("t", number, QoS::AtLeastOnce)]);
        assert_eq!([&near, &near, &far].map(text), [(); 3].map(|()| format!("t {number}")));
    }
}

#[test]
fn topics_are_renamed_and_qos_is_capped() {
    let core = broker("");
    let edge = edge_of(
        core.address(),
        "topic c/# in 1 \"\" dev/\ntopic s/# out 1 loc/ rem/\ntopic \"\" out 0 one two\ntopic same out 2",
    );
    let far = reader(core.address(), "#");
    for (from, to, qos) in [("loc/s/1", "rem/s/1", 1), ("one", "two", 0), ("same", "same", 2)] {
        let messages = ["s/1", from].map(|topic| numbered(topic, 0, QoS::ExactlyOnce));
        send(&connect(edge.address()), messages);
        let message = next(&far);
        assert_eq!((&*message.topic, message.qos), (to, LEVELS[qos]));
    }
    let near = reader(edge.address(), "#");
    send(&far, [Message::new("c/1", "no"), Message::new("dev/c/1", "yes")]);
    assert_eq!(text(&near), "c/1 yes");
}

#[test]
fn retained_messages_and_properties_cross() {
    let (core, edge) = (broker(""), broker(""));
    let (near, far) = (reader(edge.address(), "down"), reader(core.address(), "up"));
    let mut message = Message::new("up", "1").retained();
    message.properties.user = vec![("unit".into(), "K".into())];
    send(&near, [message.clone()]);
    send(&far, [Message::new("down", "2").retained()]);
    let lines = "topic up out 1\ntopic down in 1\nbridge_protocol_version mqttv50";
    edge.handle().reload(config(&bridge(core.address(), lines))).unwrap();
    assert_eq!([&far, &near].map(text), ["up 1", "down 2"]);
    assert_eq!(next(&reader(core.address(), "up")).into_message(), message);
    assert!(next(&reader(edge.address(), "down")).retain);
}

#[test]
fn both_brokers_say_whether_the_bridge_is_up() {
    let core = broker("");
    let proxy = Proxy::new(core.address());
    proxy.cut_off();
    let edge = broker(&bridge(proxy.address, "topic t"));
    let sides = [&edge, &core].map(|broker| reader(broker.address(), STATE));
    assert_eq!(next(&sides[0]).payload, b"0");
    proxy.set(Weather::Clear);
    sides.iter().for_each(|side| assert_eq!(next(side).payload, b"1"));
    proxy.cut_off();
    sides.iter().for_each(|side| assert_eq!(next(side).payload, b"0"));
}

#[test]
fn without_outgoing_retain_it_reaches_a_broker_that_retains_nothing() {
    let core = broker("retain_available false");
    let far = reader(core.address(), "t");
    let edge = broker(&bridge(core.address(), "topic t out 1\nbridge_outgoing_retain false"));
    send(&connect(edge.address()), [Message::new("t", "1").retained()]);
    assert_eq!(text(&far), "t 1");
}

#[test]
fn it_adapts_to_a_broker_without_retain_or_qos() {
    for (limit, dialect) in [
        ("retain_available false", "mqttv50"),
        ("retain_available false", "mqttv311"),
        ("max_qos 0", "mqttv50"),
    ] {
        let core = broker(limit);
        let far = reader(core.address(), "t");
        let lines = format!("topic t out 1\nbridge_protocol_version {dialect}");
        let edge = broker(&bridge(core.address(), &lines));
        send(&connect(edge.address()), [Message::new("t", "1").retained()]);
        assert_eq!(text(&far), "t 1");
    }
}

#[cfg(feature = "websocket")]
#[test]
fn it_speaks_websocket() {
    for dialect in DIALECTS {
        let core = broker("listener 0 127.0.0.1\nprotocol websockets");
        let lines = format!("topic t/# both 2\nbridge_protocol_version {dialect}");
        let edge = broker(&bridge(format!("ws://{}", core.addresses()[1]), &lines));
        [&edge, &core].into_iter().for_each(|side| await_state(side.address(), "1"));
        cross_both_ways(edge.address(), core.address());
    }
}

#[test]
fn it_falls_back_to_a_dialect_that_the_other_broker_takes() {
    let core = broker("accept_protocol_versions 4");
    let edge = broker(&bridge(core.address(), "topic t\nbridge_protocol_version mqttv50"));
    await_state(edge.address(), "1");
}

#[test]
fn it_fails_over_and_comes_back_to_the_first_address() {
    let (first, second) = (broker(""), broker(""));
    let proxy = Proxy::new(first.address());
    proxy.cut_off();
    let readers = [&first, &second].map(|broker| reader(broker.address(), "t"));
    let edge = broker(&bridge(format!("{} {}", proxy.address, second.address()), "topic t out 1"));
    let writer = connect(edge.address());
    send(&writer, [Message::new("t", "early")]);
    assert_eq!(text(&readers[1]), "t early");
    proxy.set(Weather::Clear);
    await_state(first.address(), "1");
    await_state(second.address(), "0");
    send(&writer, [Message::new("t", "late")]);
    assert_eq!(text(&readers[0]), "t late");
}

#[test]
fn a_reload_adds_changes_and_removes_a_bridge() {
    let (core, edge) = (broker(""), broker(""));
    let (writer, far) = (connect(edge.address()), reader(core.address(), "#"));
    let states = reader(core.address(), STATE);
    let reload = |lines: &str, expected: &[&str]| {
        edge.handle().reload(config(lines)).unwrap();
        assert!(edge.handle().ping(crate::support::wait::PATIENCE));
        expected.iter().for_each(|state| assert_eq!(next(&states).payload, state.as_bytes()));
        send(&writer, [Message::new("a", "1"), Message::new("b", "2")]);
    };
    let with = |lines| bridge(core.address(), lines);
    reload(&with("topic a out 1"), &["1"]);
    assert_eq!(text(&far), "a 1");
    // A change waits for the next connection, unless it asks not to.
    reload(&with("topic b out 1"), &[]);
    assert_eq!(text(&far), "a 1");
    let changed = with("topic b out 1 \"\" new/\nbridge_reload_type immediate");
    reload(&changed, &["0", "1"]);
    while text(&far) != "new/b 2" {}
    reload(&changed, &[]);
    assert_eq!(text(&far), "new/b 2");
    reload("", &["0"]);
    send(&far, [Message::new("end", "")]);
    assert_eq!(text(&far), "end ");
}

#[test]
fn a_lazy_bridge_connects_at_its_threshold_and_leaves_when_idle() {
    let core = broker("");
    let far = reader(core.address(), "t");
    let lines = "topic t out 1\nstart_type lazy\nthreshold 3\nidle_timeout 1";
    let edge = broker(&bridge(core.address(), lines));
    let near = reader(edge.address(), STATE);
    send(&near, (0..3).map(|number| numbered("t", number, QoS::AtLeastOnce)));
    assert_eq!(numbers_until(&far, 2), [0, 1]);
    assert_eq!([(); 3].map(|()| number(&next(&near).payload)), [0, 1, 0]);
}

#[test]
fn a_client_cannot_take_a_bridges_session() {
    let core = broker("");
    let edge = edge_of(core.address(), "topic t");
    assert!(Client::connect_with(persistent(edge.address(), "$bridge/b")).is_err());
}

#[test]
fn a_topic_that_its_prefix_makes_too_deep_does_not_stop_those_behind_it() {
    let core = broker("");
    let edge = edge_of(core.address(), "topic up/# out 1 \"\" p/\ntopic down/# in 1 p/ \"\"");
    let (near, far) = (reader(edge.address(), "p/#"), reader(core.address(), "p/#"));
    for (from, to, way) in [(&near, &far, "up"), (&far, &near, "down")] {
        let topics = [format!("{way}{}", "/".repeat(200)), way.into()];
        send(from, topics.map(|topic| Message::new(topic, "1")));
        assert_eq!(text(to), format!("p/{way} 1"));
    }
}
