//! The broker's requests to other servers.

#[cfg(feature = "http-client")]
mod client;
#[cfg(feature = "http-client")]
mod connector;
#[cfg(feature = "http-client")]
mod headers;
mod url;

pub use self::url::{Url, UrlError};
#[cfg(feature = "http-client")]
pub(crate) use self::{client::HttpClient, connector::Roots, headers::parse_headers};
