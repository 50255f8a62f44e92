//! Why a TLS connection fails, in words that point at the setting or the file to look at.

use openssl::error::ErrorStack;
use rustls::AlertDescription as Alert;

use super::error::reason;
use super::refusal::CertificateRefusal;
use crate::transport::MAX_HELD;

/// Why a TLS connection fails, whichever library serves it.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum TlsError {
    #[error("it does not speak TLS, which this listener requires")]
    NotTls,
    #[error("it did not finish the TLS handshake; perhaps it does not trust this certfile")]
    Unfinished,
    #[error("a message of its TLS handshake is longer than {MAX_HELD} bytes")]
    TooLong,
    #[error("it sends too many TLS records that carry no data")]
    Flood,
    #[error("the host is not a name or an address that a certificate can have")]
    HostName,
    #[error("its TLS session can send no more")]
    Unwritable,
    #[error("its TLS version is below 1.2, or below tls_version")]
    OldVersion,
    #[error("it has no cipher suite, curve or signature algorithm in common with this listener")]
    NothingInCommon,
    #[error("it has no cipher suite in common with this listener; to let it in, {0}")]
    NeedsSuite(String),
    #[error("it has no certificate, and require_certificate is true")]
    NoCertificate,
    #[error("it did not prove that it has its certificate's key")]
    WrongSignature,
    #[error("its certificate is refused: {0}")]
    Refused(#[from] CertificateRefusal),
    #[error("its PSK identity {0} is not in psk_file")]
    UnknownPsk(String),
    #[error("its key is not the one that psk_file has for {0}")]
    WrongPsk(String),
    #[error("its handshake began before the listener's TLS files or settings changed")]
    Outdated,
    #[error("{}", explain(*.0))]
    Alert(Alert),
    #[error("TLS error: {0}")]
    Protocol(String),
}

impl From<ErrorStack> for TlsError {
    fn from(errors: ErrorStack) -> Self {
        Self::Protocol(reason(&errors).into())
    }
}

impl TlsError {
    pub(super) fn unknown_psk(identity: &[u8]) -> Self {
        Self::UnknownPsk(quoted(identity))
    }

    pub(super) fn wrong_psk(identity: &[u8]) -> Self {
        Self::WrongPsk(quoted(identity))
    }

    /// Whether either side's certificate, or a pre-shared key, is what has failed.
    pub(crate) fn is_about_credentials(&self) -> bool {
        matches!(
            self,
            Self::NoCertificate
                | Self::WrongSignature
                | Self::Refused(_)
                | Self::UnknownPsk(_)
                | Self::WrongPsk(_)
                | Self::Alert(
                    Alert::UnknownCA
                        | Alert::CertificateExpired
                        | Alert::BadCertificate
                        | Alert::CertificateUnknown
                        | Alert::UnsupportedCertificate
                )
        )
    }

    /// The error in words for a client. `Display` gives the words for a listener's log.
    pub fn for_client(&self) -> String {
        let cause = match self {
            Self::Refused(refusal) => {
                return format!("the server's certificate is refused: {refusal}");
            }
            Self::NotTls => "the server does not speak TLS on that port",
            Self::OldVersion | Self::Alert(Alert::ProtocolVersion) => {
                "the server has no TLS version in common with this client"
            }
            Self::WrongSignature => "the server did not prove that it has its certificate's key",
            Self::Alert(Alert::CertificateRequired) => "the server requires a client certificate",
            Self::Alert(Alert::UnknownPSKIdentity) => "the server does not know the PSK identity",
            Self::Alert(Alert::BadRecordMac) => {
                "the server could not decrypt a record; if there is a pre-shared key, it is wrong"
            }
            Self::Alert(alert) => return format!("the server sent the TLS alert {alert:?}"),
            _ => return self.to_string(),
        };
        cause.into()
    }
}

fn quoted(identity: &[u8]) -> String {
    format!("\"{}\"", identity.escape_ascii())
}

fn explain(alert: Alert) -> String {
    let cause = match alert {
        Alert::UnknownCA => {
            "it does not trust the CA that issued this certfile, or the chain is incomplete"
        }
        Alert::CertificateExpired => "it finds that this certfile has expired",
        Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate => {
            "it refuses this certfile; check the CA and the host name that it uses"
        }
        Alert::RecordOverflow => "a TLS record was too large for its buffer",
        _ => return format!("it sent the TLS alert {alert:?}"),
    };
    cause.into()
}
