//! Any bytes as a WebSocket request or as frames, and good frames in any shape. How they are cut
//! into reads must not matter.

#![no_main]

use std::sync::Arc;

use arbitrary::Arbitrary;
use culex::transport::websocket::{UpgradeRules, WebSocketSession};
use culex::transport::{FilterScratch, MAX_HELD, Stack};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Key: x\r\n\r\n";

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    read_size: u8,
    frames: Vec<Frame<'a>>,
    noise: &'a [u8],
}

#[derive(Arbitrary, Debug)]
struct Frame<'a> {
    is_ping: bool,
    is_final: bool,
    mask: [u8; 4],
    payload: &'a [u8],
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let size = usize::from(input.read_size) + 1;
    let (mut good, mut stream, mut fragmented) = (REQUEST.to_vec(), Vec::new(), false);
    for &Frame { is_ping, is_final, mask, payload } in &input.frames {
        if is_ping && payload.len() < 126 {
            good.push(0x89);
        } else {
            good.push(u8::from(is_final) << 7 | if fragmented { 0 } else { 2 });
            fragmented = !is_final;
            stream.extend(payload);
        }
        match payload.len() {
            len @ ..126 => good.push(0x80 | len as u8),
            len => good.extend([0xFF].into_iter().chain((len as u64).to_be_bytes())),
        }
        good.extend(mask);
        good.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    }
    assert_eq!(read(&good, size), (stream, false));

    for start in [&[], &REQUEST[..REQUEST.len() - 2], &good] {
        let wire = [start, input.noise].concat();
        assert_eq!(read(&wire, wire.len().max(1)), read(&wire, size));
    }
});

/// The stream, and whether it has ended.
fn read(wire: &[u8], size: usize) -> (Vec<u8>, bool) {
    let (mut stack, mut scratch, mut stream) =
        (Stack::default(), FilterScratch::default(), Vec::new());
    let rules = UpgradeRules {
        subprotocols: &["mqtt"],
        text_subprotocols: &["v12.stomp"],
        origins: vec!["a".into()],
        headers_size: 0,
    };
    stack.add_websocket(WebSocketSession::accept(Arc::new(rules)));
    let mut buffer = vec![0; MAX_HELD + size];
    for part in wire.chunks(size) {
        let held = stack.restore(&mut buffer[..MAX_HELD]);
        buffer[held..][..part.len()].copy_from_slice(part);
        stream.extend(stack.receive(&mut buffer[..held + part.len()], &mut scratch));
        stack.flush(|bytes| bytes.len().min(size));
    }
    let ended = stack.end().is_some();
    stack.close();
    assert!(stack.flush(<[u8]>::len));
    (stream, ended)
}
