//! A client's rustls configuration, and whether a server's certificate is for the host.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::certificate::Certificate;
use super::config::{self, LoadError};
use super::keylog::KeyLog;
use super::name;
use super::refusal::Refusal;
use super::verifier::{Purpose, Verifier};
use crate::transport::{ClientTls, Tls};

/// Reads and checks every file that `settings` names.
pub fn load_client(settings: &ClientTls) -> Result<Arc<ClientConfig>, LoadError> {
    let ClientTls { cafile, capath, identity, only_tls13, ciphers, ciphers_tls13, .. } =
        settings.clone();
    let (certfile, keyfile) = identity.unwrap_or_default();
    let files = Tls {
        certfile,
        keyfile,
        cafile,
        capath,
        only_tls13,
        ciphers,
        ciphers_tls13,
        ..Tls::default()
    };
    let (provider, mut trusted) = (config::provider(&files)?, config::authorities(&files)?);
    if settings.use_os_certs || files.cafile.is_none() && files.capath.is_none() {
        trusted.extend(rustls_native_certs::load_native_certs().certs);
    }
    let trusted: Vec<_> = trusted.iter().filter_map(|der| Certificate::parse(der)).collect();
    let paths = Verifier::new(Purpose::Server, &trusted, Vec::new(), true, Arc::clone(&provider));
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(config::versions(&files))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(HostVerifier {
            paths,
            any_host: settings.insecure,
        }));
    let mut config = match settings.identity {
        Some(_) => {
            let identity = SingleCertAndKey::from(config::identity(&files, &trusted, &provider)?);
            builder.with_client_cert_resolver(Arc::new(identity))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols.extend(settings.alpn.clone().map(String::into_bytes));
    if let Some(path) = &settings.keylog {
        config.key_log = Arc::new(KeyLog::new(path.clone()));
    }
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct HostVerifier {
    paths: Verifier,
    any_host: bool,
}

/// As in Mosquitto, the common name counts only if there is no alternative name.
fn is_for(host: &ServerName<'_>, leaf: &CertificateDer<'_>) -> bool {
    let Some(certificate) = Certificate::parse(leaf) else { return false };
    if certificate.has_alternative_names() {
        return ParsedCertificate::try_from(leaf)
            .and_then(|it| verify_server_name(&it, host))
            .is_ok();
    }
    name::common_name(certificate.subject()).is_some_and(|name| match host {
        ServerName::IpAddress(address) => name.parse() == Ok(IpAddr::from(*address)),
        _ => name.eq_ignore_ascii_case(&host.to_str()),
    })
}

impl ServerCertVerifier for HostVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.paths.verify(leaf, sent, now).map_err(Refusal::raise)?;
        match self.any_host || is_for(host, leaf) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(Refusal::OtherHost(host.to_str().into()).raise()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.paths.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.paths.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.paths.supported_verify_schemes()
    }
}
