//! Whether a peer's certificate leads to a trusted root, by the rules that OpenSSL applies.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::extensions::ParsedExtension as Extension;
use x509_parser::x509::X509Version;

use super::certificate::{BadSignature, Certificate};
use super::name::quoted;
use super::refusal::Refusal;
use super::revocation::RevocationList;

/// The most certificates that a client may send, and the most signatures checked for it. They
/// bound the time that one handshake can take.
pub(super) const MAX_CHAIN: usize = 8;
pub(super) const MAX_SIGNATURES: usize = 16;
/// Clients are told which CAs are trusted, so that they can choose a certificate. A longer list
/// than this would overflow a small device's buffer.
const MAX_HINTS: usize = 16;

/// Which end the certificates are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Client,
    Server,
}

/// Requires a certificate of every peer.
#[derive(Debug)]
pub(super) struct Verifier {
    purpose: Purpose,
    /// Roots and intermediate CAs, each after its subject. Only a root ends a path.
    trusted: Vec<(Vec<u8>, CertificateDer<'static>)>,
    hints: Vec<DistinguishedName>,
    /// If there are any, the client's own CA must have one among them.
    revocations: Vec<RevocationList>,
    check_dates: bool,
    provider: Arc<CryptoProvider>,
}

/// The state of one search for a path.
struct Search<'a> {
    /// The CAs that the client sent.
    sent: &'a [CertificateDer<'a>],
    now: UnixTime,
    signatures_left: usize,
}

impl Verifier {
    pub(super) fn new(
        purpose: Purpose,
        trusted: &[Certificate<'_>],
        revocations: Vec<RevocationList>,
        check_dates: bool,
        provider: Arc<CryptoProvider>,
    ) -> Self {
        let trusted: Vec<_> = trusted
            .iter()
            .map(|ca| (ca.subject().as_raw().to_vec(), ca.der.to_vec().into()))
            .collect();
        let hinted = if trusted.len() <= MAX_HINTS { &trusted[..] } else { &[] };
        let hints = hinted.iter().map(|(subject, _)| subject.clone().into()).collect();
        Self { purpose, trusted, hints, revocations, check_dates, provider }
    }

    pub(super) fn verify(
        &self,
        leaf: &[u8],
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Refusal> {
        let search = &mut Search { sent, now, signatures_left: MAX_SIGNATURES };
        if search.sent.len() >= MAX_CHAIN {
            return Err(Refusal::TooLong);
        }
        let leaf = Certificate::parse(leaf).ok_or(Refusal::Malformed)?;
        self.check_alone(&leaf, search)?;
        let usage = leaf.key_usage().ok().flatten().map(|usage| usage.value);
        let is_server = self.purpose == Purpose::Server;
        if usage.is_some_and(|it| {
            !(it.digital_signature() || it.key_agreement() || is_server && it.key_encipherment())
        }) {
            return Err(Refusal::Purpose(quoted(leaf.subject())));
        }
        self.complete(&[&leaf], search)
    }

    /// Finds the rest of a path that starts at the client's certificate and is good so far.
    fn complete(&self, path: &[&Certificate<'_>], search: &mut Search<'_>) -> Result<(), Refusal> {
        let last = path[path.len() - 1];
        if self.is_root(last) {
            self.check_name_constraints(path, search.now)?;
            return self.check_revocation(path[0], path.get(1).unwrap_or(&last), search.now);
        }
        let trusted = self.trusted.iter().filter(|(name, _)| name == last.issuer().as_raw());
        let candidates =
            trusted.map(|(_, der)| &der[..]).chain(search.sent.iter().map(|der| &der[..]));
        let mut refusal = None;
        for ca in candidates.filter_map(Certificate::parse) {
            if !last.names_as_issuer(&ca) || path.iter().any(|it| it.der == ca.der) {
                continue;
            }
            search.signatures_left =
                search.signatures_left.checked_sub(1).ok_or(Refusal::TooLong)?;
            let outcome = self
                .check_issuer(&ca, path, search)
                .and_then(|()| self.complete(&[path, &[&ca]].concat(), search));
            match outcome {
                Ok(()) => return Ok(()),
                Err(error) => refusal.get_or_insert(error),
            };
        }
        Err(refusal.unwrap_or_else(|| Refusal::UnknownIssuer(quoted(last.issuer()))))
    }

    fn is_root(&self, certificate: &Certificate<'_>) -> bool {
        certificate.is_self_issued() && self.trusted.iter().any(|(_, it)| **it == *certificate.der)
    }

    /// Checks that `ca` signed the last of `path`, and was allowed to.
    fn check_issuer(
        &self,
        ca: &Certificate<'_>,
        path: &[&Certificate<'_>],
        search: &Search<'_>,
    ) -> Result<(), Refusal> {
        let last = path[path.len() - 1];
        ca.has_signed(last.der, self.algorithms()).map_err(|bad| match bad {
            BadSignature::Wrong => Refusal::WrongSignature(quoted(last.subject())),
            BadSignature::Unsupported => Refusal::UnsupportedSignature(quoted(last.subject())),
        })?;
        self.check_alone(ca, search)?;

        let usage = ca.key_usage().ok().flatten().map(|usage| usage.value);
        let below = path[1..].iter().filter(|it| !it.is_self_issued()).count();
        let is_ca = match ca.basic_constraints().ok().flatten().map(|it| it.value) {
            Some(it) => it.ca && it.path_len_constraint.is_none_or(|most| below <= most as usize),
            // Version 1 cannot say what it is, so it signs only if the operator made it a root.
            // Otherwise every version 1 client could issue certificates.
            None => self.is_root(ca) && (ca.version() == X509Version::V1 || usage.is_some()),
        };
        if is_ca && usage.is_none_or(|usage| usage.key_cert_sign()) {
            Ok(())
        } else {
            Err(Refusal::NotAuthority(quoted(ca.subject())))
        }
    }

    /// Checks what must hold for every certificate of a path.
    fn check_alone(
        &self,
        certificate: &Certificate<'_>,
        search: &Search<'_>,
    ) -> Result<(), Refusal> {
        let refuse = |why: fn(String) -> Refusal| Err(why(quoted(certificate.subject())));
        let (now, validity) = (search.now.as_secs().cast_signed(), certificate.validity());
        if self.check_dates && now < validity.not_before.timestamp() {
            return refuse(Refusal::NotYetValid);
        } else if self.check_dates && now > validity.not_after.timestamp() {
            return refuse(Refusal::Expired);
        } else if certificate.extensions_map().is_err() {
            return refuse(Refusal::Extension);
        }
        let pick = |client, server| if self.purpose == Purpose::Client { client } else { server };
        for extension in certificate.extensions() {
            match extension.parsed_extension() {
                Extension::ExtendedKeyUsage(it) if !pick(it.client_auth, it.server_auth) => {
                    return refuse(Refusal::Purpose);
                }
                Extension::NSCertType(it)
                    if !pick(it.ssl_client(), it.ssl_server()) && !it.ssl_ca() =>
                {
                    return refuse(Refusal::Purpose);
                }
                Extension::BasicConstraints(_)
                | Extension::KeyUsage(_)
                | Extension::ExtendedKeyUsage(_)
                | Extension::NSCertType(_)
                | Extension::NameConstraints(_)
                | Extension::SubjectAlternativeName(_)
                | Extension::CertificatePolicies(_)
                | Extension::CRLDistributionPoints(_) => {}
                _ if extension.critical => return refuse(Refusal::Extension),
                _ => {}
            }
        }
        // These are read as absent elsewhere, which must not hide a restriction.
        let readable = certificate.basic_constraints().is_ok()
            && certificate.key_usage().is_ok()
            && certificate.extended_key_usage().is_ok()
            && certificate.name_constraints().is_ok();
        if readable { Ok(()) } else { refuse(Refusal::Extension) }
    }

    /// Has rustls's own verifier judge a whole path that has name constraints.
    fn check_name_constraints(
        &self,
        path: &[&Certificate<'_>],
        now: UnixTime,
    ) -> Result<(), Refusal> {
        if path[1..].iter().all(|ca| matches!(ca.name_constraints(), Ok(None))) {
            return Ok(());
        }
        let chain: Vec<_> = path.iter().map(|it| CertificateDer::from(it.der)).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(chain.last().cloned());
        let (leaf, between) = (&chain[0], &chain[1..chain.len() - 1]);
        let is_met = match self.purpose {
            Purpose::Client => WebPkiClientVerifier::builder_with_provider(
                roots.into(),
                Arc::clone(&self.provider),
            )
            .build()
            .is_ok_and(|it| it.verify_client_cert(leaf, between, now).is_ok()),
            // The constraints are not applied to a common name, so that must not name the host.
            Purpose::Server => {
                path[0].has_alternative_names()
                    && ParsedCertificate::try_from(leaf)
                        .and_then(|it| {
                            verify_server_cert_signed_by_trust_anchor(
                                &it,
                                &roots,
                                between,
                                now,
                                self.algorithms(),
                            )
                        })
                        .is_ok()
            }
        };
        if is_met { Ok(()) } else { Err(Refusal::NameConstraints) }
    }

    /// As in Mosquitto, only the client's own certificate is looked up.
    fn check_revocation(
        &self,
        leaf: &Certificate<'_>,
        ca: &Certificate<'_>,
        now: UnixTime,
    ) -> Result<(), Refusal> {
        if self.revocations.is_empty() {
            return Ok(());
        }
        let lists = || self.revocations.iter().filter(|list| list.is_from(ca, self.algorithms()));
        if lists().next().is_none() {
            Err(Refusal::NoRevocationList(quoted(ca.subject())))
        } else if lists().any(|list| list.revokes(leaf)) {
            Err(Refusal::Revoked(quoted(leaf.subject())))
        } else if !lists().any(|list| list.is_current(now.as_secs().cast_signed())) {
            Err(Refusal::RevocationListExpired(quoted(ca.subject())))
        } else {
            Ok(())
        }
    }

    fn algorithms(&self) -> &'static [&'static dyn SignatureVerificationAlgorithm] {
        self.provider.signature_verification_algorithms.all
    }
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.verify(leaf, sent, now) {
            Ok(()) => Ok(ClientCertVerified::assertion()),
            Err(refusal) => Err(refusal.raise()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?;
        let schemes = self.provider.signature_verification_algorithms.mapping.iter();
        let algorithms = schemes.filter(|it| it.0 == signed.scheme).flat_map(|it| it.1).copied();
        match leaf.verify(message, signed.signature(), algorithms) {
            Ok(()) => Ok(HandshakeSignatureValid::assertion()),
            Err(_) => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?;
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(
            message,
            &leaf.public_key().raw.into(),
            signed,
            algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
