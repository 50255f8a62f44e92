//! A client's frame: its command, its headers and its body.

use std::borrow::Cow;
use std::str::FromStr;

use smallvec::SmallVec;

use super::fault::Fault;

/// A version of STOMP. Until one is agreed on, frames are those of 1.0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    #[default]
    V10,
    V11,
    V12,
}

impl Version {
    pub(super) const ALL: [Self; 3] = [Self::V10, Self::V11, Self::V12];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::V10 => "1.0",
            Self::V11 => "1.1",
            Self::V12 => "1.2",
        }
    }
}

/// The commands that a client may send. STOMP is another name for CONNECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Connect,
    Send,
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
    Disconnect,
}

impl FromStr for Command {
    type Err = Fault;

    fn from_str(name: &str) -> Result<Self, Fault> {
        Ok(match name {
            "CONNECT" | "STOMP" => Self::Connect,
            "SEND" => Self::Send,
            "SUBSCRIBE" => Self::Subscribe,
            "UNSUBSCRIBE" => Self::Unsubscribe,
            "ACK" => Self::Ack,
            "NACK" => Self::Nack,
            "BEGIN" => Self::Begin,
            "COMMIT" => Self::Commit,
            "ABORT" => Self::Abort,
            "DISCONNECT" => Self::Disconnect,
            _ => return Err(Fault::with("a frame has an unknown command", name)),
        })
    }
}

/// A frame, which borrows all of its text that had no escapes.
pub(super) struct Frame<'a> {
    command: Command,
    headers: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 8]>,
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `head` is the command and the headers, with the empty line after them. Lines may end in
    /// CR LF in any version.
    pub(super) fn parse(head: &'a [u8], body: &'a [u8], version: Version) -> Result<Self, Fault> {
        let head = str::from_utf8(head).map_err(|_| Fault::new("a header is not UTF-8"))?;
        let mut lines = head.lines().take_while(|line| !line.is_empty());
        let command = lines.next().unwrap_or_default().parse()?;
        let header = |line: &'a str| {
            let parts = line.split_once(':').filter(|(name, _)| !name.is_empty());
            let (name, value) =
                parts.ok_or_else(|| Fault::with("a header is not NAME:VALUE", line))?;
            match version {
                // The examples of STOMP 1.0 have a space after the colon. A password keeps its own.
                Version::V10 if name == "passcode" => Ok((name.into(), value.into())),
                Version::V10 => Ok((name.into(), value.trim().into())),
                Version::V11 | Version::V12 => Ok((unescape(name)?, unescape(value)?)),
            }
        };
        Ok(Self { command, headers: lines.map(header).collect::<Result<_, Fault>>()?, body })
    }

    pub(super) fn command(&self) -> Command {
        self.command
    }

    pub(super) fn body(&self) -> &'a [u8] {
        self.body
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    /// A header's value. Of a header that is repeated, the first counts.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.headers().find(|&(own, _)| own == name).map(|(_, value)| value)
    }

    /// The value of the first of these headers that the frame has.
    pub(super) fn get_any(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub(super) fn require(&self, name: &str) -> Result<&str, Fault> {
        self.get(name).ok_or_else(|| Fault::with("a frame lacks a header", name))
    }

    /// A header's value as a number or a boolean.
    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Fault> {
        let parse = |value: &str| {
            value.trim().to_ascii_lowercase().parse().map_err(|_| invalid_header(name, value))
        };
        self.get(name).map(parse).transpose()
    }
}

pub(super) fn invalid_header(name: &str, value: &str) -> Fault {
    Fault::with("a header's value is not valid", format_args!("{name} is {value}"))
}

/// `\r` is taken in STOMP 1.1 too, since Spring sends it in either version.
fn unescape(text: &str) -> Result<Cow<'_, str>, Fault> {
    if !text.contains('\\') {
        return Ok(text.into());
    }
    let (mut plain, mut chars) = (String::with_capacity(text.len()), text.chars());
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => match chars.next() {
                Some('r') => '\r',
                Some('n') => '\n',
                Some('c') => ':',
                Some('\\') => '\\',
                _ => return Err(Fault::with("a header has an undefined escape", text)),
            },
            c => c,
        });
    }
    Ok(plain.into())
}
