use culex::codec::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

/// Raw material from which one packet of each kind is built.
#[derive(Clone, Debug)]
struct Parts {
    version: Version,
    qos: QoS,
    id: PacketId,
    flags: [bool; 4],
    number: u32,
    text: String,
    other_text: Option<String>,
    bytes: Vec<u8>,
    pairs: Vec<(String, String)>,
}

fn parts() -> impl Strategy<Value = Parts> {
    let text = || "[a-z/ é密]{1,12}";
    let version = select(&[Version::V31, Version::V311, Version::V5]);
    let qos = select(&[QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce]);
    let id = (1..=u16::MAX).prop_map(|id| PacketId::new(id).unwrap());
    // Sizes on both sides of each step in the length field.
    let bytes = (prop_oneof![0..160usize, 16_300..16_400usize], any::<u8>());
    let bytes = bytes.prop_map(|(len, byte)| vec![byte; len]);
    let texts = (text(), option::of(text()), vec((text(), text()), 0..12));
    (version, qos, id, any::<[bool; 4]>(), 1..1u32 << 28, bytes, texts).prop_map(
        |(version, qos, id, flags, number, bytes, (text, other_text, pairs))| Parts {
            version,
            qos,
            id,
            flags,
            number,
            text,
            other_text,
            bytes,
            pairs,
        },
    )
}

impl Parts {
    fn properties(&self, own: &[Property<'_>]) -> PropertyList {
        let users = self.pairs.iter().map(|(key, value)| Property::User((key, value)));
        own.iter().copied().chain(users).filter(|_| self.version.is_v5()).collect()
    }

    fn for_each_packet(&self, mut check: impl FnMut(Packet<'_>)) {
        let Self { version, qos, id, flags, number, ref text, ref bytes, .. } = *self;
        let v5 = version.is_v5();
        let message = self.properties(&[
            Property::PayloadFormat(flags[0].into()),
            Property::MessageExpiry(number),
            Property::ResponseTopic(text),
            Property::CorrelationData(bytes),
        ]);
        let (topic, properties) = (text.as_bytes(), message.as_properties());
        let delivery = Delivery::new(qos, id);
        let delivery = if flags[1] { delivery.repeated() } else { delivery };
        check(Packet::Publish(Publish {
            delivery,
            retain: flags[2],
            topic,
            properties,
            payload: bytes,
        }));

        let will = Will { qos, retain: flags[2], properties, topic, payload: bytes };
        let session =
            self.properties(&[Property::SessionExpiry(number), Property::ReceiveMaximum(id.get())]);
        let (properties, username) = (session.as_properties(), self.other_text.as_deref());
        check(Packet::Connect(Connect {
            version,
            bridge: flags[0],
            clean_start: flags[1],
            keep_alive: number as u16,
            properties,
            client_id: text,
            will: flags[3].then_some(will),
            username,
            password: (flags[2] && (v5 || username.is_some())).then_some(bytes),
        }));
        let session_present = flags[0] && version != Version::V31;
        let code = if flags[1] { ReasonCode::Success } else { ReasonCode::NotAuthorized };
        check(Packet::ConnAck(ConnAck { session_present, code, properties }));

        let reason = self.properties(&[Property::ReasonString(text)][..flags[0].into()]);
        let verdict = |code| match v5 && flags[1] {
            true => Verdict { code, properties: reason.as_properties() },
            false => Verdict { code: ReasonCode::Success, properties: reason.as_properties() },
        };
        for (kind, code) in [
            (AckKind::PubAck, ReasonCode::NoMatchingSubscribers),
            (AckKind::PubRec, ReasonCode::QuotaExceeded),
            (AckKind::PubRel, ReasonCode::PacketIdNotFound),
            (AckKind::PubComp, ReasonCode::PacketIdNotFound),
        ] {
            check(Packet::Ack(Ack { kind, id, verdict: verdict(code) }));
        }
        check(Packet::Disconnect(verdict(ReasonCode::SessionTakenOver)));
        if v5 {
            check(Packet::Auth(verdict(ReasonCode::Reauthenticate)));
        }

        let mut filters = FilterList::default();
        for filter in self.pairs.iter().map(|(key, _)| key).chain([text]) {
            let retain_handling = [RetainHandling::Always, RetainHandling::Never][usize::from(v5)];
            let (no_local, retain_as_published) = (v5 && flags[0], v5 && flags[1]);
            filters.push(
                filter,
                SubscriptionOptions { qos, no_local, retain_as_published, retain_handling },
            );
        }
        let identified = self.properties(&[Property::SubscriptionId(number)]);
        check(Packet::Subscribe(filters.subscribe(id, identified.as_properties())));
        check(Packet::Unsubscribe(filters.unsubscribe(id, self.properties(&[]).as_properties())));
        let properties = reason.as_properties();
        check(Packet::SubAck(SubAck { id, properties, codes: &[qos as u8, 0x80] }));
        check(Packet::UnsubAck(SubAck {
            id,
            properties,
            codes: if v5 { &[0, 0x11] } else { &[] },
        }));
        check(Packet::PingReq);
        check(Packet::PingResp);
    }
}

fn encoded(packet: &Packet<'_>, version: Version) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.encode(version, &mut bytes);
    bytes
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn every_packet_decodes_to_what_was_encoded(parts in parts()) {
        parts.for_each_packet(|packet| {
            let bytes = encoded(&packet, parts.version);
            let frame = Frame::parse(&bytes).unwrap().unwrap();
            assert_eq!(frame.bytes().len(), bytes.len());
            assert_eq!(Packet::decode(frame, parts.version), Ok(packet));
            if let Packet::Publish(publish) = packet {
                assert_eq!(publish.encoded_len(parts.version, Properties::NONE), bytes.len());
            }
        });
    }

    #[test]
    fn a_packet_cut_short_is_incomplete_and_not_an_error(parts in parts(), cut: prop::sample::Index) {
        parts.for_each_packet(|packet| {
            let bytes = encoded(&packet, parts.version);
            for len in [cut.index(bytes.len()), bytes.len() - 1, 1] {
                assert!(matches!(Frame::parse(&bytes[..len]), Ok(None)));
            }
        });
    }

    #[test]
    fn a_damaged_packet_is_refused_or_means_what_it_encodes_to(parts in parts(), at in 0..48usize, byte: u8) {
        parts.for_each_packet(|packet| {
            let mut bytes = encoded(&packet, parts.version);
            let at = at % bytes.len();
            bytes[at] = byte;
            let Ok(Some(frame)) = Frame::parse(&bytes) else { return };
            let Ok(damaged) = Packet::decode(frame, parts.version) else { return };
            let again = encoded(&damaged, parts.version);
            assert_eq!(Packet::decode(Frame::parse(&again).unwrap().unwrap(), parts.version), Ok(damaged));
        });
    }
}
