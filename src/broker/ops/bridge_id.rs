//! The client ids of a bridge's sessions.

use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};

use crate::shards::BRIDGE_PREFIX;

/// What is escaped in a bridge's name, so that no session of one bridge can be taken for another's.
const ESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'/').add(b'%');

/// One of the sessions of a bridge. The messages of one topic are oldest in `Refused`, and then in
/// `StillBehind`, `Behind` and `Queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// The session with the subscriptions. The others exist only while they hold something.
    Queue,
    /// The first message of each topic that the other broker refuses.
    Refused,
    /// The later messages of those topics.
    Behind,
    /// What goes on waiting while `Behind` is gone through. This session then takes its place.
    StillBehind,
}

impl Part {
    pub(crate) const ALL: [Self; 4] = [Self::Queue, Self::Refused, Self::Behind, Self::StillBehind];
    pub(crate) const ASIDE: [Self; 3] = [Self::Refused, Self::Behind, Self::StillBehind];

    /// The client id of this session of the bridge with this name.
    pub(crate) fn id(self, name: &str) -> String {
        format!("{BRIDGE_PREFIX}{}{}", utf8_percent_encode(name, ESCAPED), self.suffix())
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Queue => "",
            Self::Refused => "/refused",
            Self::Behind => "/behind",
            Self::StillBehind => "/still-behind",
        }
    }
}

/// The inverse of [`Part::id`].
pub(crate) fn bridge_name(client_id: &str) -> Option<(String, Part)> {
    let rest = client_id.strip_prefix(BRIDGE_PREFIX)?;
    let (name, suffix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let part = Part::ALL.into_iter().find(|part| part.suffix() == suffix)?;
    let name = percent_decode_str(name).decode_utf8().ok()?;
    (part.id(&name) == client_id).then(|| (name.into(), part))
}
