//! What MQTT accepts as a string.

/// The text of `bytes`, if it is UTF-8 with no control character or non-character.
///
/// MQTT 5, 1.5.4, bans only U+0000 and lets a receiver refuse the others. Refusing them keeps one
/// client from sending what would make a stricter subscriber hang up, or would forge a log line.
pub(crate) fn check(bytes: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(bytes).ok()?;
    let printable_ascii = bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    (printable_ascii || !text.chars().any(is_banned)).then_some(text)
}

fn is_banned(c: char) -> bool {
    c.is_control() || ('\u{FDD0}'..='\u{FDEF}').contains(&c) || u32::from(c) & 0xFFFE == 0xFFFE
}

#[cfg(test)]
mod tests {
    use super::check;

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
