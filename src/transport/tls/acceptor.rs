//! A listener's TLS, from its settings and the files that they name.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use log::info;
use openssl::error::ErrorStack;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslOptions, SslSessionCacheMode, SslVerifyMode, SslVersion,
};
use openssl::x509::X509;
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, SupportedCipherSuite};

use super::client_auth::ClientAuth;
use super::context::TlsProtocol;
use super::engine::openssl::OpenSsl;
use super::engine::{Credential, Engine};
use super::error::{FileError, LoadError};
use super::expiry::{self, CertificateExpiry};
use super::hello::ClientHello;
use super::identity::OwnCertificate;
use super::keylog::KeyLog;
use super::peer_check::PeerCheck;
use super::psk_file::PskFile;
use super::suites::{self, UnusedSuites};
use super::trust::{Authorities, Dates, PeerRole, Trust};
use super::{TlsError, context, ffi, pem};
use crate::transport::Tls;

/// The most CAs that clients are told of, so that they can choose a certificate. A longer list
/// would overflow a small device's buffer.
const MAX_HINTS: usize = 16;
/// How many sessions OpenSSL keeps for clients that resume by id and not by ticket.
const CACHED_SESSIONS: i32 = 1024;

/// What a listener's files held when they were read.
pub struct Acceptor {
    /// `None` if every client goes to OpenSSL.
    rustls: Option<Arc<ServerConfig>>,
    openssl: SslContext,
    /// An OpenSSL connection keeps its context for life. So the context refers to these two only
    /// weakly, or a month of renewals would keep a month of revocation lists in memory.
    trust: Option<Arc<Trust>>,
    keys: Option<Arc<PskFile>>,
    dates: Dates,
    oldest: TlsProtocol,
    fingerprint: Fingerprint,
    unused_suites: UnusedSuites,
    expiries: Vec<CertificateExpiry>,
}

/// A hash that is the same for two acceptors that accept the same clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Acceptor {
    /// Reads and checks every file that `settings` names.
    pub fn load(settings: &Tls) -> Result<Self, LoadError> {
        let Tls { certfile, keyfile, cafile, capath, crlfile, require_certificate, .. } = settings;
        let authorities =
            Authorities::read(cafile.as_deref(), capath.as_deref(), crlfile.as_deref())?;
        if *require_certificate && authorities.certificates().is_empty() {
            return Err(LoadError::NoAuthority);
        }
        let keys = read_keys(settings)?;
        let has_certificate = keys.is_none() || !certfile.as_os_str().is_empty();
        let identity = has_certificate
            .then(|| OwnCertificate::read(certfile, keyfile, &authorities))
            .transpose()?;
        let keylog = settings.keylog.clone().map(KeyLog::new).map(Arc::new);
        let parts = AcceptorInputs { settings, authorities, identity, keys, keylog };

        let openssl = parts.openssl()?;
        let level = openssl.security_level();
        let trust = require_certificate.then(|| parts.authorities.trust(PeerRole::Client, level));
        let trust = trust.transpose()?.map(Arc::new);
        let chain = parts.identity.as_ref().map_or(&[][..], OwnCertificate::chain);
        Ok(Self {
            rustls: parts.rustls(&openssl, trust.clone())?.map(Arc::new),
            trust,
            dates: parts.dates(),
            oldest: parts.oldest(),
            fingerprint: parts.fingerprint(&openssl),
            unused_suites: parts.unused_suites(&openssl)?,
            expiries: expiry::list(chain, &parts.authorities, *require_certificate),
            keys: parts.keys,
            openssl,
        })
    }

    /// The files and the folder that [`load`](Self::load) would read now.
    pub fn files(settings: &Tls) -> impl Iterator<Item = PathBuf> {
        let Tls { certfile, keyfile, cafile, capath, crlfile, psk_file, .. } = settings;
        let hashed = |folder| ["", "r"].map(|prefix| pem::hashed_files(folder, prefix));
        let in_capath = capath.as_deref().into_iter().flat_map(hashed).flatten().flatten();
        let optional = [cafile, capath, crlfile, psk_file].into_iter().flatten();
        [certfile, keyfile].into_iter().chain(optional).cloned().chain(in_capath)
    }

    /// When the acceptor's certificates and revocation lists expire.
    pub fn expiries(&self) -> &[CertificateExpiry] {
        &self.expiries
    }

    /// The rustls configuration for this client. `None` if rustls lacks what the listener needs, or
    /// would take this client and serve it badly.
    pub(super) fn rustls_for(&self, hello: &ClientHello) -> Option<&Arc<ServerConfig>> {
        let needs_openssl =
            hello.limits_fragments() || self.trust.is_some() && hello.may_have_pss_key_in_tls12();
        self.rustls.as_ref().filter(|_| !needs_openssl)
    }

    /// Starts an OpenSSL connection. This acceptor must outlive the handshake, which otherwise
    /// refuses the client.
    pub(super) fn openssl(&self) -> Result<OpenSsl, ErrorStack> {
        let mut ssl = Ssl::new(&self.openssl)?;
        ssl.set_accept_state();
        if let Some(trust) = &self.trust {
            PeerCheck::attach(&mut ssl, trust, self.dates, None)?;
        }
        OpenSsl::new(ssl)
    }

    pub(super) fn keys(&self) -> Option<&PskFile> {
        self.keys.as_deref()
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(super) fn unused_suites(&self) -> &UnusedSuites {
        &self.unused_suites
    }

    /// Verifies again what a connected client showed to an earlier acceptor. Dates are ignored, or
    /// a new revocation list from a machine whose clock is ahead would disconnect a whole fleet.
    pub(super) fn recheck(&self, engine: &Engine) -> Result<(), TlsError> {
        let (version, suite) = engine.version_and_suite().ok_or(TlsError::Unfinished)?;
        if version < self.oldest {
            return Err(TlsError::OldVersion);
        } else if ffi::suites(&self.openssl).iter().all(|it| it.protocol_id() != suite) {
            return Err(TlsError::NothingInCommon);
        }
        match (engine.credential()?, &self.trust) {
            (Credential::Psk(used), _) => {
                let identity = used.identity().as_bytes();
                match self.keys().and_then(|keys| keys.get(identity)) {
                    Some(key) if key == used => Ok(()),
                    Some(_) => Err(TlsError::wrong_psk(identity)),
                    None => Err(TlsError::unknown_psk(identity)),
                }
            }
            (_, None) => Ok(()),
            (Credential::None, Some(_)) => Err(TlsError::NoCertificate),
            (Credential::Certificate(leaf, sent), Some(trust)) => {
                Ok(trust.verify(&leaf, &sent, Dates::None, None).map(drop)?)
            }
        }
    }
}

fn read_keys(settings: &Tls) -> Result<Option<Arc<PskFile>>, LoadError> {
    match (&settings.psk_hint, &settings.psk_file) {
        (None, _) => Ok(None),
        (Some(_), None) => {
            let key = settings.only_psk.clone().ok_or(LoadError::NoPskFile)?;
            Ok(Some(Arc::new(PskFile::of(key))))
        }
        (Some(_), Some(_)) if settings.only_tls13 => Err(LoadError::PskVersion),
        (Some(_), Some(path)) => {
            Ok(Some(Arc::new(PskFile::read(path).map_err(FileError::of("psk_file", path))?)))
        }
    }
}

/// What both libraries are configured from.
struct AcceptorInputs<'a> {
    settings: &'a Tls,
    authorities: Authorities,
    identity: Option<OwnCertificate>,
    keys: Option<Arc<PskFile>>,
    keylog: Option<Arc<KeyLog>>,
}

impl AcceptorInputs<'_> {
    fn openssl(&self) -> Result<SslContext, LoadError> {
        let settings = self.settings;
        let mut builder = context::builder(self.oldest(), self.keylog.clone())?;
        let ciphers = settings.ciphers.clone().unwrap_or_else(|| self.default_suites());
        // At security level 0, a list such as HIGH has anonymous suites, which need no key.
        let list = if self.keys.is_some() { format!("{ciphers}:!aNULL") } else { ciphers.clone() };
        suites::select(&mut builder, &list, settings.ciphers_tls13.as_deref())?;
        settings.ciphers.as_deref().map(suites::log_unknown).transpose()?;
        builder.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
        ffi::set_dh_auto(&mut builder)?;
        settings.groups.map(|groups| builder.set_groups_list(groups)).transpose()?;
        if let Some(identity) = &self.identity {
            identity.install(&mut builder)?;
        }
        if settings.require_certificate {
            builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
            self.hints().iter().try_for_each(|ca| builder.add_client_ca(ca))?;
        }
        if let (Some(keys), Some(hint)) = (&self.keys, &settings.psk_hint) {
            serve_psk(&mut builder, keys, hint)?;
        }
        if self.may_resume() {
            builder.set_session_cache_size(CACHED_SESSIONS);
        } else {
            builder.set_session_cache_mode(SslSessionCacheMode::OFF);
            builder.set_options(SslOptions::NO_TICKET);
        }
        builder.set_num_tickets(self.may_resume().into())?;
        Ok(builder.build())
    }

    fn rustls(
        &self,
        openssl: &SslContext,
        trust: Option<Arc<Trust>>,
    ) -> Result<Option<ServerConfig>, LoadError> {
        let settings = self.settings;
        let (Some(identity), None) = (&self.identity, &self.keys) else { return Ok(None) };
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is a small build"
        )]
        let provider = ring::default_provider();
        let mut cipher_suites = suites::for_rustls(openssl, &provider.cipher_suites);
        cipher_suites
            .retain(|it| !settings.only_tls13 || matches!(it, SupportedCipherSuite::Tls13(_)));
        let Some(key) = identity.for_rustls(&provider)?.filter(|_| !cipher_suites.is_empty())
        else {
            info!(
                "OpenSSL serves every client of {:?}, which takes more memory: rustls lacks that \
                 kind of key, or the cipher suites.",
                settings.certfile
            );
            return Ok(None);
        };

        // Both versions stay on, so that rustls refuses a hello whose version has no suite here.
        let builder = ServerConfig::builder_with_provider(
            CryptoProvider { cipher_suites, ..provider }.into(),
        );
        let builder = builder.with_protocol_versions(rustls::ALL_VERSIONS)?;
        let builder = match trust {
            None => builder.with_no_client_auth(),
            Some(trust) => {
                let hints =
                    self.hints().iter().map(|ca| ca.subject_name().to_der().map(Into::into));
                let verifier =
                    ClientAuth::new(trust, self.dates(), hints.collect::<Result<_, _>>()?);
                builder.with_client_cert_verifier(Arc::new(verifier))
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.ignore_client_order = settings.ciphers.is_some() || settings.ciphers_tls13.is_some();
        config.send_tls13_tickets = self.may_resume().into();
        if self.may_resume() {
            config.ticketer = ring::Ticketer::new()?;
        } else {
            config.session_storage = Arc::new(NoServerSessionStorage {});
        }
        if let Some(keylog) = self.keylog.clone() {
            config.key_log = keylog;
        }
        Ok(Some(config))
    }

    /// A resumed session shows no certificate or key, and so would outlive one that has expired.
    fn may_resume(&self) -> bool {
        !self.settings.require_certificate && self.keys.is_none()
    }

    fn oldest(&self) -> TlsProtocol {
        TlsProtocol::oldest(self.settings.only_tls13, self.settings.allow_tls11)
    }

    fn dates(&self) -> Dates {
        match self.settings.disable_client_cert_date_checks {
            true => Dates::OfRevocationLists,
            false => Dates::All,
        }
    }

    fn hints(&self) -> &[X509] {
        Some(self.authorities.certificates()).filter(|it| it.len() <= MAX_HINTS).unwrap_or_default()
    }

    fn default_suites(&self) -> String {
        let with_certificate = self.identity.as_ref().map(|_| suites::WITH_CERTIFICATE);
        let with_psk = self.keys.as_ref().map(|_| suites::WITH_PSK);
        Vec::from_iter(with_psk.into_iter().chain(with_certificate)).join(":")
    }

    fn unused_suites(&self, openssl: &SslContext) -> Result<UnusedSuites, ErrorStack> {
        let kinds = self.identity.iter().map(OwnCertificate::suites);
        let kinds = Vec::from_iter(kinds.chain(self.keys.as_ref().map(|_| "PSK")));
        UnusedSuites::new(
            openssl,
            &kinds,
            self.settings.ciphers.is_none().then(|| self.default_suites()),
        )
    }

    fn fingerprint(&self, openssl: &SslContext) -> Fingerprint {
        let mut hasher = DefaultHasher::new();
        (self.oldest(), &self.keys).hash(&mut hasher);
        ffi::suites(openssl).iter().for_each(|suite| suite.protocol_id().hash(&mut hasher));
        if self.settings.require_certificate {
            (openssl.security_level(), self.authorities.digest()).hash(&mut hasher);
        }
        Fingerprint(hasher.finish())
    }
}

fn serve_psk(
    builder: &mut SslContextBuilder,
    keys: &Arc<PskFile>,
    hint: &str,
) -> Result<(), LoadError> {
    // Stay on TLS 1.2, as Mosquitto does. TLS 1.3 has no hint, and takes an identity that a client
    // does not prove.
    builder.set_max_proto_version(Some(SslVersion::TLS1_2))?;
    let hint = CString::new(hint).map_err(|_| LoadError::PskHint)?;
    ffi::set_psk_hint(builder, &hint).map_err(|_| LoadError::PskHint)?;
    let keys = Arc::downgrade(keys);
    builder.set_psk_server_callback(move |_, identity, space| {
        let keys = keys.upgrade();
        let found = keys.as_ref().zip(identity).and_then(|(keys, identity)| keys.get(identity));
        // A length of zero tells OpenSSL that the identity is unknown.
        Ok(found.and_then(|found| context::copy_to(space, found.key())).unwrap_or(0))
    });
    Ok(())
}
