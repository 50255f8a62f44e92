//! A server's rustls configuration, from a listener's settings and the files that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use log::{info, warn};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::certificate::Certificate;
use super::ciphers;
use super::expiry::{self, Expiry};
use super::keylog::KeyLog;
use super::pem::{self, Problem};
use super::verifier::{Purpose, Verifier};
use crate::transport::Tls;

/// Why TLS settings cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum LoadError {
    #[error("cannot use {keyword} {path:?}: {problem}")]
    File { keyword: &'static str, path: PathBuf, problem: Problem },
    #[error(
        "require_certificate needs a CA: name a cafile, or a capath on which `openssl rehash` \
         has been run"
    )]
    NoAuthority,
    #[error("{keyword} leaves no cipher suite; remove the line, or choose among {available}")]
    NoSuite { keyword: &'static str, available: String },
    #[error("cannot set up TLS: {0}")]
    Rustls(#[from] rustls::Error),
}

/// What a listener's files held when they were read.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The configuration for each new connection.
    pub config: Arc<ServerConfig>,
    /// When its certificates and lists run out.
    pub expiries: Vec<Expiry>,
}

/// Reads and checks every file that `settings` names.
pub fn load(settings: &Tls) -> Result<Loaded, LoadError> {
    let provider = provider(settings)?;
    let trusted = authorities(settings)?;
    let trusted: Vec<_> = trusted.iter().filter_map(|der| Certificate::parse(der)).collect();
    let identity = identity(settings, &trusted, &provider)?;
    let revocations = match &settings.crlfile {
        Some(path) => pem::revocation_lists(path).map_err(blame("crlfile", path))?,
        None => Vec::new(),
    };
    let expiries =
        expiry::list(&identity.cert, &trusted, &revocations, settings.require_certificate);

    let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(versions(settings))?;
    let builder = match settings.require_certificate {
        true if trusted.is_empty() => return Err(LoadError::NoAuthority),
        true => {
            let check_dates = !settings.disable_client_cert_date_checks;
            let verifier =
                Verifier::new(Purpose::Client, &trusted, revocations, check_dates, provider);
            builder.with_client_cert_verifier(Arc::new(verifier))
        }
        false => builder.with_no_client_auth(),
    };
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.ignore_client_order = settings.ciphers.is_some() || settings.ciphers_tls13.is_some();
    if settings.require_certificate {
        // A resumed session shows no certificate, and so would outlive one that has expired.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    } else {
        config.ticketer = ring::Ticketer::new()?;
        config.send_tls13_tickets = 1;
    }
    if let Some(path) = &settings.keylog {
        config.key_log = Arc::new(KeyLog::new(path.clone()));
    }
    Ok(Loaded { config: Arc::new(config), expiries })
}

pub(super) fn provider(settings: &Tls) -> Result<Arc<CryptoProvider>, LoadError> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is a small build")]
    Ok(Arc::new(CryptoProvider { cipher_suites: suites(settings)?, ..ring::default_provider() }))
}

pub(super) fn versions(settings: &Tls) -> &'static [&'static SupportedProtocolVersion] {
    static ONLY_TLS13: [&SupportedProtocolVersion; 1] = [&rustls::version::TLS13];
    if settings.only_tls13 { &ONLY_TLS13 } else { rustls::ALL_VERSIONS }
}

fn suites(settings: &Tls) -> Result<Vec<SupportedCipherSuite>, LoadError> {
    let lists = [
        ("ciphers_tls1.3", ciphers::TLS13, &settings.ciphers_tls13),
        ("ciphers", ciphers::TLS12, &settings.ciphers),
    ];
    let mut suites = Vec::new();
    for (keyword, table, list) in &lists[..if settings.only_tls13 { 1 } else { 2 }] {
        let (chosen, unknown) = ciphers::select(table, list.as_deref().unwrap_or("ALL"));
        if chosen.is_empty() {
            return Err(LoadError::NoSuite { keyword, available: ciphers::names(table) });
        } else if !unknown.is_empty() {
            info!("These {keyword} are not available, and are left out: {}.", unknown.join(":"));
        }
        suites.extend(chosen);
    }
    Ok(suites)
}

pub(super) fn authorities(settings: &Tls) -> Result<Vec<CertificateDer<'static>>, LoadError> {
    let mut all = Vec::new();
    if let Some(path) = &settings.cafile {
        all = pem::certificates(path).map_err(blame("cafile", path))?;
    }
    if let Some(folder) = &settings.capath {
        let files = pem::hashed_files(folder).map_err(Problem::from);
        for path in files.map_err(blame("capath", folder))? {
            all.extend(pem::certificates(&path).map_err(blame("capath", &path))?);
        }
    }
    Ok(all)
}

/// This end's chain and key.
pub(super) fn identity(
    Tls { certfile, keyfile, .. }: &Tls,
    trusted: &[Certificate<'_>],
    provider: &CryptoProvider,
) -> Result<CertifiedKey, LoadError> {
    let mut chain = pem::certificates(certfile).map_err(blame("certfile", certfile))?;
    let leaf = Certificate::parse(&chain[0]).expect("it was parsed as it was read");
    let key = pem::key(keyfile).and_then(|key| {
        let key =
            provider.key_provider.load_private_key(key).map_err(|_| Problem::UnsupportedKey)?;
        // rustls's own comparison cannot read a version 1 certificate.
        let matches = key.public_key().is_some_and(|public| *public == *leaf.public_key().raw);
        if matches { Ok(key) } else { Err(Problem::WrongKey) }
    });
    let key = key.map_err(blame("keyfile", keyfile))?;
    if leaf.validity().not_after < x509_parser::time::ASN1Time::now() {
        warn!("The certificate in {certfile:?} has expired, and peers will refuse it.");
    }

    // Like OpenSSL, complete the chain only if the file has none.
    if chain.len() == 1 {
        let issuers = issuers(&leaf, trusted, provider);
        chain.extend(issuers);
    }
    Ok(CertifiedKey::new(chain, key))
}

/// The CAs above `leaf`, as far as `trusted` has them.
fn issuers(
    leaf: &Certificate<'_>,
    trusted: &[Certificate<'_>],
    provider: &CryptoProvider,
) -> Vec<CertificateDer<'static>> {
    let algorithms = provider.signature_verification_algorithms.all;
    let (mut chain, mut last) = (Vec::<CertificateDer<'static>>::new(), leaf);
    while !last.is_self_issued() {
        let unused = trusted.iter().filter(|ca| chain.iter().all(|it| **it != *ca.der));
        // A CA that has been renewed is there twice, and perhaps with another key.
        let best = unused.filter(|ca| last.names_as_issuer(ca)).max_by_key(|ca| {
            (ca.has_signed(last.der, algorithms).is_ok(), ca.validity().is_valid())
        });
        let Some(ca) = best else { break };
        chain.push(ca.der.to_vec().into());
        last = ca;
    }
    chain
}

fn blame(keyword: &'static str, path: &Path) -> impl FnOnce(Problem) -> LoadError {
    move |problem| LoadError::File { keyword, path: path.to_owned(), problem }
}
