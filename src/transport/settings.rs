//! How a listener or a client wants its filters.

use std::path::PathBuf;

use super::PreSharedKey;

/// The version of the PROXY protocol that a listener expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proxy {
    /// The text header.
    V1,
    /// The binary header, which can also tell of the client's TLS.
    V2 {
        /// Refuse a client that did not reach the proxy over TLS.
        require_tls: bool,
        /// Refuse a client that did not show the proxy a valid certificate.
        require_certificate: bool,
    },
}

/// How a listener speaks WebSocket.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WebSocket {
    /// The origins from which web pages may connect. An empty list allows any.
    pub origins: Vec<String>,
    /// The longest HTTP request, in bytes. A request of up to 16 KiB is always taken.
    pub headers_size: u16,
}

/// How a listener speaks TLS. Each field is named for its `mosquitto.conf` keyword.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// The server's certificate, and perhaps its chain, in PEM. With `psk_hint` the path may be
    /// empty.
    pub certfile: PathBuf,
    /// The certificate's private key, in PEM.
    pub keyfile: PathBuf,
    /// The roots that client certificates must lead to. The file may also hold the server's chain.
    pub cafile: Option<PathBuf>,
    /// A folder of further roots.
    pub capath: Option<PathBuf>,
    /// Revoked client certificates.
    pub crlfile: Option<PathBuf>,
    /// Whether a client must show a certificate.
    pub require_certificate: bool,
    /// Whether a client certificate passes outside its dates.
    pub disable_client_cert_date_checks: bool,
    /// Whether TLS 1.2 is refused: `tls_version tlsv1.3`.
    pub only_tls13: bool,
    /// Whether TLS 1.1 is served, if `ciphers` allows that too: `tls_version tlsv1.1`.
    pub allow_tls11: bool,
    /// The hint that tells clients which pre-shared key to use. Setting it turns TLS-PSK on.
    pub psk_hint: Option<String>,
    /// The clients' pre-shared keys, one `IDENTITY:KEY` a line.
    pub psk_file: Option<PathBuf>,
    /// The one key that is accepted, in place of a `psk_file`.
    pub(crate) only_psk: Option<PreSharedKey>,
    /// The groups for the key exchange, as an OpenSSL list, if the library's will not do.
    pub(crate) groups: Option<&'static str>,
    /// The TLS 1.2 suites, as an OpenSSL cipher list.
    pub ciphers: Option<String>,
    /// The TLS 1.3 suites, separated by colons.
    pub ciphers_tls13: Option<String>,
    /// Where to write session secrets, for a packet analyser: `--tls-keylog`.
    pub keylog: Option<PathBuf>,
}

impl Tls {
    /// TLS 1.2 and 1.3 with this certificate, asking for none from clients.
    pub fn new(certfile: impl Into<PathBuf>, keyfile: impl Into<PathBuf>) -> Self {
        Self { certfile: certfile.into(), keyfile: keyfile.into(), ..Self::default() }
    }

    /// TLS 1.2 with the pre-shared keys in this file, and no certificate.
    pub fn with_psk(hint: impl Into<String>, psk_file: impl Into<PathBuf>) -> Self {
        Self { psk_hint: Some(hint.into()), psk_file: Some(psk_file.into()), ..Self::default() }
    }
}

/// How a client speaks TLS. With no `cafile`, `capath` or `psk`, it trusts the system's CAs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientTls {
    /// A PEM file of the CAs to trust.
    pub cafile: Option<PathBuf>,
    /// A folder of CAs to trust, prepared with `openssl rehash`.
    pub capath: Option<PathBuf>,
    /// Trusts the system's CAs as well as `cafile` and `capath`.
    pub use_os_certs: bool,
    /// The PEM files of the client's own certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Takes a trusted certificate that is for another host.
    pub insecure: bool,
    /// Refuses TLS 1.2.
    pub only_tls13: bool,
    /// Takes TLS 1.1 too, if `ciphers` allows that.
    pub allow_tls11: bool,
    /// A pre-shared key, to use in place of certificates.
    pub psk: Option<PreSharedKey>,
    /// See [`Tls::groups`].
    pub(crate) groups: Option<&'static str>,
    /// Refuses a server that does not staple a good OCSP response to its certificate.
    pub require_ocsp: bool,
    /// The protocol to name by ALPN.
    pub alpn: Option<String>,
    /// An OpenSSL cipher list for TLS 1.2.
    pub ciphers: Option<String>,
    /// An OpenSSL list of suites for TLS 1.3.
    pub ciphers_tls13: Option<String>,
    /// A file to append session keys to, for Wireshark.
    pub keylog: Option<PathBuf>,
}
