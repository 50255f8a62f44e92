//! Any bytes, decoded under each version. What decodes must survive a round trip.

#![no_main]

use culex::codec::{Frame, Packet, Properties, Version};
use culex::topic::{Subscription, TopicName};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes);
    // Again with a length that is right, which the fuzzer would seldom keep up by itself.
    if let Some((&first, body)) = bytes.split_first().filter(|(_, body)| body.len() < 1 << 14) {
        let header = [first, body.len() as u8 | 0x80, (body.len() >> 7) as u8];
        check(&[&header, body].concat());
    }
});

fn check(bytes: &[u8]) {
    let Ok(Some(frame)) = Frame::parse(bytes) else { return };
    for version in [Version::V31, Version::V311, Version::V5] {
        let Ok(packet) = Packet::decode(frame, version) else { continue };
        let mut encoded = Vec::new();
        packet.encode(version, &mut encoded);
        let frame = Frame::parse(&encoded).expect("a valid header").expect("a whole packet");
        assert_eq!(frame.bytes().len(), encoded.len());
        assert_eq!(Packet::decode(frame, version), Ok(packet));

        match packet {
            Packet::Publish(publish) => {
                assert_eq!(publish.encoded_len(version, Properties::NONE), encoded.len());
                // The check of a name has a short cut, which that of a filter does not.
                if TopicName::new(publish.topic).is_ok() && !publish.topic.starts_with(b"$share/") {
                    assert!(Subscription::new(publish.topic).is_ok());
                }
            }
            Packet::Subscribe(subscribe) => {
                for (text, _) in subscribe.filters() {
                    let shown = Subscription::new(text).map(|parsed| parsed.to_string());
                    assert!(shown.ok().is_none_or(|shown| shown.as_bytes() == text));
                }
            }
            _ => {}
        }
    }
}
