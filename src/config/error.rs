//! What is wrong with a file, and where.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Why a configuration file cannot be used. It shows as one `FILE:LINE: cause` a line, for
/// every fault in the file.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError(pub(super) Vec<Remark>);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Remark::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// As `Display`, since this is what `unwrap` and a `main` that returns the error print.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}

impl From<Remark> for ConfigError {
    fn from(fault: Remark) -> Self {
        Self(vec![fault])
    }
}

/// A fault or a warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Remark {
    place: Place,
    text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.text)
    }
}

/// A line of a file, counted from 1, or the whole file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) file: Arc<Path>,
    pub(super) line: Option<usize>,
}

impl Place {
    pub(super) fn remark(&self, text: impl Into<String>) -> Remark {
        Remark { place: self.clone(), text: text.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.display().fmt(f)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Text from the file, made fit for a message: short, and with invisible characters spelled out.
pub(super) fn quote(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(60)];
    let ellipsis = if shown.len() < text.len() { "..." } else { "" };
    format!("{shown:?}{ellipsis}")
}
