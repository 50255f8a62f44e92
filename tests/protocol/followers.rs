//! Readers outside MQTT that follow a filter.

use culex::broker::ops::FollowError;
use culex::codec::ReasonCode::*;

use crate::support::*;

#[test]
fn a_value_that_changes_before_it_is_read_comes_once() {
    let net = Net::new();
    let writer = net.connect("writer");
    writer.publish_all(["1", "2", "3"].map(|it| msg(&format!("t/{it}"), it).retained()));
    let follower = net.follow(0, "t/+").unwrap();
    writer.publish_all([msg("t/1", "new").retained(), msg("t/2", "").retained()]);
    assert_eq!(follower.briefs(), ["retained new", "deleted t/2", "retained 3"]);
}

#[test]
fn a_filter_is_matched_for_as_long_as_a_follower_or_a_subscriber_has_it() {
    let net = Net::new();
    let (writer, reader) = (net.connect("writer"), net.connect("reader").subscribed("t", 0));
    let [first, second] = [0, 1].map(|id| net.follow(id, "t").unwrap());
    reader.disconnect();
    drop(first);
    writer.publish(msg("t", "x").qos(1));
    assert_eq!(second.briefs(), ["published x"]);
    drop(second);
    writer.publish(msg("t", "y").qos(1));
    assert_eq!(writer.receipts(), [Success, NoMatchingSubscribers]);

    let reader = net.connect("reader").subscribed("t", 0);
    drop(net.follow(2, "t"));
    writer.publish(msg("t", "z"));
    assert_eq!(reader.texts(), ["z"]);
}

#[test]
fn only_a_follower_that_misses_a_message_is_overrun_and_it_then_gives_way() {
    let net = Net::with(|settings| settings.max_packet_size = MIB);
    let writer = net.connect("writer");
    let (stalled, quiet) = (net.follow(0, "busy").unwrap(), net.follow(1, "quiet").unwrap());
    let _others = Vec::from_iter((2..64).map(|id| net.follow(id, "other").unwrap()));
    assert_eq!(net.follow(64, "busy").err(), Some(FollowError::TooMany));
    (0..20).for_each(|_| writer.publish(msg("busy", "").sized(MIB / 2)));
    writer.publish(msg("quiet", "a"));

    // The newcomer takes the place of the stalled one, and none of its messages.
    let newcomer = net.follow(64, "busy").unwrap();
    writer.publish(msg("busy", "b"));
    assert_eq!(stalled.take(), Err(FollowError::Overrun(8 * MIB)));
    assert_eq!([quiet.briefs(), newcomer.briefs()], [["published a"], ["published b"]]);
}
