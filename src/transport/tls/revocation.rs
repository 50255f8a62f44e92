//! Certificate revocation lists, of version 1 or 2.

use std::collections::HashSet;
use std::sync::OnceLock;

use rustls::pki_types::{CertificateRevocationListDer, SignatureVerificationAlgorithm};
use x509_parser::asn1_rs::FromDer;
use x509_parser::revocation_list::CertificateRevocationList;

use super::certificate::Certificate;
use super::expiry;

/// One CA's list.
#[derive(Debug)]
pub(super) struct RevocationList {
    der: CertificateRevocationListDer<'static>,
    issuer: Vec<u8>,
    issuer_name: String,
    /// In Unix seconds.
    next_update: Option<i64>,
    serials: HashSet<Vec<u8>>,
    /// The key that signed it. That CA may be known only from a client's chain, and a long list
    /// is too slow to hash in every handshake.
    signer: OnceLock<Vec<u8>>,
}

impl RevocationList {
    pub(super) fn parse(der: CertificateRevocationListDer<'static>) -> Option<Self> {
        let (_, list) = CertificateRevocationList::from_der(&der).ok()?;
        let issuer = list.issuer().as_raw().to_vec();
        let issuer_name = expiry::text(list.issuer());
        let next_update = list.next_update().map(|time| time.timestamp());
        let serials = list.iter_revoked_certificates().map(|it| it.raw_serial().to_vec()).collect();
        Some(Self { der, issuer, issuer_name, next_update, serials, signer: OnceLock::new() })
    }

    pub(super) fn is_from(
        &self,
        ca: &Certificate<'_>,
        algorithms: &[&'static dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let key = ca.public_key().raw;
        if self.issuer != ca.subject().as_raw() {
            return false;
        }
        if self.signer.get().is_none() && ca.has_signed(&self.der, algorithms).is_ok() {
            self.signer.get_or_init(|| key.to_vec());
        }
        self.signer.get().is_some_and(|signer| signer == key)
    }

    pub(super) fn is_current(&self, now: i64) -> bool {
        self.next_update.is_none_or(|end| now <= end)
    }

    /// Its issuer's name and its last moment in Unix seconds, if it has one.
    pub(super) fn end(&self) -> Option<(String, i64)> {
        Some((self.issuer_name.clone(), self.next_update?))
    }

    pub(super) fn revokes(&self, certificate: &Certificate<'_>) -> bool {
        self.serials.contains(certificate.raw_serial())
    }
}
