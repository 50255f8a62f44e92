//! Rate limits, which delay and never drop.

use crate::support::*;

#[test]
fn a_client_gets_a_second_at_once_and_then_its_rate() {
    for qos in 0..3 {
        let net = Net::with(|settings| settings.max_message_rate = Some(10));
        let reader = net.connect("reader").subscribed("a", 0);
        // Its keep-alive is far shorter than the wait.
        let writer = net.connect(hello("writer").keep_alive(1));
        writer.publish_all((0..100).map(|n| msg("a", n).qos(qos)));
        assert_eq!(reader.numbers(), Vec::from_iter(0..10));
        net.wait_ms(2050);
        assert_eq!(reader.numbers(), Vec::from_iter(10..30));

        net.connect("other").publish(msg("a", "prompt"));
        assert_eq!(reader.texts(), ["prompt"]);
        net.wait(7);
        assert_eq!(reader.numbers(), Vec::from_iter(30..100));
        assert!(writer.ping());
        assert_eq!(net.drops(), []);
    }
}

#[test]
fn a_message_larger_than_the_byte_rate_goes_and_is_paid_off() {
    let net = Net::with(|settings| settings.max_byte_rate = Some(KIB));
    let reader = net.connect("reader").subscribed("a", 0);
    let writer = net.connect(hello("writer").keep_alive(1));
    writer.publish_all([msg("a", 0).sized(5 * KIB), msg("a", 1)]);
    net.wait_ms(3900);
    assert_eq!(reader.numbers(), [0]);
    net.wait_ms(200);
    assert_eq!((reader.numbers(), writer.is_closed()), (vec![1], false));
}

#[test]
fn a_subscriber_is_not_slowed_by_its_acknowledgements() {
    let net = Net::with(|settings| settings.max_message_rate = Some(5));
    let reader = net.connect("reader").subscribed("a", 2);
    for writer in 0..20 {
        net.connect(&*writer.to_string()).publish_all((0..5).map(|n| msg("a", n).qos(2)));
    }
    assert_eq!((reader.messages().len(), net.counters().throttled), (100, 0));
}
