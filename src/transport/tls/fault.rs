//! Why a TLS connection fails, in words that point at the setting or the file to look at.

use rustls::{AlertDescription as Alert, CertificateError, Error, PeerIncompatible as Lacks};

use super::refusal::Refusal;
use crate::transport::MAX_HELD;

/// Why a TLS connection fails.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Fault {
    #[error("it does not speak TLS, which this listener requires")]
    NotTls,
    #[error("it did not finish the TLS handshake; perhaps it does not trust this certfile")]
    Unfinished,
    #[error("a message of its TLS handshake is longer than {MAX_HELD} bytes")]
    TooLong,
    #[error("the host is not a name or an address that a certificate can have")]
    HostName,
    #[error("its TLS session can send no more")]
    Unwritable,
    #[error("its certificate is refused: {0}")]
    Refused(Refusal),
    #[error("{}", explain(.0))]
    Protocol(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Refusal::take_raised().map_or(Self::Protocol(error), Self::Refused)
    }
}

impl Fault {
    /// In words for the client's end. Those of `Display` are for a listener's log.
    pub fn for_client(&self) -> String {
        match self {
            Self::NotTls => "the server does not speak TLS on that port".into(),
            Self::Refused(refusal) => format!("the server's certificate is refused: {refusal}"),
            Self::Protocol(Error::AlertReceived(Alert::CertificateRequired)) => {
                "the server requires a client certificate".into()
            }
            Self::Protocol(error) => error.to_string(),
            _ => self.to_string(),
        }
    }
}

fn explain(error: &Error) -> String {
    let cause = match error {
        Error::NoCertificatesPresented => "it has no certificate, and require_certificate is true",
        Error::InvalidCertificate(CertificateError::BadSignature) => {
            "it did not prove that it has its certificate's key"
        }
        Error::AlertReceived(Alert::UnknownCA) => {
            "it does not trust the CA that issued this certfile, or the chain is incomplete"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it finds that this certfile has expired"
        }
        Error::AlertReceived(
            Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate,
        ) => "it refuses this certfile; check the CA and the host name that it uses",
        Error::PeerIncompatible(
            Lacks::Tls12NotOffered
            | Lacks::Tls12NotOfferedOrEnabled
            | Lacks::SupportedVersionsExtensionRequired
            | Lacks::SignatureAlgorithmsExtensionRequired,
        ) => "its TLS version is below 1.2, or below tls_version",
        Error::PeerIncompatible(Lacks::NoCipherSuitesInCommon | Lacks::NoKxGroupsInCommon) => {
            "it has no cipher suite in common with this listener, which needs ECDHE with AES-GCM \
             or ChaCha20"
        }
        _ => return format!("TLS error: {error}"),
    };
    cause.into()
}
