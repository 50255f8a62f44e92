//! Who may log in, and what they may read and write, as pure decisions. Bytes go in; nothing here
//! opens a file or writes to the log.

mod acl;
mod directive;
mod hash;
#[cfg(feature = "jwt")]
pub(crate) mod jwt;
mod login;
mod passwords;
mod rule_set;
mod rule_tree;
mod topic_rules;
#[cfg(any(feature = "http-client", feature = "jwt"))]
mod unix_time;
pub mod users;

pub(crate) use self::passwords::colon_before_hash;
#[cfg(any(feature = "http-client", feature = "jwt"))]
pub(crate) use self::unix_time::from_unix_seconds;
pub use acl::{Acl, Permissions};
pub use hash::{HashError, PasswordHash, Scheme};
pub use login::{Authenticator, Backend, Decision, Grant, Inquiry, Request};
pub use passwords::Passwords;
pub use rule_set::{Operation, PublishFlags};
pub use rule_tree::PatternValues;
pub use topic_rules::{Action, Rule, RuleError, TopicRules};

pub use crate::lines::LineError;
