//! Who may log in, and what they may read and write: the listeners' rules as pure decisions.

mod access;
mod credentials;
mod listeners;
mod login;
mod question;
mod sources;

pub(super) use self::access::{Access, is_public};
pub(super) use self::credentials::Credentials;
pub(super) use self::listeners::{Identity, ListenerTable};
pub use self::listeners::{ListenerId, ListenerRules};
pub(super) use self::login::{Login, LoginOutcome, Purpose, Verified};
pub use self::question::{BackendQuestion, PasswordCheck, Question};
pub use self::sources::{AuthMethod, LoginSource};
