//! When the certificates and revocation lists in use run out.

use std::collections::BTreeMap;

use rustls::pki_types::CertificateDer;
use x509_parser::x509::X509Name;

use super::certificate::Certificate;
use super::revocation::RevocationList;
use super::{config, name, pem};
use crate::transport::{ClientTls, Tls};

/// The most of one kind that are listed. More CAs than this are taken for a public bundle, in which
/// some root that nothing here depends on is always about to expire.
const MOST: usize = 32;

/// The end of one certificate or list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expiry {
    /// `certificate` for this end's own, `chain` for one that is sent with it, `ca` or `crl`.
    pub kind: &'static str,
    /// A certificate's subject, or a list's issuer. No two of one kind have the same.
    pub subject: String,
    /// In Unix seconds.
    pub at: i64,
}

/// For one end of a connection, whose own chain may be empty.
pub(super) fn list(
    chain: &[CertificateDer<'_>],
    trusted: &[Certificate<'_>],
    revocations: &[RevocationList],
    verifies_clients: bool,
) -> Vec<Expiry> {
    let end = |it: &Certificate<'_>| (text(it.subject()), it.validity().not_after.timestamp());
    let trusted = if verifies_clients || trusted.len() <= MOST { trusted } else { &[] };
    let chain: Vec<_> = chain.iter().filter_map(|der| Certificate::parse(der)).collect();
    let sent = chain.iter().skip(1).filter(|it| trusted.iter().all(|ca| ca.der != it.der));
    let kinds = [
        of_kind("certificate", chain.first().map(end)),
        of_kind("chain", sent.map(end)),
        of_kind("ca", trusted.iter().map(end)),
        of_kind("crl", revocations.iter().filter_map(RevocationList::end)),
    ];
    kinds.concat()
}

/// What a client would use if it connected now. A file that cannot be read is left out, and so are
/// the system's CAs.
pub fn client_expiries(ClientTls { cafile, capath, identity, .. }: &ClientTls) -> Vec<Expiry> {
    let files = Tls { cafile: cafile.clone(), capath: capath.clone(), ..Tls::default() };
    let trusted = config::authorities(&files).unwrap_or_default();
    let trusted: Vec<_> = trusted.iter().filter_map(|der| Certificate::parse(der)).collect();
    let chain = identity.as_ref().and_then(|(certfile, _)| pem::certificates(certfile).ok());
    list(&chain.unwrap_or_default(), &trusted, &[], false)
}

/// The first to end. Where a renewed one stands beside the old, the later counts.
fn of_kind(kind: &'static str, ends: impl IntoIterator<Item = (String, i64)>) -> Vec<Expiry> {
    let mut latest = BTreeMap::new();
    for (subject, at) in ends {
        latest.entry(subject).and_modify(|known| *known = at.max(*known)).or_insert(at);
    }
    let mut all: Vec<_> =
        latest.into_iter().map(|(subject, at)| Expiry { kind, subject, at }).collect();
    all.sort_by_key(|it| it.at);
    all.truncate(MOST);
    all
}

pub(super) fn text(name: &X509Name<'_>) -> String {
    name::rfc2253(name).unwrap_or_default()
}
