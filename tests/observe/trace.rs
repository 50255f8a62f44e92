//! Traces: what each line says, and that tracing changes no delivery.

use culex::broker::ops::{Subject, Trace};
use culex::codec::Property::*;

use crate::support::*;

struct Viewer<'a>(&'a Net, u64, Subject);

impl<'a> Viewer<'a> {
    fn start(net: &'a Net, id: u64, subject: Subject) -> Self {
        let viewer = Self(net, id, subject);
        assert!(viewer.collect().lines.is_empty());
        viewer
    }

    fn collect(&self) -> Trace {
        self.0.operate(|broker| broker.operate().trace(self.1, &self.2))
    }

    /// Each as its event, party, packet, topic, publisher and detail.
    fn lines(&self) -> Vec<String> {
        let lines = self.collect().lines.into_iter().map(|line| {
            let (event, topic) = (format!("{:?}", line.event), line.message.map(|it| it.topic));
            let from = line.publisher.map(|name| format!("<{name}"));
            let parts = [
                Some(event),
                line.client.or(line.group),
                line.packet,
                topic,
                from,
                Some(line.detail),
            ];
            parts.into_iter().flatten().collect::<Vec<_>>().join(" ").trim_end().to_owned()
        });
        lines.collect()
    }
}

#[test]
fn a_client_is_followed_from_its_connect_to_its_end() {
    let net = Net::new();
    let other = net.connect("other").subscribed("out", 0);
    let viewer = Viewer::start(&net, 1, Subject::client("me"));
    let me = net.connect(hello("me").version(culex::Version::V311).user("ann").password("hunter2"));
    let me = me.subscribed("in", 1);
    me.publish_all([msg("out", 1).qos(1), msg("nowhere", 2)]);
    other.publish_all([msg("in", 3).qos(1), msg("in", 4).qos(1), msg("unrelated", 5)]);
    assert!(me.ping());
    me.disconnect();
    let mut lines = viewer.lines();
    assert!(lines.remove(1).starts_with("Sent me CONNACK Success"));
    assert_eq!(
        lines,
        [
            "Received me CONNECT MQTT 3.1.1, clean start, keep-alive 0 s, user ann, with a password",
            "Received me SUBSCRIBE id 65535, in at QoS 1",
            "Sent me SUBACK id 65535, GrantedQoS1",
            "Received me PUBLISH out id 1",
            "Sent other PUBLISH out <me",
            "Sent me PUBACK id 1",
            "Received me PUBLISH nowhere",
            "Unrouted me nowhere nobody is subscribed",
            "Sent me PUBLISH in <other id 1",
            "Sent me PUBLISH in <other id 2",
            "Received me PUBACK id 1",
            "Received me PUBACK id 2",
            "Received me PINGREQ",
            "Sent me PINGRESP",
            "Received me DISCONNECT Success",
            "Closed me it sent DISCONNECT",
        ]
    );
}

#[test]
fn a_refused_login_is_traced_without_its_secrets() {
    let net = Net::new();
    let door = net.listen(rules().passwords(&password_file("salt", &[("ann", "right")])));
    let viewer = Viewer::start(&net, 1, Subject::client("ann"));
    net.attempt(door.user("ann").password("hunter2"));
    net.attempt(
        door.hello("ann").with(AuthenticationMethod("m")).with(AuthenticationData(b"hunter2")),
    );
    let lines = viewer.lines();
    assert_eq!((lines.len(), &*lines[2]), (6, "Closed ann not authorised"), "{lines:#?}");
    assert!(!lines.concat().contains("hunter2") && !lines.concat().contains("104, 117"));
}

#[test]
fn a_topic_shows_who_got_it_and_who_did_not_and_why() {
    let net = Net::new();
    let door = net.listen(rules().acl("user barred\ntopic other"));
    let _readers = [
        net.connect("ready").subscribed("t", 0),
        net.connect(door.user("barred")).subscribed("t", 0),
        net.connect(hello("tiny").with(MaximumPacketSize(64))).subscribed("t", 0),
    ];
    net.connect(hello("away").persistent()).subscribed("t", 1).disconnect();
    let viewer = Viewer::start(&net, 1, Subject::filter("t/#").unwrap());
    let writer = net.connect("writer");
    writer.publish_all([msg("t", 0).qos(1).sized(100).with(MessageExpiry(1)), msg("elsewhere", 1)]);
    _readers[1].publish(msg("t", 2));
    net.wait(3);
    assert_eq!(
        viewer.lines(),
        [
            "Received writer PUBLISH t id 1",
            "Sent ready PUBLISH t <writer",
            "Dropped barred t <writer the ACL does not let it read the topic",
            "Dropped tiny t <writer the message exceeds the client's Maximum Packet Size",
            "Queued away t <writer it is offline",
            "Received barred PUBLISH t",
            "Refused barred t this client may not write to that topic",
            "Dropped away t the message expired first",
        ]
    );
}

#[test]
fn a_client_is_told_of_what_the_acl_keeps_from_it_in_a_run() {
    let net = Net::new();
    let door = net.listen(rules().acl("user barred\ntopic other"));
    let barred = net.connect(door.user("barred")).subscribed("t", 0);
    let viewer = Viewer::start(&net, 1, Subject::client("barred"));
    net.connect("writer").publish_all([msg("t", 0), msg("t", 1)]);
    assert_eq!(
        viewer.lines(),
        ["Dropped barred t <writer the ACL does not let it read the topic"; 2]
    );
    assert_eq!(barred.texts(), [""; 0]);
}

#[test]
fn a_viewer_that_falls_behind_loses_lines_and_is_told_and_no_message_is_lost() {
    let net = Net::new();
    let reader = net.connect("reader").subscribed("#", 1);
    let slow = Viewer::start(&net, 1, Subject::filter("#").unwrap());
    let narrow = Viewer::start(&net, 2, Subject::filter("rare").unwrap());
    let writer = net.connect("writer");
    net.wait(5);
    writer.publish_all((0..5000).map(|n| msg(if n == 4000 { "rare" } else { "flood" }, n)));
    assert_eq!(reader.numbers(), Vec::from_iter(0..5000));
    let Trace { lines, lost_since } = slow.collect();
    assert_eq!((lines.len(), lost_since, narrow.lines().len()), (1000, Some(5000), 2));

    writer.publish(msg("later", 0));
    assert_eq!(slow.lines().len(), 2);
    net.operate(|broker| broker.operate().stop_trace(1));
    writer.publish(msg("unseen", 0));
    assert_eq!(slow.lines(), [""; 0]);
}

#[test]
fn a_huge_packet_makes_a_short_line() {
    let net = Net::new();
    let client = net.connect("me");
    let viewer = Viewer::start(&net, 1, Subject::client("me"));
    client.subscribe((0..5000).map(|n| filter(&format!("é{n}"), 0)));
    let lines = viewer.lines();
    assert!(lines.len() == 2 && lines.iter().all(|line| line.len() < 1100 && line.ends_with('…')));
}

#[test]
fn a_retained_message_that_the_acl_withholds_leaves_a_line() {
    let net = Net::with(|settings| settings.check_retain_source = true);
    let acl =
        |writes| rules().acl(&format!("user ann\ntopic read t/old\nuser bob\ntopic {writes}"));
    let door = net.listen(acl("t/#"));
    let bob = net.connect(door.user("bob"));
    bob.publish_all(["t/old", "t/secret"].map(|topic| msg(topic, "x").retained()));
    net.reload(door, acl("t/secret"));
    let viewer = Viewer::start(&net, 1, Subject::filter("t/#").unwrap());
    assert_eq!(net.connect(door.user("ann")).subscribed("t/#", 0).texts(), [""; 0]);
    let mut lines = viewer.lines();
    lines.sort();
    assert_eq!(
        lines,
        [
            "Dropped ann t/old its publisher may no longer write to the topic",
            "Dropped ann t/secret the ACL does not let it read the topic",
        ]
    );
}
