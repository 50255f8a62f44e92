//! What MQTT accepts as a string.

/// The text of `bytes`, if it is UTF-8 with no control character or non-character.
///
/// MQTT 5, 1.5.4, bans only U+0000 and lets a receiver refuse the others. Refusing them keeps one
/// client from sending what would make a stricter subscriber hang up, or would forge a log line.
pub(crate) fn check(bytes: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(bytes).ok()?;
    (is_printable_ascii(bytes) || !text.chars().any(is_banned)).then_some(text)
}

/// A payload as a JSON string may hold it: UTF-8 with no U+0000, which PostgreSQL and many other
/// readers of JSON refuse.
#[cfg(any(feature = "admin", feature = "http-client"))]
pub(crate) fn of_payload(payload: &[u8]) -> Option<&str> {
    std::str::from_utf8(payload).ok().filter(|text| !text.contains('\0'))
}

/// Whether a name that did not come in a packet could have.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=0xFFFF).contains(&name.len()) && is_valid(name.as_bytes())
}

/// Whether [`check`] would pass `bytes`. For a short string, making the `&str` costs the most.
#[inline(always)]
pub(crate) fn is_valid(bytes: &[u8]) -> bool {
    is_printable_ascii(bytes) || check(bytes).is_some()
}

/// The bytes are taken in chunks that may overlap. The loop over a chunk has no early exit, and so
/// becomes a few vector instructions.
#[inline(always)]
fn is_printable_ascii(bytes: &[u8]) -> bool {
    #[inline(always)]
    fn all<const N: usize>(chunk: &[u8; N]) -> bool {
        chunk.iter().fold(0, |odd, byte| odd | u8::from(byte.wrapping_sub(b' ') > b'~' - b' ')) == 0
    }
    if let Some(last) = bytes.last_chunk::<8>() {
        all(last) && bytes.as_chunks::<8>().0.iter().all(all)
    } else if let Some((first, last)) = bytes.first_chunk::<4>().zip(bytes.last_chunk::<4>()) {
        all(first) && all(last)
    } else {
        bytes.iter().all(|&byte| all(&[byte]))
    }
}

pub(crate) fn is_banned(c: char) -> bool {
    c.is_control() || ('\u{FDD0}'..='\u{FDEF}').contains(&c) || u32::from(c) & 0xFFFE == 0xFFFE
}

#[cfg(test)]
mod tests {
    use super::{check, is_valid};

    #[test]
    fn one_odd_byte_is_found_at_any_place_of_any_length() {
        for (len, at) in (1..=26).flat_map(|len| (0..len).map(move |at| (len, at))) {
            for byte in 0..=u8::MAX {
                let mut bytes = vec![b'x'; len];
                bytes[at] = byte;
                let expected = (b' '..=b'~').contains(&byte);
                assert_eq!((is_valid(&bytes), check(&bytes).is_some()), (expected, expected));
            }
        }
    }

    #[test]
    fn accepts_any_script_and_a_byte_order_mark() {
        for text in ["", "plain ~", "Süd/密码/\u{2A6D4}", "\u{FEFF}x"] {
            assert_eq!(check(text.as_bytes()), Some(text));
        }
    }

    #[test]
    fn refuses_controls_non_characters_and_surrogates() {
        for text in ["\0", "a\nb", "\u{7F}", "\u{9F}", "\u{FDD0}", "\u{FFFF}", "\u{1FFFE}"] {
            assert_eq!(check(text.as_bytes()), None, "{text:?}");
        }
        assert_eq!(check(b"\xED\xA0\x80"), None);
    }
}
