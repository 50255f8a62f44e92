//! The question "who is this?", and its answers.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::TopicRules;

/// What a client has shown of who it is. The `Debug` form leaves the secrets out.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// The client id, or the one that the broker has chosen for a client that sent none.
    pub client_id: String,
    /// The user name, unless that is missing or empty.
    pub username: Option<String>,
    /// The password, which is empty if there is none.
    pub password: Vec<u8>,
    /// The client's address, as any proxy has reported it. A Unix socket has none.
    pub peer: Option<SocketAddr>,
    /// The port of the client's listener.
    pub port: u16,
    /// The name in the client's verified certificate.
    pub certificate_name: Option<String>,
    /// The Authentication Method of an MQTT 5 client.
    pub method: Option<String>,
    /// The Authentication Data of the client's latest CONNECT or AUTH.
    pub data: Vec<u8>,
    /// Whether the client is logged in already, and has asked by AUTH to renew that.
    pub is_renewal: bool,
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("client_id", &self.client_id)
            .field("username", &self.username)
            .field("peer", &self.peer)
            .field("method", &self.method)
            .finish_non_exhaustive()
    }
}

/// The answer to a [`Request`]. A cause goes to the log and never to the client, and must hold no
/// secret.
#[derive(Clone)]
#[non_exhaustive]
pub enum Decision {
    /// The client is let in.
    Accept(Grant),
    /// The client is refused as not authorised, for this cause.
    Refuse(String),
    /// The client is not known here, so the listener's next source is asked. After the last, only
    /// a certificate that names the user, or `allow_anonymous`, lets it in.
    Pass,
    /// Nothing could be decided, for this cause. The client is told that the server is unavailable.
    Unavailable(String),
    /// The client is sent this data in an AUTH packet, and its answer goes to the authenticator.
    /// Only a client that has named an Authentication Method can be challenged.
    Challenge(Vec<u8>, Arc<dyn Authenticator>),
}

impl Decision {
    /// A [`Challenge`](Self::Challenge), whose answer `next` judges.
    pub fn challenge(data: impl Into<Vec<u8>>, next: impl Authenticator) -> Self {
        Self::Challenge(data.into(), Arc::new(next))
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accept(grant) => f.debug_tuple("Accept").field(grant).finish(),
            Self::Refuse(cause) => f.debug_tuple("Refuse").field(cause).finish(),
            Self::Pass => f.write_str("Pass"),
            Self::Unavailable(cause) => f.debug_tuple("Unavailable").field(cause).finish(),
            Self::Challenge(..) => f.debug_tuple("Challenge").finish_non_exhaustive(),
        }
    }
}

/// Who an accepted client is, what it may do, and for how long. By default it is the user that it
/// named, under its listener's rules, for as long as it stays.
#[derive(Clone, Default)]
pub struct Grant {
    username: Option<String>,
    rules: Option<Arc<TopicRules>>,
    ends: Option<SystemTime>,
    data: Vec<u8>,
}

impl Grant {
    /// The client is this user, whatever name it gave.
    #[must_use]
    pub fn with_username(self, username: impl Into<String>) -> Self {
        Self { username: Some(username.into()), ..self }
    }

    /// These rules apply instead of the listener's. The session keeps them until its next login,
    /// also while it is offline and across restarts.
    #[must_use]
    pub fn with_rules(self, rules: impl Into<Arc<TopicRules>>) -> Self {
        Self { rules: Some(rules.into()), ..self }
    }

    /// The connection is closed at this time, unless the client has renewed its login.
    #[must_use]
    pub fn until(self, ends: SystemTime) -> Self {
        Self { ends: Some(ends), ..self }
    }

    /// The last Authentication Data of an exchange, such as the server's proof in SCRAM.
    #[must_use]
    pub fn with_data(self, data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..self }
    }

    /// See [`with_username`](Self::with_username).
    pub fn username(&self) -> Option<&str> {
        self.username.as_deref()
    }

    /// See [`with_rules`](Self::with_rules).
    pub fn rules(&self) -> Option<&Arc<TopicRules>> {
        self.rules.as_ref()
    }

    /// See [`until`](Self::until).
    pub fn ends(&self) -> Option<SystemTime> {
        self.ends
    }

    /// See [`with_data`](Self::with_data).
    pub fn data(&self) -> &[u8] {
        &self.data
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant")
            .field("username", &self.username)
            .field("ends", &self.ends)
            .finish_non_exhaustive()
    }
}

/// Decides who may log in. Any suitable closure is one.
///
/// It is called on threads of its own, up to 16 at once, and may block. A call that panics or
/// outlasts `connect_timeout` counts as [`Decision::Unavailable`].
pub trait Authenticator: Send + Sync + 'static {
    /// Judges one login, or one step of it.
    fn authenticate(&self, request: &Request) -> Decision;
}

impl<F: Fn(&Request) -> Decision + Send + Sync + 'static> Authenticator for F {
    fn authenticate(&self, request: &Request) -> Decision {
        self(request)
    }
}

/// A source of logins outside the core. The loop calls these methods, so none may block.
pub trait Backend: Send + Sync {
    /// Begins any work that can precede the first question. This is called at each reload too.
    fn start(&self) {}

    /// Has the question answered, now or later.
    fn ask(&self, question: Inquiry);

    /// A sentence for the operator, for as long as the source is failing.
    fn trouble(&self) -> Option<String> {
        None
    }
}

/// A question to a [`Backend`]. One that is dropped unanswered counts as
/// [`Decision::Unavailable`].
pub struct Inquiry {
    /// The reference is weak, so that a connection that has closed leaves nothing in a queue.
    request: Weak<Request>,
    next: Option<Arc<dyn Authenticator>>,
    reply: Option<Box<dyn FnOnce(Decision) + Send>>,
}

impl Inquiry {
    /// A question that stands for as long as the caller keeps `request`. `next` is from the
    /// [`Decision::Challenge`] that the request answers.
    pub fn new(
        request: &Arc<Request>,
        next: Option<Arc<dyn Authenticator>>,
        reply: impl FnOnce(Decision) + Send + 'static,
    ) -> Self {
        Self { request: Arc::downgrade(request), next, reply: Some(Box::new(reply)) }
    }

    /// `None` once nobody waits for the answer.
    pub fn request(&self) -> Option<Arc<Request>> {
        self.request.upgrade()
    }

    /// Who is to judge this step of an AUTH exchange, unless it is the first.
    pub fn next(&self) -> Option<&dyn Authenticator> {
        self.next.as_deref()
    }

    /// Gives the answer, from any thread.
    pub fn answer(mut self, decision: Decision) {
        if let Some(reply) = self.reply.take() {
            reply(decision);
        }
    }
}

impl Drop for Inquiry {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            reply(Decision::Unavailable("its login was not answered".into()));
        }
    }
}
