//! The settings for logins that an HTTP service decides.

use std::path::PathBuf;
use std::time::Duration;

use crate::http_client::Url;

/// An HTTP service that is sent each login as JSON, and answers as EMQX 5's services do.
///
/// ```
/// use culex::login::Service;
///
/// let mut listener = culex::Listener::new(culex::Address::Any, 1883);
/// listener.login_service = Some(Service::new("http://localhost:8080/mqtt/login".parse()?));
/// # Ok::<(), culex::login::UrlError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Service {
    /// Where logins are posted.
    pub url: Url,
    /// How long a request may take, and how long a login may wait for its turn. 5 s by default.
    pub timeout: Duration,
    /// How many requests may be under way at once. 32 by default.
    pub max_requests: usize,
    /// A file of `Name: value` lines, which each request has as headers.
    pub header_file: Option<PathBuf>,
    /// The CAs for the service's certificate, instead of the system's.
    pub cafile: Option<PathBuf>,
    /// Whether passwords may go unencrypted to another host than loopback.
    pub allow_plain_http: bool,
}

impl Service {
    pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
    pub(crate) const MAX_REQUESTS: usize = 32;

    /// The service at this URL, with the defaults.
    pub fn new(url: Url) -> Self {
        Self {
            url,
            timeout: Self::TIMEOUT,
            max_requests: Self::MAX_REQUESTS,
            header_file: None,
            cafile: None,
            allow_plain_http: false,
        }
    }

    /// What is wrong with the settings, whatever their files hold.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.url.is_exposed() && !self.allow_plain_http {
            Some(
                "`auth_url` would send passwords across the network unencrypted; use https://, or \
                 set `auth_allow_plain_http true`",
            )
        } else if self.timeout.is_zero() || self.max_requests == 0 {
            Some("`auth_timeout` and `auth_max_requests` must be above 0")
        } else {
            None
        }
    }
}
