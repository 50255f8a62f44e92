//! Why a client is sent an ERROR.

use std::fmt::{self, Display};

/// The most characters of a detail, which may quote what the client has sent.
const MAX_DETAIL: usize = 200;

/// The cause of an ERROR. Only the summary goes to the log, so no client's text gets there.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fault {
    summary: &'static str,
    detail: Option<String>,
}

impl Fault {
    pub(super) fn new(summary: &'static str) -> Self {
        Self { summary, detail: None }
    }

    pub(super) fn with(summary: &'static str, detail: impl Display) -> Self {
        Self { summary, detail: Some(detail.to_string().chars().take(MAX_DETAIL).collect()) }
    }

    /// A fault for a limit of this many bytes.
    pub(super) fn over(summary: &'static str, limit: usize) -> Self {
        Self::with(summary, format_args!("{limit} bytes"))
    }

    pub(super) fn summary(&self) -> &'static str {
        self.summary
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.summary)?;
        self.detail.iter().try_for_each(|detail| write!(f, " ({detail})"))
    }
}
