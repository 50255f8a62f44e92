//! What the broker asks its caller about a login, because the answer takes too long for the loop.

use std::sync::Arc;

use crate::access::{Authenticator, Backend, PasswordHash, Request};
use crate::broker::base::{Peer, connection_log};

/// A question for [`Broker::answer`](crate::broker::Broker::answer). A connection has at most one
/// that is not answered.
pub enum Question {
    /// The answer is to accept if the password matches, and otherwise to refuse.
    Password(PasswordCheck),
    /// The answer is the backend's.
    Backend(BackendQuestion),
}

/// A login for a source outside the broker to judge.
pub struct BackendQuestion {
    /// The source.
    pub backend: Arc<dyn Backend>,
    /// What the client has shown.
    pub request: Arc<Request>,
    /// Who is to judge the answer to a challenge.
    pub next: Option<Arc<dyn Authenticator>>,
}

/// A password to check.
pub struct PasswordCheck {
    /// What the password must match.
    pub hash: Arc<PasswordHash>,
    /// What the client sent.
    pub password: Box<[u8]>,
    /// The user that the client claims to be. With `peer`, it serves to share the work out fairly.
    pub username: Box<str>,
    /// Where the client connects from.
    pub peer: Peer,
    /// The port of the client's listener.
    pub port: u16,
    /// Whether the client is logged in already, and it is the hash that is new.
    pub is_recheck: bool,
}

impl PasswordCheck {
    /// Logs a wrong password whose client did not wait to be refused, so that leaving early does
    /// not hide a guess from fail2ban.
    pub fn log_unanswered_refusal(&self) {
        if !self.is_recheck {
            connection_log::unanswered_refusal(self.peer, self.port);
        }
    }
}
