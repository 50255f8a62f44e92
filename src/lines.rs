//! A text file as numbered lines, whichever editor saved it.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Some editors begin a file with this, and any line may have it once files are concatenated.
pub(crate) const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// What is wrong with a line. The cause never quotes a hash or a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct LineError {
    /// The line's number, counted from 1.
    pub line: usize,
    /// What is wrong, in words for the operator.
    pub cause: String,
}

/// One line of a file. The text stays bytes, since a comment may be in any encoding.
#[derive(Clone, Copy)]
pub(crate) struct TextLine<'a> {
    pub(crate) number: usize,
    /// The line as it stands in the file, with its ending.
    pub(crate) raw: &'a [u8],
}

impl<'a> TextLine<'a> {
    /// The line with its blanks, and without its ending.
    pub(crate) fn text(self) -> &'a [u8] {
        let mut mark = [0; 3];
        BYTE_ORDER_MARK.encode_utf8(&mut mark);
        let text = self.raw.strip_prefix(&mark).unwrap_or(self.raw);
        &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())]
    }

    /// The line's text, trimmed, unless the line is blank or a comment.
    pub(crate) fn content(self) -> Option<&'a [u8]> {
        let text = self.text().trim_ascii();
        text.first().is_some_and(|&first| first != b'#').then_some(text)
    }

    pub(crate) fn fault(self, cause: impl Into<String>) -> LineError {
        LineError { line: self.number, cause: cause.into() }
    }
}

/// Every line of `file`, which may end in LF, CRLF or CR.
pub(crate) fn split(file: &[u8]) -> Result<impl Iterator<Item = TextLine<'_>>, LineError> {
    if let Some(nul) = memchr::memchr(0, file) {
        let line = 1 + memchr::memchr_iter(b'\n', &file[..nul]).count();
        let cause = "the file is not UTF-8 text; if it is UTF-16, save it as UTF-8".into();
        return Err(LineError { line, cause });
    }
    Ok(split_bytes(file))
}

/// Every line of `text` with its number, and without its ending or any byte order mark.
pub(crate) fn split_text(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut rest = text;
    split_bytes(text.as_bytes()).map(move |TextLine { number, raw }| {
        let line;
        (line, rest) = rest.split_at(raw.len());
        (number, without_byte_order_mark(line.trim_end_matches(['\r', '\n'])))
    })
}

pub(crate) fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches(BYTE_ORDER_MARK)
}

fn split_bytes(file: &[u8]) -> impl Iterator<Item = TextLine<'_>> {
    let mut rest = file;
    (1..).map_while(move |number| {
        let length = match memchr::memchr2(b'\n', b'\r', rest) {
            Some(at) if rest[at..].starts_with(b"\r\n") => at + 2,
            Some(at) => at + 1,
            None => rest.len(),
        };
        let raw = rest.split_off(..length)?;
        (!raw.is_empty()).then_some(TextLine { number, raw })
    })
}

/// Refuses JSON in which an object has a key twice, in any case. One of the two would be ignored,
/// and readers differ on which. Any other fault is left for the text's own reader to name.
pub(crate) fn check_unique_keys(json: &str) -> Result<(), LineError> {
    match serde_json::from_str::<UniqueKeys>(json) {
        Err(error) if error.is_data() => {
            let (line, text) = (error.line(), error.to_string());
            let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
            Err(LineError { line, cause: cause.into() })
        }
        _ => Ok(()),
    }
}

/// Any JSON value that has no repeated key.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some(key) = object.next_key::<String>()? {
            if !seen.insert(key.to_ascii_lowercase()) {
                return Err(de::Error::custom(format_args!("the key {key:?} is given twice")));
            }
            object.next_value::<Self>()?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }
}
