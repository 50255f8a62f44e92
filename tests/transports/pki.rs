//! Certificates made on the spot, and TLS clients that use them.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use culex::{Listener, Tls};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, IsCa, Issuer, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tempfile::TempDir;

use crate::rig::listener;

pub(crate) type TlsStream = StreamOwned<ClientConnection, TcpStream>;
pub(crate) type Version = &'static SupportedProtocolVersion;

pub(crate) const TLS12: Version = &rustls::version::TLS12;
pub(crate) const TLS13: Version = &rustls::version::TLS13;

/// A certificate with its key.
pub(crate) struct Party {
    params: CertificateParams,
    pub(crate) key: KeyPair,
    pub(crate) certificate: rcgen::Certificate,
}

pub(crate) fn ca(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

pub(crate) fn plain(_: &mut CertificateParams) {}

impl Party {
    pub(crate) fn self_signed(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(name.bytes().map(u64::from).sum::<u64>().into());
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.self_signed(&key).unwrap(), params, key }
    }

    pub(crate) fn issue(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let Self { params, key, .. } = Self::self_signed(name, change);
        let issuer = Issuer::from_params(&self.params, &self.key);
        Self { certificate: params.signed_by(&key, &issuer).unwrap(), params, key }
    }

    /// A revocation list that is good until the start of `year`.
    pub(crate) fn revoke(&self, parties: &[&Self], year: i32) -> String {
        let entry = |party: &&Self| RevokedCertParams {
            serial_number: party.params.serial_number.clone().unwrap(),
            revocation_time: date_time_ymd(2000, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2000, 1, 1),
            next_update: date_time_ymd(year, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: parties.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&Issuer::from_params(&self.params, &self.key)).unwrap().pem().unwrap()
    }

    pub(crate) fn pem(&self) -> String {
        self.certificate.pem()
    }
}

/// A root CA, and a server's files in a folder.
pub(crate) struct Pki {
    pub(crate) root: Party,
    pub(crate) folder: TempDir,
}

impl Pki {
    pub(crate) fn new() -> Self {
        let pki = Self { root: Party::self_signed("root", ca), folder: TempDir::new().unwrap() };
        pki.install(&pki.root.issue("server", plain));
        pki
    }

    pub(crate) fn install(&self, server: &Party) {
        self.write("server.crt", server.pem());
        self.write("server.key", server.key.serialize_pem());
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    pub(crate) fn listener(&self, change: impl FnOnce(&mut Tls)) -> Listener {
        let folder = self.folder.path();
        let mut tls = Tls::new(folder.join("server.crt"), folder.join("server.key"));
        change(&mut tls);
        listener(|listener| listener.tls = Some(tls))
    }

    pub(crate) fn client(&self, socket: TcpStream, version: Version) -> TlsStream {
        self.client_with(socket, version, None)
    }

    /// A client that shows a chain, and signs with a key.
    pub(crate) fn client_with(
        &self,
        socket: TcpStream,
        version: Version,
        identity: Option<(&[&Party], &KeyPair)>,
    ) -> TlsStream {
        let mut roots = RootCertStore::empty();
        roots.add(self.root.certificate.der().clone()).unwrap();
        #[expect(deprecated, reason = "it is the server's provider")]
        let provider = rustls::crypto::ring::default_provider();
        let keys = provider.key_provider;
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_protocol_versions(&[version]).unwrap();
        let builder = builder.with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let chain = chain.iter().map(|party| party.certificate.der().clone()).collect();
                let key =
                    keys.load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into());
                let identity = SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()));
                builder.with_client_cert_resolver(Arc::new(identity))
            }
        };
        let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        StreamOwned::new(connection.unwrap(), socket)
    }
}
