//! The CAs and revocation lists that one end trusts, and OpenSSL's verdict on a peer's certificate.

use std::ffi::c_int;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::stack::{Stack, StackRef};
use openssl::x509::store::{X509Store, X509StoreBuilder, X509StoreRef};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509Crl, X509PurposeId, X509Ref, X509StoreContext, X509StoreContextRef};
use openssl_sys::{
    X509_V_ERR_CERT_HAS_EXPIRED, X509_V_ERR_CERT_NOT_YET_VALID, X509_V_ERR_CRL_HAS_EXPIRED,
    X509_V_ERR_CRL_NOT_YET_VALID,
};

use super::error::{FileError, LoadError};
use super::ffi::{self, Waiver};
use super::pem::{self, PemFile};
use super::refusal::{CertificateRefusal, MAX_CHAIN};

/// What `cafile`, `capath` and `crlfile` hold.
#[derive(Default)]
pub(super) struct Authorities {
    /// Roots and intermediate CAs. Only a root ends a chain, unless a CA is marked as trusted.
    certificates: Vec<X509>,
    /// Empty if revocation is not checked.
    revocation_lists: Vec<X509Crl>,
    /// A hash of the sections of every file that was read.
    hasher: DefaultHasher,
}

impl Authorities {
    /// As in Mosquitto, the lists that lie among the CAs count only if there is a `crlfile` too.
    pub(super) fn read(
        cafile: Option<&Path>,
        capath: Option<&Path>,
        crlfile: Option<&Path>,
    ) -> Result<Self, LoadError> {
        let hashed = |prefix| {
            let Some(folder) = capath else { return Ok(Vec::new()) };
            let files = pem::hashed_files(folder, prefix).map_err(FileError::from);
            files.map_err(FileError::of("capath", folder))
        };
        let mut all = Self::default();
        if let Some(path) = cafile {
            all.add_certificates(path, crlfile.is_some()).map_err(FileError::of("cafile", path))?;
        }
        for path in hashed("")? {
            all.add_certificates(&path, false).map_err(FileError::of("capath", &path))?;
        }
        if let Some(path) = crlfile {
            all.add_lists(path).map_err(FileError::of("crlfile", path))?;
            for path in hashed("r")? {
                all.add_lists(&path).map_err(FileError::of("capath", &path))?;
            }
        }
        Ok(all)
    }

    fn add_certificates(&mut self, path: &Path, with_lists: bool) -> Result<(), FileError> {
        let file = self.read_file(path)?;
        self.certificates.extend(file.certificates()?);
        if with_lists {
            self.revocation_lists.extend(file.any_revocation_lists()?);
        }
        Ok(())
    }

    fn add_lists(&mut self, path: &Path) -> Result<(), FileError> {
        let lists = self.read_file(path)?.revocation_lists()?;
        self.revocation_lists.extend(lists);
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<PemFile, FileError> {
        PemFile::read(path).inspect(|file| file.hash(&mut self.hasher))
    }

    /// A digest that changes when the contents of the files do.
    pub(super) fn digest(&self) -> u64 {
        self.hasher.finish()
    }

    /// A built-in OpenSSL does not know where the system keeps its CAs, so they are looked up here.
    pub(super) fn add_system_roots(&mut self) {
        let roots = rustls_native_certs::load_native_certs().certs;
        self.certificates.extend(roots.iter().filter_map(|der| X509::from_der(der).ok()));
    }

    pub(super) fn certificates(&self) -> &[X509] {
        &self.certificates
    }

    pub(super) fn revocation_lists(&self) -> &[X509Crl] {
        &self.revocation_lists
    }

    /// The CAs above `leaf`, as far as they are here.
    pub(super) fn issuers_of(&self, leaf: &X509Ref) -> Result<Vec<X509>, ErrorStack> {
        let (store, sent) = (self.store()?.build(), Stack::new()?);
        X509StoreContext::new()?.init(&store, leaf, &sent, |context| {
            // The chain is built even if verification fails, and verifying it is the peer's job.
            context.verify_cert()?;
            Ok(chain(context).into_iter().skip(1).collect())
        })
    }

    /// `level` is OpenSSL's security level, which sets the weakest key and signature that pass.
    pub(super) fn trust(&self, peer: PeerRole, level: u32) -> Result<Trust, ErrorStack> {
        let mut parameters = X509VerifyParam::new()?;
        parameters.set_auth_level(level as c_int);
        let mut store = self.store()?;
        if !self.revocation_lists.is_empty() {
            // Without extended support, OpenSSL 3.0.19 takes a delta list for a complete one.
            let deltas = X509VerifyFlags::USE_DELTAS | X509VerifyFlags::EXTENDED_CRL_SUPPORT;
            parameters.set_flags(X509VerifyFlags::CRL_CHECK | deltas)?;
        }
        for list in &self.revocation_lists {
            ffi::add_revocation_list(&mut store, list)?;
        }
        store.set_param(&parameters)?;
        Ok(Trust { store: store.build(), peer })
    }

    fn store(&self) -> Result<X509StoreBuilder, ErrorStack> {
        let mut store = X509StoreBuilder::new()?;
        self.certificates.iter().try_for_each(|it| store.add_cert(it.clone()))?;
        Ok(store)
    }
}

/// Whose certificates are verified.
#[derive(Clone, Copy)]
pub(super) enum PeerRole {
    Client,
    Server,
}

impl PeerRole {
    fn purpose(self) -> X509PurposeId {
        match self {
            Self::Client => X509PurposeId::SSL_CLIENT,
            Self::Server => X509PurposeId::SSL_SERVER,
        }
    }
}

/// Which dates a verification takes into account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dates {
    All,
    /// `disable_client_cert_date_checks`.
    OfRevocationLists,
    None,
}

/// Verifies peers' certificates.
pub(super) struct Trust {
    /// The store names no purpose, since OpenSSL 3.0 would demand that of an OCSP signer too.
    store: X509Store,
    peer: PeerRole,
}

impl Trust {
    pub(super) fn store(&self) -> &X509StoreRef {
        &self.store
    }

    /// Returns the chain from `leaf` to its root. With a `host`, the certificate must be for it.
    pub(super) fn verify(
        &self,
        leaf: &X509Ref,
        sent: &StackRef<X509>,
        dates: Dates,
        host: Option<&str>,
    ) -> Result<Vec<X509>, CertificateRefusal> {
        if sent.len() > MAX_CHAIN {
            return Err(CertificateRefusal::TooLong);
        }
        let verify = |name| self.verify_name(leaf, sent, dates, name);
        let Some(host) = host else { return verify(ExpectedName::Any) };
        let outcome = match host.parse() {
            // Certificates for a local network often have the address as their common name.
            Ok(address) => {
                verify(ExpectedName::Address(address)).or_else(|refusal| match refusal {
                    _ if refusal.is_about_host() && address.is_ipv4() => {
                        verify(ExpectedName::Exactly(host))
                    }
                    _ => Err(refusal),
                })
            }
            Err(_) => verify(ExpectedName::Dns(host.strip_suffix('.').unwrap_or(host))),
        };
        outcome.map_err(|it| {
            if it.is_about_host() { CertificateRefusal::OtherHost(host.into()) } else { it }
        })
    }

    fn verify_name(
        &self,
        leaf: &X509Ref,
        sent: &StackRef<X509>,
        dates: Dates,
        name: ExpectedName<'_>,
    ) -> Result<Vec<X509>, CertificateRefusal> {
        X509StoreContext::new()?.init(&self.store, leaf, sent, |context| {
            ffi::set_purpose(context, self.peer.purpose())?;
            name.demand(context, leaf)?;
            match dates {
                Dates::All => {}
                Dates::OfRevocationLists => ffi::waive::<CertificateDates>(context),
                Dates::None => ffi::waive::<AllDates>(context),
            }
            let passes = context.verify_cert()?;
            // Clear OpenSSL's error queue, or a failed signature check would be blamed on the next
            // connection.
            ErrorStack::get();
            Ok(if passes { Ok(chain(context)) } else { Err(CertificateRefusal::of(context)) })
        })?
    }
}

/// What a certificate must be for.
#[derive(Clone, Copy)]
enum ExpectedName<'a> {
    Any,
    Address(IpAddr),
    Dns(&'a str),
    /// A name that no wildcard matches.
    Exactly(&'a str),
}

impl ExpectedName<'_> {
    fn demand(self, context: &mut X509StoreContextRef, leaf: &X509Ref) -> Result<(), ErrorStack> {
        let parameters = ffi::parameters(context).ok_or_else(ErrorStack::get)?;
        // Without a DNS name, the common name is matched against the host and held to the CA's
        // name constraints. OpenSSL 3 does that by itself, and OpenSSL 4.1 only when it is asked.
        let names = leaf.subject_alt_names();
        let has_dns_name = names.iter().flatten().any(|name| name.dnsname().is_some());
        let mut flags = X509CheckFlags::empty();
        flags.set(X509CheckFlags::ALWAYS_CHECK_SUBJECT, !has_dns_name);
        flags.set(X509CheckFlags::NO_WILDCARDS, matches!(self, Self::Exactly(_)));
        parameters.set_hostflags(flags);
        match self {
            Self::Any => Ok(()),
            Self::Address(address) => parameters.set_ip(address),
            Self::Dns(host) | Self::Exactly(host) => parameters.set_host(host),
        }
    }
}

fn chain(context: &X509StoreContextRef) -> Vec<X509> {
    context.chain().into_iter().flatten().map(ToOwned::to_owned).collect()
}

struct CertificateDates;

impl Waiver for CertificateDates {
    const ERRORS: &[c_int] = &[X509_V_ERR_CERT_NOT_YET_VALID, X509_V_ERR_CERT_HAS_EXPIRED];
}

struct AllDates;

impl Waiver for AllDates {
    const ERRORS: &[c_int] = &[
        X509_V_ERR_CERT_NOT_YET_VALID,
        X509_V_ERR_CERT_HAS_EXPIRED,
        X509_V_ERR_CRL_NOT_YET_VALID,
        X509_V_ERR_CRL_HAS_EXPIRED,
    ];
}
