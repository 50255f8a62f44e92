//! A file as lines of `keyword value`, whichever editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::{Place, Remark};

/// Far above any real file. It stops a wrong path, such as that of a database, from being read.
const MAX_FILE_SIZE: usize = 16 * 1024 * 1024;

/// A line that is neither blank nor a comment.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) place: Place,
    pub(super) keyword: String,
    /// All after the keyword, trimmed. Whether `#` starts a comment in it depends on the keyword.
    pub(super) rest: String,
}

pub(super) fn read(path: &Path) -> Result<Vec<Line>, Remark> {
    let place = Place { file: path.into(), line: None };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| place.remark(format!("cannot read the file: {error}")))?;
    if bytes.len() > MAX_FILE_SIZE {
        return Err(place.remark(format!("the file is larger than {} MiB", MAX_FILE_SIZE >> 20)));
    }
    if bytes.contains(&0) {
        return Err(place.remark("the file is not UTF-8 text; if it is UTF-16, save it as UTF-8"));
    }
    // A comment may be in any encoding. No keyword or value accepts the replacement character.
    Ok(split(&place, &String::from_utf8_lossy(&bytes)))
}

pub(super) fn split(file: &Place, text: &str) -> Vec<Line> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let directives = lines.zip(1..).filter_map(|(line, number)| {
        // Any line may start with a byte order mark, once files have been concatenated.
        let (keyword, rest) = first_word(line.trim_start_matches('\u{FEFF}').trim());
        (!keyword.is_empty() && !keyword.starts_with('#')).then(|| Line {
            place: Place { line: Some(number), ..file.clone() },
            keyword: keyword.into(),
            rest: rest.into(),
        })
    });
    directives.collect()
}

/// How much of a line is its value.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    /// At most so many words. Mosquitto passes over any more, so they are no fault.
    Words(usize),
    /// Everything before a comment.
    Phrase,
    /// Everything, `#` included.
    Line,
}

impl Extent {
    /// The value in `rest`, and the surplus between it and the comment.
    pub(super) fn cut(self, rest: &str) -> (&str, &str) {
        let most = match self {
            Self::Words(most) => most,
            Self::Phrase => usize::MAX,
            Self::Line => return (rest, ""),
        };
        let (value, after) = take_words(rest, most);
        (value, take_words(after, usize::MAX).0)
    }
}

/// Splits `text` after `most` words, or before a word that starts with `#`.
fn take_words(text: &str, most: usize) -> (&str, &str) {
    let mut after = text;
    for _ in 0..most {
        if after.is_empty() || after.starts_with('#') {
            break;
        }
        after = first_word(after).1;
    }
    (text[..text.len() - after.len()].trim_end(), after)
}

/// The first word of `text`, and all after the blanks that follow it.
pub(super) fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
