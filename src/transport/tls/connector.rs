//! A client's TLS, from its settings and the files that they name.

use std::net::IpAddr;
use std::sync::Arc;

use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslVerifyMode, SslVersion, StatusType};

use super::context::TlsProtocol;
use super::engine::openssl::OpenSsl;
use super::error::LoadError;
use super::identity::OwnCertificate;
use super::keylog::KeyLog;
use super::peer_check::PeerCheck;
use super::trust::{Authorities, Dates, PeerRole, Trust};
use super::{TlsError, context, suites};
use crate::transport::{ClientTls, PreSharedKey};

/// The server chooses among a client's suites, so these include what an old server may need.
const WITH_CERTIFICATE: &str = "DEFAULT:!PSK:!SRP";
/// RSA-PSK is left out, because the server would show a certificate and there is no CA for it.
pub(super) const WITH_PSK: &str = "PSK+HIGH:!kRSAPSK";

/// What a client's files held when they were read.
#[derive(Clone)]
pub struct Connector {
    context: SslContext,
    trust: Arc<Trust>,
    checks_host: bool,
    requires_ocsp: bool,
}

impl Connector {
    /// Reads and checks every file that `settings` names.
    pub fn load(settings: &ClientTls) -> Result<Self, LoadError> {
        let ClientTls { cafile, capath, identity, psk, ciphers, ciphers_tls13, .. } = settings;
        let mut authorities = Authorities::read(cafile.as_deref(), capath.as_deref(), None)?;
        if settings.use_os_certs || cafile.is_none() && capath.is_none() && psk.is_none() {
            authorities.add_system_roots();
        }

        let oldest = TlsProtocol::oldest(settings.only_tls13, settings.allow_tls11);
        let keylog = settings.keylog.clone().map(KeyLog::new).map(Arc::new);
        let mut builder = context::builder(oldest, keylog)?;
        let default = if psk.is_some() { WITH_PSK } else { WITH_CERTIFICATE };
        let ciphers = ciphers.as_deref().unwrap_or(default);
        // An anonymous suite would leave the server unverified, whatever the security level.
        suites::select(&mut builder, &format!("{ciphers}:!aNULL"), ciphers_tls13.as_deref())?;
        settings.groups.map(|groups| builder.set_groups_list(groups)).transpose()?;
        builder.set_verify(SslVerifyMode::PEER);
        if let Some((certfile, keyfile)) = identity {
            OwnCertificate::read(certfile, keyfile, &authorities)?.install(&mut builder)?;
        }
        if let Some(protocol) = &settings.alpn {
            let len = u8::try_from(protocol.len()).ok().filter(|&len| len > 0);
            builder
                .set_alpn_protos(&[&[len.ok_or(LoadError::Alpn)?], protocol.as_bytes()].concat())?;
        }
        match psk {
            Some(_) if settings.only_tls13 => return Err(LoadError::PskVersion),
            Some(psk) => offer_psk(&mut builder, psk.clone())?,
            None => {}
        }
        if settings.require_ocsp {
            builder.set_status_callback(|ssl| Ok(PeerCheck::verify_ocsp(ssl)))?;
        }

        let context = builder.build();
        let trust = Arc::new(authorities.trust(PeerRole::Server, context.security_level())?);
        let (checks_host, requires_ocsp) = (!settings.insecure, settings.require_ocsp);
        Ok(Self { context, trust, checks_host, requires_ocsp })
    }

    /// Starts an OpenSSL connection. This connector must outlive the handshake, which otherwise
    /// refuses the server.
    pub(super) fn openssl(&self, host: &str) -> Result<OpenSsl, TlsError> {
        if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TlsError::HostName);
        }
        let mut ssl = Ssl::new(&self.context)?;
        ssl.set_connect_state();
        // RFC 6066, section 3: a server name is no address, and has no dot at its end.
        if host.parse::<IpAddr>().is_err() {
            ssl.set_hostname(host.trim_end_matches('.')).map_err(|_| TlsError::HostName)?;
        }
        if self.requires_ocsp {
            ssl.set_status_type(StatusType::OCSP)?;
        }
        PeerCheck::attach(&mut ssl, &self.trust, Dates::All, self.checks_host.then_some(host))?;
        Ok(OpenSsl::new(ssl)?)
    }
}

fn offer_psk(builder: &mut SslContextBuilder, psk: PreSharedKey) -> Result<(), LoadError> {
    builder.set_max_proto_version(Some(SslVersion::TLS1_2))?;
    builder.set_psk_client_callback(move |_, _, identity, key| {
        let identity = context::copy_to(identity, &[psk.identity().as_bytes(), b"\0"].concat());
        Ok(identity.and_then(|_| context::copy_to(key, psk.key())).unwrap_or(0))
    });
    Ok(())
}
