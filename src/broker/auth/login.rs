//! Whether a client's credentials pass a listener's sources.
//!
//! The sources are tried in order, and the first that knows the client decides. Where one cannot
//! answer at once, the outcome is a [`Question`]. Its answer is kept with the [`Credentials`], and
//! the login is then judged from the start, so that the rules of that moment apply.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::credentials::{Credentials, Subject};
use super::listeners::ListenerRules;
use super::question::{BackendQuestion, PasswordCheck, Question};
use super::sources::{AuthMethod, LoginSource};
use crate::access::users::{User, Users};
use crate::access::{Backend, Decision, Grant, PasswordHash, Request};
use crate::broker::base::{CloseReason, LoginFailure, Peer};
use crate::text;

/// One client's attempt to log in, or to stay logged in.
pub(crate) struct Login<'a> {
    pub(crate) purpose: Purpose,
    pub(crate) client_id: &'a str,
    pub(crate) username: Option<&'a str>,
    pub(crate) peer: Peer,
    pub(crate) rules: &'a ListenerRules,
    /// The user database, if the listener has it among its sources.
    pub(crate) users: Option<&'a Users>,
    pub(crate) date: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Connect,
    /// The client has asked by AUTH to renew a login that this method has verified.
    Renewal(Option<AuthMethod>),
    /// The rules have changed under a client that this method has verified.
    Recheck(Option<AuthMethod>),
}

pub(crate) enum LoginOutcome {
    Passed(Verified),
    Refused(CloseReason),
    /// The login can be judged once this question has been answered.
    Ask(Question),
    /// The login can be judged once the client has answered this data.
    Challenge(Vec<u8>),
    /// An answer is still to come, or a recheck has found nothing to change.
    Unchanged,
}

/// A login that has passed.
#[derive(Default)]
pub(crate) struct Verified {
    /// `None` if `allow_anonymous` has let the client in.
    pub(crate) method: Option<AuthMethod>,
    pub(crate) grant: Grant,
}

impl LoginOutcome {
    fn passed(method: AuthMethod, grant: Grant) -> Self {
        Self::Passed(Verified { method: Some(method), grant })
    }

    fn refused(failure: LoginFailure) -> Self {
        Self::Refused(CloseReason::NotAuthorized(failure))
    }
}

impl Login<'_> {
    /// The credentials are made only if the login has to remember something.
    pub(crate) fn judge(&self, credentials: &mut Option<Box<Credentials>>) -> LoginOutcome {
        if self.purpose != Purpose::Connect
            && let Some(refusal) = self.objection(self.username)
        {
            return refusal;
        }
        let certified = credentials.as_ref().and_then(|it| it.certified());
        if self.is_by_certificate() && (certified.is_none() || certified != self.username) {
            return LoginOutcome::Refused(CloseReason::NoCertifiedName);
        }
        let has_secret = credentials
            .as_ref()
            .is_some_and(|it| !it.password().is_empty() || it.method().is_some());
        let is_anonymous = self.username.is_none() && !has_secret && !self.is_external();
        let outcome = match is_anonymous && self.rules.policy.allow_anonymous {
            true => LoginOutcome::Passed(Verified::default()),
            false if self.rules.sources.is_empty() => self.without_source(credentials.as_deref()),
            false => self.ask_sources(credentials.get_or_insert_default()),
        };
        // This comes last, so that the time of the answer does not show who is disabled.
        let LoginOutcome::Passed(verified) = &outcome else { return outcome };
        self.objection(verified.grant.username().or(self.username)).unwrap_or(outcome)
    }

    fn ask_sources(&self, credentials: &mut Credentials) -> LoginOutcome {
        let has_password =
            !self.is_by_certificate() && credentials.method().is_none() && !self.is_external();
        let name = self.username.filter(|_| has_password);
        let decided = self.rules.sources.iter().find_map(|source| match source {
            LoginSource::Passwords(passwords) => {
                let hash = passwords.entry(name.filter(|name| passwords.contains(name))?);
                Some(self.check_password(credentials, AuthMethod::Password, &[(&hash, None)]))
            }
            LoginSource::Users => self.check_user(credentials, self.user(name)?),
            LoginSource::Backend(AuthMethod::Jwt, _) if self.is_by_certificate() => None,
            LoginSource::Backend(method, backend) => match self.purpose {
                Purpose::Recheck(by) if by == Some(*method) => {
                    Some(self.recheck(credentials, *method, backend))
                }
                Purpose::Recheck(_) => None,
                Purpose::Renewal(by) if by != Some(*method) => None,
                Purpose::Connect | Purpose::Renewal(_) => {
                    self.consult(credentials, *method, backend)
                }
            },
        });
        decided.unwrap_or_else(|| match name {
            Some(name) => self.refuse_unknown(credentials, name),
            None => self.without_source(Some(credentials)),
        })
    }

    /// Judges a client that no source has been able to look up.
    fn without_source(&self, credentials: Option<&Credentials>) -> LoginOutcome {
        match self.username {
            _ if self.is_external() => LoginOutcome::Refused(CloseReason::Revoked),
            _ if credentials.is_some_and(|it| it.method().is_some()) => {
                LoginOutcome::Refused(CloseReason::AuthenticationMethod)
            }
            _ if self.is_by_certificate() => {
                LoginOutcome::passed(AuthMethod::Certificate, Grant::default())
            }
            _ if self.rules.policy.allow_anonymous => LoginOutcome::Passed(Verified::default()),
            Some(_) => LoginOutcome::refused(LoginFailure::NoPasswordFile),
            None => LoginOutcome::refused(LoginFailure::Anonymous),
        }
    }

    /// Refuses a name that no source knows, after as long as a wrong password would take.
    fn refuse_unknown(&self, credentials: &mut Credentials, name: &str) -> LoginOutcome {
        let file = self.rules.sources.iter().find_map(|source| match source {
            LoginSource::Passwords(passwords) => Some(passwords),
            _ => None,
        });
        let decoy = match (file, self.users.filter(|users| users.users().len() > 0)) {
            (Some(file), users) if users.is_none() || file.takes_decoy(name) => {
                Some(file.entry(name))
            }
            (_, users) => users.map(|users| users.decoy(name)),
        };
        match decoy.filter(|decoy| credentials.matches(decoy).is_none()) {
            _ if credentials.password().is_empty() => {
                LoginOutcome::refused(LoginFailure::NoPassword)
            }
            // A user who has been removed must not stay on for as long as a decoy waits its turn.
            Some(decoy) if self.purpose == Purpose::Connect => self.ask_hash(credentials, decoy),
            _ if self.user(Some(name)).is_some() => {
                LoginOutcome::refused(LoginFailure::UserHasNoPassword)
            }
            _ => LoginOutcome::refused(LoginFailure::UnknownUser),
        }
    }

    /// `None` for a user with no password, whom another source may know.
    fn check_user(&self, credentials: &mut Credentials, user: &User) -> Option<LoginOutcome> {
        let old = user.old_password.as_ref().and_then(|old| {
            let until = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(old.until))?;
            (until > self.date).then_some((&old.hash, Some(until)))
        });
        let hashes: Vec<_> = [(user.password.as_ref()?, None)].into_iter().chain(old).collect();
        Some(self.check_password(credentials, AuthMethod::Users, &hashes))
    }

    /// What the user database holds against a name, whichever source has verified it.
    fn objection(&self, name: Option<&str>) -> Option<LoginOutcome> {
        let (user, name) = self.user(name).zip(name)?;
        let id = if self.rules.policy.use_username_as_clientid { name } else { self.client_id };
        match &user.client_id {
            _ if user.disabled => Some(LoginOutcome::refused(LoginFailure::Disabled)),
            Some(only) if only != id => Some(LoginOutcome::refused(LoginFailure::OtherId)),
            _ => None,
        }
    }

    /// Judges the password by these hashes, each with the time until which it counts.
    fn check_password(
        &self,
        credentials: &mut Credentials,
        method: AuthMethod,
        hashes: &[(&Arc<PasswordHash>, Option<SystemTime>)],
    ) -> LoginOutcome {
        let with = |known| hashes.iter().find(|(hash, _)| credentials.matches(hash) == known);
        match (with(Some(true)), with(None)) {
            _ if credentials.password().is_empty() => {
                LoginOutcome::refused(LoginFailure::NoPassword)
            }
            (Some(&(_, ends)), _) => {
                LoginOutcome::passed(method, ends.into_iter().fold(Grant::default(), Grant::until))
            }
            (None, Some((hash, _))) => self.ask_hash(credentials, Arc::clone(hash)),
            (None, None) => LoginOutcome::refused(LoginFailure::WrongPassword),
        }
    }

    fn ask_hash(&self, credentials: &mut Credentials, hash: Arc<PasswordHash>) -> LoginOutcome {
        if credentials.is_waiting() {
            return LoginOutcome::Unchanged;
        }
        credentials.note_question(Subject::Hash(Arc::clone(&hash)));
        LoginOutcome::Ask(Question::Password(PasswordCheck {
            hash,
            password: credentials.password().into(),
            username: self.username.unwrap_or_default().into(),
            peer: self.peer,
            port: self.rules.port,
            is_recheck: self.purpose != Purpose::Connect,
        }))
    }

    /// `None` if the backend does not know the client.
    fn consult(
        &self,
        credentials: &mut Credentials,
        method: AuthMethod,
        backend: &Arc<dyn Backend>,
    ) -> Option<LoginOutcome> {
        let Some(answer) = credentials.answer_of(method).cloned() else {
            return Some(self.ask_backend(credentials, method, backend));
        };
        let refusal = CloseReason::NotAuthorized(method.refusal());
        let fits_packet = |data: &[u8]| data.len() <= 0xFFFF;
        let (reason, cause) = match answer {
            Decision::Pass => return None,
            Decision::Accept(grant) if fits_packet(grant.data()) => match self.fault_in(&grant) {
                None => return Some(LoginOutcome::passed(method, grant)),
                Some(fault) => (refusal, fault.into()),
            },
            Decision::Challenge(data, next)
                if credentials.method().is_some() && fits_packet(&data) =>
            {
                credentials.forget_answer(method);
                credentials.note_challenge(next);
                return Some(LoginOutcome::Challenge(data));
            }
            Decision::Accept(_) | Decision::Challenge(..) => {
                (refusal, "it cannot be sent that Authentication Data".into())
            }
            Decision::Refuse(cause) => (refusal, cause),
            Decision::Unavailable(cause) => (CloseReason::LoginUnavailable, cause),
        };
        credentials.set_cause(&cause);
        Some(LoginOutcome::Refused(reason))
    }

    /// What keeps a backend's grant from being used.
    fn fault_in(&self, grant: &Grant) -> Option<&'static str> {
        let may_rename = self.purpose == Purpose::Connect && !self.is_by_certificate();
        match grant.username() {
            _ if grant.ends().is_some_and(|ends| ends <= self.date) => Some("its time is over"),
            Some(name) if !text::is_name(name) => Some("its user name is not one that MQTT allows"),
            Some(name) if !may_rename && Some(name) != self.username => {
                Some("it would become another user")
            }
            _ => None,
        }
    }

    /// A token is checked again once the keys have changed. Other backends are not asked again.
    fn recheck(
        &self,
        credentials: &mut Credentials,
        method: AuthMethod,
        backend: &Arc<dyn Backend>,
    ) -> LoginOutcome {
        let stands = match credentials.answer_of(method) {
            None | Some(Decision::Unavailable(_)) => true,
            Some(Decision::Accept(grant)) => self.fault_in(grant).is_none(),
            Some(_) => false,
        };
        if !stands {
            LoginOutcome::Refused(CloseReason::Revoked)
        } else if method == AuthMethod::Jwt && !credentials.is_checked_by(backend) {
            self.ask_backend(credentials, method, backend)
        } else {
            LoginOutcome::Unchanged
        }
    }

    fn ask_backend(
        &self,
        credentials: &mut Credentials,
        method: AuthMethod,
        backend: &Arc<dyn Backend>,
    ) -> LoginOutcome {
        if credentials.is_waiting() {
            return LoginOutcome::Unchanged;
        }
        credentials.forget_answer(method);
        credentials.note_question(Subject::Backend(method));
        if method == AuthMethod::Jwt {
            credentials.set_checked_by(backend);
        }
        let request = Arc::new(Request {
            client_id: self.client_id.into(),
            username: self.username.map(Into::into),
            password: credentials.password().into(),
            peer: if let Peer::Ip(address) = self.peer { Some(address) } else { None },
            port: self.rules.port,
            certificate_name: credentials.certified().map(Into::into),
            method: credentials.method().map(Into::into),
            data: credentials.data().into(),
            is_renewal: matches!(self.purpose, Purpose::Renewal(_)),
        });
        let (backend, next) = (Arc::clone(backend), credentials.take_next());
        LoginOutcome::Ask(Question::Backend(BackendQuestion { backend, request, next }))
    }

    fn user(&self, name: Option<&str>) -> Option<&User> {
        self.users?.user(name?)
    }

    fn is_by_certificate(&self) -> bool {
        self.rules.policy.username_from_certificate.is_some()
    }

    /// Whether the client is logged in already, by a backend.
    fn is_external(&self) -> bool {
        match self.purpose {
            Purpose::Connect => false,
            Purpose::Renewal(by) | Purpose::Recheck(by) => by.is_some_and(AuthMethod::is_external),
        }
    }
}
