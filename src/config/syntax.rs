//! A file as lines of `keyword value`, whichever editor saved it.

use crate::lines;

/// The lines of `text` that are neither blank nor comments: their number, keyword and the rest.
pub(super) fn directives(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    lines::split_text(text).filter_map(|(number, line)| {
        let (keyword, rest) = first_word(line.trim());
        (!keyword.is_empty() && !keyword.starts_with('#')).then_some((number, keyword, rest))
    })
}

/// How much of a line is its value.
#[derive(Clone, Copy)]
pub(super) enum ValueExtent {
    /// At most so many words. Mosquitto passes over any more, so they are no fault.
    Words(usize),
    /// Everything before a comment.
    Phrase,
    /// Everything, `#` included.
    Line,
    /// The value is one word, or the whole line if the first word is this one.
    LineAfter(&'static str),
}

impl ValueExtent {
    /// The value in `rest`, and the surplus between it and the comment.
    pub(super) fn cut(self, rest: &str) -> (&str, &str) {
        let most = match self {
            Self::Words(most) => most,
            Self::Phrase => usize::MAX,
            Self::LineAfter(word) if !first_word(rest).0.eq_ignore_ascii_case(word) => 1,
            Self::Line | Self::LineAfter(_) => return (rest, ""),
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

/// As [`first_word`], but a word in double quotes may have blanks. `None` if a quote stays open.
pub(super) fn quoted_word(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('"').map_or(Some(first_word(text)), |quoted| quoted.split_once('"'))
}
