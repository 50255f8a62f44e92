//! X.509 certificates of any version, and the signatures on them and by them.

use std::ops::Deref;

use rustls::pki_types::SignatureVerificationAlgorithm as Algorithm;
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::certificate::X509Certificate;

/// A certificate that is well formed. Nothing that it says has been checked.
pub(super) struct Certificate<'a> {
    pub(super) der: &'a [u8],
    fields: X509Certificate<'a>,
}

/// Why a signature does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BadSignature {
    Wrong,
    Unsupported,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        let ([], fields) = X509Certificate::from_der(der).ok()? else { return None };
        (fields.signature == fields.signature_algorithm).then_some(Self { der, fields })
    }

    pub(super) fn names_as_issuer(&self, other: &Certificate<'_>) -> bool {
        self.issuer().as_raw() == other.subject().as_raw()
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub(super) fn has_alternative_names(&self) -> bool {
        !matches!(self.subject_alternative_name(), Ok(None))
    }

    /// Checks that this one's key signed `signed`, a certificate or a revocation list.
    pub(super) fn has_signed(
        &self,
        signed: &[u8],
        algorithms: &[&'static dyn Algorithm],
    ) -> Result<(), BadSignature> {
        let (message, id, signature) = split_signed(signed).ok_or(BadSignature::Wrong)?;
        let named = algorithms.iter().filter(|it| it.signature_alg_id().as_ref() == id);
        self.verify(message, signature, named.copied())
    }

    /// Checks a signature by this one's key, with whichever of `algorithms` is for such a key.
    pub(super) fn verify(
        &self,
        message: &[u8],
        signature: &[u8],
        mut algorithms: impl Iterator<Item = &'static dyn Algorithm>,
    ) -> Result<(), BadSignature> {
        let key = self.public_key();
        let id = element(key.raw).and_then(|(fields, _)| element(fields)).map(|(id, _)| id);
        algorithms
            .find(|it| Some(it.public_key_alg_id().as_ref()) == id)
            .ok_or(BadSignature::Unsupported)?
            .verify_signature(&key.subject_public_key.data, message, signature)
            .map_err(|_| BadSignature::Wrong)
    }
}

impl<'a> Deref for Certificate<'a> {
    type Target = X509Certificate<'a>;

    fn deref(&self) -> &Self::Target {
        &self.fields
    }
}

/// The signed bytes exactly as they came, the algorithm's identifier, and the signature.
fn split_signed(der: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (fields, _) = element(der)?;
    let (_, rest) = element(fields)?;
    let message = &fields[..fields.len() - rest.len()];
    let (id, rest) = element(rest)?;
    // A bit string starts with the number of its unused bits.
    Some((message, id, element(rest)?.0.strip_prefix(&[0])?))
}

/// The contents of the first DER element, and what follows it.
fn element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    Any::from_der(der).ok().map(|(rest, element)| (element.data, rest))
}
