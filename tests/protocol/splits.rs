//! However a byte stream is cut into reads, it means the same.

use culex::codec::{FilterList, Packet, Properties};

use crate::support::*;

#[test]
fn any_split_of_a_byte_stream_gives_the_same_answers() {
    for seed in 0..60 {
        let mut dice = Dice(seed);
        let stream = monologue(&mut dice);
        let answers = |next_size: &mut dyn FnMut() -> usize| {
            let net = Net::new();
            let (client, mut rest) = (net.open(), &stream[..]);
            client.set_acknowledging(false);
            while !rest.is_empty() {
                let (part, later) = rest.split_at(next_size().min(rest.len()));
                client.send(part);
                rest = later;
            }
            // A run is delivered whole before it is acknowledged, so each keeps its own order.
            let (messages, replies): (Vec<_>, Vec<_>) =
                client.inbox().into_iter().partition(|got| matches!(got, Got::Publish(_)));
            (replies, messages, client.is_closed())
        };
        let whole = answers(&mut || usize::MAX);
        assert!(whole.0.len() + whole.1.len() > 5, "seed {seed}");
        for most in [2, 40, 3000] {
            assert!(answers(&mut || 1 + dice.below(most)) == whole, "seed {seed}");
        }
    }
}

/// What one client says to itself, perhaps ending in a faulty packet.
fn monologue(dice: &mut Dice) -> Vec<u8> {
    let version = dice.pick(&VERSIONS);
    let mut stream = hello("a").version(version).will(msg("w", "x").sized(200)).encode();
    for id in 1..20 {
        let topic = dice.pick(&["a", "b", "a/b"]);
        let mut filters = FilterList::default();
        filters.push(dice.pick(&["#", "a/+", "b"]), Default::default());
        let (subscribe, unsubscribe) = (
            filters.subscribe(packet_id(id), Properties::NONE),
            filters.unsubscribe(packet_id(id), Properties::NONE),
        );
        stream.extend(match dice.below(8) {
            0 | 1 => encode(Packet::Subscribe(subscribe), version),
            2 => encode(Packet::Unsubscribe(unsubscribe), version),
            3 => encode(Packet::PingReq, version),
            _ => {
                let message = msg(topic, id).qos(dice.pick(&[0, 1, 2])).id(id);
                let message = message.sized(dice.pick(&[0, 0, 5, 120, 130, 2100]));
                if dice.one_in(3) { message.retained() } else { message }.encode(version)
            }
        });
    }
    stream.extend(dice.pick(&[&b""[..], b"\xe0\x00", b"\x30\xff\xff\xff\xff", b"\x36\x01x"]));
    stream
}
