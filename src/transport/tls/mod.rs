//! TLS 1.2 and 1.3, by rustls, with the files and the certificates that OpenSSL takes.
//!
//! rustls's own verifier follows the rules of the public web, and so refuses the X.509 version 1
//! certificates and revocation lists that `openssl` makes by default. Certificates are
//! therefore checked here, by OpenSSL's rules and with rustls's signature algorithms.

mod certificate;
mod ciphers;
mod client;
mod config;
mod expiry;
mod fault;
mod keylog;
mod name;
mod pem;
mod refusal;
mod revocation;
mod session;
mod verifier;

pub use self::client::load_client;
pub use self::config::{LoadError, Loaded, load};
pub use self::expiry::{Expiry, client_expiries};
pub use self::fault::Fault;
pub use self::session::Session;
