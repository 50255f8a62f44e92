//! What makes a broker a node of a cluster.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

/// One node's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    pub(crate) engine: EngineSettings,
    pub(crate) address: NodeAddress,
    pub(crate) secret_file: PathBuf,
    pub(crate) checkpoint_after: u64,
}

/// How to reach a cluster's streams.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct EngineSettings {
    pub(crate) urls: EngineUrls,
    pub(crate) name: ClusterName,
    pub(crate) credentials_file: Option<PathBuf>,
    /// Without a user name, the password is sent as a token.
    pub(crate) username: Option<String>,
    pub(crate) password_file: Option<PathBuf>,
    pub(crate) cafile: Option<PathBuf>,
    pub(crate) certfile: Option<PathBuf>,
    pub(crate) keyfile: Option<PathBuf>,
}

/// The addresses of NATS servers. None has a password in it, so they may be logged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct EngineUrls(Vec<String>);

/// What tells apart the clusters that share NATS servers. It is fit for a stream's name and for a
/// subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterName(String);

/// Where the other nodes reach a node. It is also the node's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct NodeAddress {
    host: String,
    port: u16,
}

impl EngineUrls {
    pub(crate) const EXPECTED: &str =
        "`nats://` or `tls://` URLs with no login in them, separated by commas";

    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub(crate) fn as_slice(&self) -> &[String] {
        &self.0
    }
}

impl FromStr for EngineUrls {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = |uri: Uri| {
            matches!(uri.scheme_str(), Some("nats" | "tls"))
                && uri.authority().is_some_and(|it| !it.as_str().contains('@'))
                && uri.path_and_query().is_none_or(|it| it == "/")
        };
        let urls = text.split([',', ' ', '\t']).filter(|url| !url.is_empty());
        let urls = urls.map(|url| url.parse().is_ok_and(is_valid).then(|| url.to_owned()));
        let urls = urls.collect::<Option<Vec<_>>>().filter(|urls| !urls.is_empty());
        urls.map(Self).ok_or_else(|| format!("it takes {}", Self::EXPECTED))
    }
}

impl ClusterName {
    pub(crate) const EXPECTED: &str = "up to 64 ASCII letters, digits, `-` and `_`";
}

impl Default for ClusterName {
    fn default() -> Self {
        Self("culex".into())
    }
}

impl FromStr for ClusterName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_valid = (1..=64).contains(&text.len()) && text.bytes().all(is_allowed);
        is_valid.then(|| Self(text.into())).ok_or_else(|| format!("it takes {}", Self::EXPECTED))
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
impl NodeAddress {
    /// An IPv6 address comes without its brackets.
    pub(crate) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }
}

impl NodeAddress {
    pub(crate) const EXPECTED: &str = "`HOST:PORT`, as the other nodes reach this one";
}

impl TryFrom<String> for NodeAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_wildcard = |host: &str| {
            host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
        };
        let authority = text.parse::<Authority>().ok().filter(|it| !it.as_str().contains('@'));
        let authority = authority.filter(|it| !it.host().is_empty() && !is_wildcard(it.host()));
        let address = |it: Authority| {
            Some(Self { port: it.port_u16().filter(|&port| port > 0)?, host: it.host().into() })
        };
        authority.and_then(address).ok_or(Self::EXPECTED)
    }
}

impl From<NodeAddress> for String {
    fn from(address: NodeAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
