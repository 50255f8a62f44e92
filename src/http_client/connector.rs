//! Opening a connection to a server, and checking its certificate.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tower_service::Service;

use super::Url;
use crate::lines;

/// The CAs that may vouch for a server.
pub(crate) struct Roots(RootCertStore);

impl Roots {
    /// The CAs in a PEM file, or else the system's, which this reads if the URL needs them.
    pub(crate) fn new(url: &Url, file: Option<&[u8]>) -> Result<Self, &'static str> {
        let mut store = RootCertStore::empty();
        match file.map(String::from_utf8_lossy) {
            Some(text) => {
                let pem = lines::without_byte_order_mark(&text).as_bytes();
                for certificate in CertificateDer::pem_slice_iter(pem) {
                    let added = certificate.ok().and_then(|it| store.add(it).ok());
                    added.ok_or("a certificate in the file is damaged")?;
                }
                if store.is_empty() {
                    return Err("the file has no certificate in PEM");
                }
            }
            None if url.is_https() => {
                store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                if store.is_empty() {
                    return Err("it is needed, because this system has no CA certificates");
                }
            }
            None => {}
        }
        Ok(Self(store))
    }
}

/// Connects within a time limit. The pool carries on with an attempt whose request has found another
/// connection, so a request's own limit would not end every handshake that hangs.
#[derive(Clone)]
pub(super) struct Connector {
    inner: Inner,
    timeout: Duration,
}

type Inner = HttpsConnector<HttpConnector>;

impl Connector {
    pub(super) fn new(roots: Roots, timeout: Duration) -> Self {
        // The provider is named, since the process's default is for the host program to choose.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is a small build"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .expect("ring has suites for the default versions")
            .with_root_certificates(roots.0)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // This shares the time among a host's addresses, so that one dead address is passed over.
        tcp.set_connect_timeout(Some(timeout));
        Self { inner: (tcp, tls).into(), timeout }
    }
}

impl Service<Uri> for Connector {
    type Response = <Inner as Service<Uri>>::Response;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let attempt = tokio::time::timeout(self.timeout, self.inner.call(uri));
        Box::pin(async { attempt.await? })
    }
}
