//! The places where a listener looks a client up.

use std::sync::Arc;

use crate::access::{Backend, Passwords};
use crate::broker::base::LoginFailure;

/// One source of logins.
#[derive(Clone)]
pub enum LoginSource {
    /// A password file.
    Passwords(Arc<Passwords>),
    /// The broker's user database, whose roles then apply to all of the listener's clients.
    Users,
    /// A source that the broker's caller asks.
    Backend(AuthMethod, Arc<dyn Backend>),
}

impl LoginSource {
    pub(super) fn method(&self) -> AuthMethod {
        match self {
            Self::Passwords(_) => AuthMethod::Password,
            Self::Users => AuthMethod::Users,
            Self::Backend(method, _) => *method,
        }
    }
}

/// How a client was verified. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthMethod {
    /// By a password file.
    Password = 0,
    /// By the name in its certificate.
    Certificate = 1,
    /// By the user database.
    Users = 2,
    /// By a JWT.
    Jwt = 3,
    /// By an HTTP service.
    Service = 4,
    /// By the program that the broker runs in.
    Program = 5,
}

impl AuthMethod {
    pub(crate) fn from_stored(number: u16) -> Option<Self> {
        [Self::Password, Self::Certificate, Self::Users, Self::Jwt, Self::Service, Self::Program]
            .into_iter()
            .find(|&method| method as u16 == number)
    }

    /// Whether a [`Backend`] has decided, whose users the broker cannot look up.
    pub(super) fn is_external(self) -> bool {
        matches!(self, Self::Jwt | Self::Service | Self::Program)
    }

    pub(super) fn refusal(self) -> LoginFailure {
        match self {
            Self::Jwt => LoginFailure::Token,
            Self::Service => LoginFailure::Service,
            _ => LoginFailure::Program,
        }
    }
}
