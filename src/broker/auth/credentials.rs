//! What a connection has shown of who it is, and what has been found out about that.

use std::sync::Arc;

use super::sources::AuthMethod;
use crate::access::{Authenticator, Backend, Decision, PasswordHash};
use crate::time::Time;

/// A user has at most a password and an old one.
const MAX_CHECKED: usize = 2;
/// How many bytes of a backend's cause are kept for the log.
const MAX_CAUSE: usize = 512;

/// Most anonymous connections have none.
#[derive(Default)]
pub(crate) struct Credentials {
    /// The name in the client's certificate.
    certified: Option<Box<str>>,
    /// The password is kept, so that a new hash of it does not cost the client its connection.
    password: Box<[u8]>,
    /// The last hashes that the password was checked against, and whether each matched.
    checked: Vec<(Arc<PasswordHash>, bool)>,
    /// What the question that has no answer yet is about.
    asked: Option<Subject>,
    exchange: Option<Box<Exchange>>,
    /// When the login stops being valid.
    ends: Option<Time>,
    refusal: Option<Box<Refusal>>,
}

pub(super) enum Subject {
    Hash(Arc<PasswordHash>),
    Backend(AuthMethod),
    /// The client has since sent other credentials.
    Outdated,
}

/// What only a login by a [`Backend`] needs.
#[derive(Default)]
struct Exchange {
    /// The Authentication Method, and the latest Authentication Data.
    method: Option<Box<str>>,
    data: Box<[u8]>,
    /// The CONNECT, for as long as AUTH packets are passing before it is answered.
    connect: Box<[u8]>,
    /// The id that was chosen for a client that sent none. A backend may have been told it.
    assigned_id: Option<Box<str>>,
    answers: Vec<(AuthMethod, Decision)>,
    /// Who judges the answer to the last challenge.
    next: Option<Arc<dyn Authenticator>>,
    /// Whether that answer has yet to come.
    is_challenged: bool,
    is_renewing: bool,
    /// The keys that a token was last checked against.
    checked_by: Option<Arc<dyn Backend>>,
}

/// What the log and the history say of a client that was refused.
#[derive(Default)]
struct Refusal {
    client_id: Option<Box<str>>,
    username: Option<Box<str>>,
    cause: Option<Box<str>>,
}

/// What the client has shown.
impl Credentials {
    pub(crate) fn certified(&self) -> Option<&str> {
        self.certified.as_deref()
    }

    pub(crate) fn set_certified(&mut self, name: Box<str>) {
        self.certified = Some(name);
    }

    pub(super) fn password(&self) -> &[u8] {
        &self.password
    }

    pub(crate) fn set_password(&mut self, password: &[u8]) {
        self.password = password.into();
    }

    pub(crate) fn method(&self) -> Option<&str> {
        self.exchange.as_ref()?.method.as_deref()
    }

    pub(super) fn data(&self) -> &[u8] {
        self.exchange.as_ref().map_or(&[], |exchange| &exchange.data)
    }

    /// Takes on the Authentication Method and Data of a CONNECT, unless it has been read before.
    pub(crate) fn set_method(&mut self, method: &str, data: &[u8]) {
        let exchange = self.exchange_mut();
        if exchange.method.is_none() {
            (exchange.method, exchange.data) = (Some(method.into()), data.into());
        }
    }

    pub(crate) fn assigned_id(&self) -> Option<&str> {
        self.exchange.as_ref()?.assigned_id.as_deref()
    }

    pub(crate) fn set_assigned_id(&mut self, client_id: &str) {
        self.exchange_mut().assigned_id = Some(client_id.into());
    }

    /// The memory that depends on what the client has sent. A question has a copy of it.
    pub(crate) fn footprint(&self) -> usize {
        let exchange = self.exchange.as_ref().map_or(0, |it| {
            it.method.as_ref().map_or(0, |name| name.len()) + it.data.len() + it.connect.len()
        });
        (self.password.len() + exchange) * (1 + usize::from(self.asked.is_some()))
    }

    fn exchange_mut(&mut self) -> &mut Exchange {
        self.exchange.get_or_insert_default()
    }
}

/// Questions and their answers.
impl Credentials {
    /// Whether the login waits for the broker's caller or for the client.
    pub(super) fn is_waiting(&self) -> bool {
        self.asked.is_some() || self.is_challenged()
    }

    pub(crate) fn awaits_backend(&self) -> bool {
        matches!(self.asked, Some(Subject::Backend(_)))
    }

    pub(super) fn note_question(&mut self, subject: Subject) {
        self.asked = Some(subject);
    }

    pub(crate) fn note_answer(&mut self, decision: Decision) {
        match self.asked.take() {
            Some(Subject::Hash(hash)) => {
                self.checked.drain(..self.checked.len().saturating_sub(MAX_CHECKED - 1));
                self.checked.reserve_exact(1);
                self.checked.push((hash, matches!(decision, Decision::Accept(_))));
            }
            Some(Subject::Backend(method)) => self.exchange_mut().answers.push((method, decision)),
            Some(Subject::Outdated) | None => {}
        }
    }

    /// Whether the password has matched this hash, if it has been checked against it.
    pub(super) fn matches(&self, hash: &Arc<PasswordHash>) -> Option<bool> {
        self.checked.iter().find(|(other, _)| other == hash).map(|&(_, matched)| matched)
    }

    pub(super) fn answer_of(&self, method: AuthMethod) -> Option<&Decision> {
        let answers = &self.exchange.as_ref()?.answers;
        answers.iter().find(|(other, _)| *other == method).map(|(_, decision)| decision)
    }

    pub(super) fn forget_answer(&mut self, method: AuthMethod) {
        self.exchange_mut().answers.retain(|(other, _)| *other != method);
    }

    pub(super) fn is_checked_by(&self, backend: &Arc<dyn Backend>) -> bool {
        let last = self.exchange.as_ref().and_then(|exchange| exchange.checked_by.as_ref());
        last.is_some_and(|last| Arc::ptr_eq(last, backend))
    }

    pub(super) fn set_checked_by(&mut self, backend: &Arc<dyn Backend>) {
        self.exchange_mut().checked_by = Some(Arc::clone(backend));
    }
}

/// The AUTH exchange.
impl Credentials {
    pub(super) fn note_challenge(&mut self, next: Arc<dyn Authenticator>) {
        let exchange = self.exchange_mut();
        (exchange.next, exchange.is_challenged) = (Some(next), true);
    }

    pub(crate) fn is_challenged(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.is_challenged)
    }

    /// Takes the client's answer to a challenge.
    pub(crate) fn note_response(&mut self, data: &[u8]) {
        let exchange = self.exchange_mut();
        (exchange.data, exchange.is_challenged) = (data.into(), false);
    }

    pub(super) fn take_next(&mut self) -> Option<Arc<dyn Authenticator>> {
        self.exchange_mut().next.take()
    }

    /// The CONNECT that an AUTH exchange is part of.
    pub(crate) fn connect(&self) -> Option<&[u8]> {
        Some(&*self.exchange.as_ref()?.connect).filter(|packet| !packet.is_empty())
    }

    pub(crate) fn keep_connect(&mut self, packet: &[u8]) {
        self.exchange_mut().connect = packet.into();
    }

    pub(crate) fn is_renewing(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.is_renewing)
    }

    /// Starts a renewal with this data. The login ends unless that has succeeded by `deadline`.
    pub(crate) fn begin_renewal(&mut self, data: &[u8], deadline: Time) {
        self.asked = self.asked.take().map(|_| Subject::Outdated);
        self.ends = Some(self.ends().min(deadline));
        // What came with the CONNECT must not pass for the new proof.
        self.password = Box::default();
        let exchange = self.exchange_mut();
        (exchange.data, exchange.is_renewing) = (data.into(), true);
        exchange.answers.clear();
    }
}

/// The outcome.
impl Credentials {
    /// Notes that the login has passed until `ends`, and drops all that no later check needs.
    pub(crate) fn settle(&mut self, method: Option<AuthMethod>, ends: Option<Time>) {
        self.ends = ends;
        let Some(old) = self.exchange.take() else { return };
        let is_token = method == Some(AuthMethod::Jwt);
        if method.is_some_and(AuthMethod::is_external) && !is_token {
            self.password = Box::default();
        }
        let mut kept = Exchange { method: old.method, ..Exchange::default() };
        if is_token {
            (kept.data, kept.checked_by) = (old.data, old.checked_by);
        }
        self.exchange = (is_token || kept.method.is_some()).then(|| Box::new(kept));
    }

    pub(crate) fn ends(&self) -> Time {
        self.ends.unwrap_or(Time::NEVER)
    }

    /// The client id and the user name of a refused CONNECT.
    pub(crate) fn claims(&self) -> (Option<&str>, Option<&str>) {
        let refusal = self.refusal.as_deref();
        refusal.map_or((None, None), |it| (it.client_id.as_deref(), it.username.as_deref()))
    }

    pub(crate) fn set_claims(&mut self, client_id: &str, username: Option<&str>) {
        let given = |name: Option<&str>| name.filter(|it| !it.is_empty()).map(Box::from);
        let refusal = self.refusal.get_or_insert_default();
        (refusal.client_id, refusal.username) = (given(Some(client_id)), given(username));
    }

    /// Why a backend has refused the client, or could not judge it.
    pub(crate) fn cause(&self) -> Option<&str> {
        self.refusal.as_ref()?.cause.as_deref()
    }

    pub(super) fn set_cause(&mut self, cause: &str) {
        let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE)];
        self.refusal.get_or_insert_default().cause = (!cause.is_empty()).then(|| cause.into());
    }
}
