//! Why a peer's certificate is refused, as an alert for the peer and in words for the log.

use std::cell::Cell;

use rustls::{CertificateError, Error};

use super::verifier::{MAX_CHAIN, MAX_SIGNATURES};

thread_local! {
    /// rustls chooses the alert by the kind of error, and the kinds that tell a client most have no
    /// room for a name. So the details go round it, within one call of `process_tls_records`.
    static RAISED: Cell<Option<Refusal>> = const { Cell::new(None) };
}

/// Why a peer's certificate is refused. Each name is a subject, quoted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not well formed")]
    Malformed,
    #[error(
        "its chain is longer than {MAX_CHAIN}, or needs over {MAX_SIGNATURES} signature checks"
    )]
    TooLong,
    #[error("the CA {0} is not in cafile or capath")]
    UnknownIssuer(String),
    #[error("{0} was not signed by the trusted CA of that name, or by RSA of under 2048 bits")]
    WrongSignature(String),
    #[error("{0} is signed with an algorithm that is not supported, such as SHA-1 or P-521")]
    UnsupportedSignature(String),
    #[error("{0} has expired")]
    Expired(String),
    #[error("{0} is not valid yet")]
    NotYetValid(String),
    #[error("{0} is not a CA, or may not have further CAs below it")]
    NotAuthority(String),
    #[error("the key usage of {0} does not allow this end of a TLS connection")]
    Purpose(String),
    #[error("{0} has an extension that is malformed, repeated, or critical and unknown")]
    Extension(String),
    #[error("it does not meet the name constraints of its CA")]
    NameConstraints,
    #[error("it is not for the host {0}")]
    OtherHost(String),
    #[error("{0} is revoked")]
    Revoked(String),
    #[error("crlfile has no list signed by {0}")]
    NoRevocationList(String),
    #[error("the list of {0} in crlfile has expired")]
    RevocationListExpired(String),
}

impl Refusal {
    /// The error for a verifier to return.
    pub(super) fn raise(self) -> Error {
        let error = match self {
            Self::Malformed => CertificateError::BadEncoding,
            Self::UnknownIssuer(_) => CertificateError::UnknownIssuer,
            Self::WrongSignature(_) => CertificateError::BadSignature,
            Self::Expired(_) => CertificateError::Expired,
            Self::NotYetValid(_) => CertificateError::NotValidYet,
            Self::Purpose(_) => CertificateError::InvalidPurpose,
            Self::OtherHost(_) => CertificateError::NotValidForName,
            Self::Revoked(_) => CertificateError::Revoked,
            Self::NoRevocationList(_) => CertificateError::UnknownRevocationStatus,
            Self::RevocationListExpired(_) => CertificateError::ExpiredRevocationList,
            _ => CertificateError::ApplicationVerificationFailure,
        };
        RAISED.set(Some(self));
        error.into()
    }

    /// The refusal behind the error that rustls has just returned, if there is one.
    pub(super) fn take_raised() -> Option<Self> {
        RAISED.take()
    }
}
