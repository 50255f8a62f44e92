//! Listeners that several clients share, with their password and ACL files.

use std::sync::Arc;

use culex::Policy;
use culex::access::{Acl, Authenticator, PasswordHash, Passwords, Scheme};
use culex::broker::{AuthMethod, ListenerId, ListenerRules, LoginSource};

use super::logins::Immediate;
use super::{Hello, hello};

/// What a listener is configured with.
#[derive(Clone)]
pub(crate) struct Rules(pub(super) ListenerRules);

/// Port 1883, open to anyone.
pub(crate) fn rules() -> Rules {
    Rules(ListenerRules { port: 1883, ..ListenerRules::default() }).anonymous(true)
}

/// The listener of the broker's own bridges and webhooks.
pub(crate) fn own_rules() -> Rules {
    Rules(ListenerRules::for_bridges())
}

impl Rules {
    pub(crate) fn anonymous(self, allowed: bool) -> Self {
        self.policy(|policy| policy.allow_anonymous = allowed)
    }

    pub(crate) fn port(self, port: u16) -> Self {
        Self(ListenerRules { port, ..self.0 })
    }

    pub(crate) fn passwords(mut self, file: &str) -> Self {
        let passwords = Passwords::parse(file.as_bytes()).unwrap().0;
        self.0.sources.retain(|source| !matches!(source, LoginSource::Passwords(_)));
        self.0.sources.push(LoginSource::Passwords(Arc::new(passwords)));
        self
    }

    /// Adds the database that [`Net::administer`](super::Net::administer) changes.
    pub(crate) fn users(mut self) -> Self {
        self.0.sources.push(LoginSource::Users);
        self
    }

    pub(crate) fn backend(mut self, method: AuthMethod, judge: impl Authenticator) -> Self {
        self.0.sources.push(LoginSource::Backend(method, Arc::new(Immediate(judge))));
        self
    }

    pub(crate) fn acl(mut self, file: &str) -> Self {
        self.0.acl = Some(Arc::new(Acl::parse(file.as_bytes()).unwrap().0));
        self
    }

    pub(crate) fn mount(self, mount_point: &str) -> Self {
        self.policy(|policy| policy.mount_point = Some(mount_point.into()))
    }

    pub(crate) fn policy(mut self, change: impl FnOnce(&mut Policy)) -> Self {
        change(&mut self.0.policy);
        self
    }
}

/// A file with these names and passwords.
pub(crate) fn password_file(salt: &str, users: &[(&str, &str)]) -> String {
    let line = |(name, password): &(&str, &str)| {
        let hash = PasswordHash::new(Scheme::Sha512, salt.as_bytes(), password.as_bytes());
        format!("{name}:{}\n", hash.unwrap().encode())
    };
    users.iter().map(line).collect()
}

/// A listener of a [`Net`](super::Net).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Door(pub(super) ListenerId);

impl Door {
    /// A client with no user name.
    pub(crate) fn hello(self, client_id: &str) -> Hello {
        hello(client_id).at(self)
    }

    /// A client whose id is its user name.
    pub(crate) fn user(self, name: &str) -> Hello {
        self.hello(name).user(name)
    }
}
