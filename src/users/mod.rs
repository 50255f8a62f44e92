//! The user database at run time: its file, its commands, and the thread that changes it.
//!
//! ```text
//! $CONTROL, the HTTP API → service → commands → file → the loop → the reply
//! ```
//!
//! The data itself is [`Users`](crate::access::users::Users). The file and the commands are those
//! of Mosquitto's dynamic-security plugin.

mod commands;
#[cfg(feature = "admin")]
mod confinement;
#[cfg(feature = "admin")]
mod csv;
#[cfg(feature = "admin")]
pub(crate) mod devices;
mod fields;
mod file;
mod first;
mod format;
#[cfg(feature = "admin")]
mod import;
pub(crate) mod password;
#[cfg(feature = "cluster")]
mod replicated;
mod service;
mod settings;
mod storage;

pub use self::commands::{Connections, Responses, run_commands};
#[cfg(feature = "cluster")]
pub(crate) use self::replicated::UserJournal;
#[cfg(feature = "cluster")]
pub use self::replicated::{Document, Documents};
pub(crate) use self::service::{ChangeError, Host, UserService};
pub(crate) use self::settings::USERS_IN_BACKUP;
pub use self::settings::{FileError, UsersFile};
#[cfg(feature = "admin")]
pub(crate) use self::{
    confinement::Confinement,
    devices::UserError,
    fields::rule_kind_name,
    import::{Import, Imported},
};
