//! The `$SYS` tree.

use std::collections::BTreeMap;
use std::time::Duration;

use culex::codec::ReasonCode::*;

use crate::support::*;
use crate::{series, subscribe_and_leave};

fn reporting() -> Net {
    Net::with(|settings| settings.sys_interval = Some(Duration::from_secs(10)))
}

/// The newest value of each topic in the inbox, by what follows `$SYS/broker/`.
fn figures(client: &Client) -> BTreeMap<String, String> {
    let figure = |message: &Message| (message.topic.replace("$SYS/broker/", ""), message.text());
    client.messages().iter().map(figure).collect()
}

#[test]
fn the_figures_describe_the_broker() {
    let net = reporting();
    subscribe_and_leave(&net, "away", "t");
    net.connect(hello("brief").expiry(1)).disconnect();
    net.connect("member").subscribed("$share/crew/t", 0);
    let writer = net.connect("writer");
    writer.publish_all(series("t", 1, 0..3).map(|message| message.sized(100)));
    net.wait(10);
    let figures = figures(&net.connect("monitor").subscribed("$SYS/#", 0));
    for (name, expected) in [
        ("version", concat!("culex version ", env!("CARGO_PKG_VERSION"))),
        ("uptime", "10 seconds"),
        ("clients/total", "3"),
        ("clients/connected", "2"),
        ("clients/active", "2"),
        ("clients/disconnected", "1"),
        ("clients/inactive", "1"),
        ("clients/expired", "1"),
        ("subscriptions/count", "1"),
        ("shared_subscriptions/count", "1"),
        ("connections/socket/count", "4"),
        ("publish/messages/received", "3"),
        ("publish/messages/sent", "3"),
        ("publish/messages/dropped", "0"),
        ("publish/bytes/received", "300"),
        ("publish/bytes/sent", "300"),
        // Four CONNECTs, two SUBSCRIBEs, two DISCONNECTs and three PUBLISHes.
        ("messages/received", "11"),
        // Four CONNACKs, two SUBACKs, three PUBACKs and three PUBLISHes.
        ("messages/sent", "12"),
        // 18 a minute, for 10 s of a 60 s window.
        ("load/publish/received/1min", "2.76"),
        ("load/publish/received/15min", "0.20"),
    ] {
        assert_eq!(figures[name], expected, "{name}");
    }
    let number = |name: &str| figures[name].parse::<usize>().unwrap();
    assert_eq!(number("retained messages/count"), figures.len());
    assert_eq!(number("messages/stored"), figures.len() + 3);
    assert!(number("bytes/received") > 300 && number("bytes/sent") > 300);
}

#[test]
fn a_figure_is_retained_at_qos_2_and_published_again_only_when_it_changes() {
    let net = reporting();
    let monitor = net.connect("monitor").subscribed("$SYS/broker/clients/connected", 2);
    let first = monitor.message();
    assert_eq!((first.qos, first.retain, first.text()), (2, true, "0".into()));
    net.wait(9);
    assert_eq!(monitor.texts(), [""; 0]);
    net.wait(60);
    assert_eq!(monitor.texts(), ["1"]);
}

#[test]
fn it_is_hidden_from_wildcards_from_mount_points_and_by_acls() {
    let net = reporting();
    let mounted = net.listen(rules().mount("red/"));
    let restricted = net.listen(rules().acl("topic #\ntopic read $SYS/broker/uptime"));
    let wild = net.connect("wild").subscribed("#", 0).subscribed("+/broker/uptime", 0);
    let [mounted, restricted] = [mounted.hello("mounted"), restricted.hello("restricted")]
        .map(|hello| net.connect(hello).subscribed("$SYS/#", 0));
    net.wait(10);
    assert_eq!((wild.messages(), mounted.messages()), (vec![], vec![]));
    assert_eq!(restricted.texts(), ["0 seconds", "10 seconds"]);
}

#[test]
fn clients_can_write_only_the_state_of_a_bridge() {
    let net = Net::new();
    let writer = net.connect("writer");
    for (topic, expected) in [
        ("$SYS/broker/connection/edge/state", NoMatchingSubscribers),
        ("$SYS/broker/connection/a/b/state", NotAuthorized),
        ("$SYS/broker/connection/state", NotAuthorized),
        ("$SYS/broker/uptime", NotAuthorized),
        ("$SYS", NotAuthorized),
        ("$share/crew/t", NotAuthorized),
        ("$app/t", NoMatchingSubscribers),
    ] {
        writer.publish(msg(topic, 1).qos(1));
        assert_eq!(writer.receipts(), [expected], "{topic}");
    }
}

#[test]
fn it_comes_and_goes_with_sys_interval() {
    let net = Net::new();
    let count = || net.connect("monitor").subscribed("$SYS/#", 0).messages().len();
    assert_eq!(count(), 0);
    net.reconfigure(|settings| settings.sys_interval = Some(Duration::from_secs(1)));
    assert!(count() > 50);
    net.reconfigure(|settings| settings.sys_interval = None);
    assert_eq!(count(), 0);
}

#[test]
fn a_session_that_never_collects_it_cannot_outgrow_the_budget() {
    let net = Net::with(|settings| {
        (settings.sys_interval, settings.queue_budget) = (Some(Duration::from_secs(1)), MIB / 4);
    });
    subscribe_and_leave(&net, "monitor", "$SYS/#");
    net.wait(1800);
    assert!((MIB / 10..MIB / 8).contains(&net.usage().queued_bytes), "{:?}", net.usage());
}
