//! Deciding who may log in: by a program's own code, a JWT, or an HTTP service.

mod jwt;
mod service;

pub use self::jwt::{Jwt, JwtKeys};
pub use self::service::Service;
pub use crate::access::{
    Action, Authenticator, Decision, Grant, Request, Rule, RuleError, TopicRules,
};
pub use crate::http_client::{Url, UrlError};
pub use crate::users::{FileError as UsersFileError, UsersFile};

/// A listener's sources of logins, in their usual order. The first that knows a client decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A [`Jwt`] in place of the password.
    Jwt,
    /// The [`UsersFile`].
    Users,
    /// The password file.
    PasswordFile,
    /// An HTTP [`Service`].
    Service,
    /// The program's own [`Authenticator`].
    Authenticator,
}

impl Source {
    /// Every source once: those of `first`, and then the others in their usual order.
    pub(crate) fn all_after(first: &[Self]) -> [Self; 5] {
        let mut all =
            [Self::Jwt, Self::Users, Self::PasswordFile, Self::Service, Self::Authenticator];
        all.sort_by_key(|source| first.iter().position(|it| it == source).unwrap_or(first.len()));
        all
    }
}
