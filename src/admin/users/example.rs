//! A command line with which to try a new password.

use std::fs;
use std::net::IpAddr;
use std::path::{self, Path};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use openssl::nid::Nid;
use openssl::x509::{GeneralNameRef, X509, X509VerifyResult};

use crate::access::users::User;
use crate::admin::AdminState;
use crate::admin::api::blocking;
use crate::admin::error::ApiError;
use crate::broker::Policy;
use crate::codec::{QoS, Version};
use crate::server::{Address, Binding, Tls};
use crate::users::Confinement;

/// A listener that has the users, as `culex pub` reaches it.
pub(super) struct Target {
    flags: Vec<String>,
    policy: Policy,
}

impl Target {
    /// The first listener that takes a password with the least ado, if any takes one. Where it has
    /// every address, the host is the one by which the request came.
    pub(super) async fn find(
        shared: &AdminState,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, ApiError> {
        let host = headers.get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
        let host = host.as_ref().map_or("localhost", |it| it.host().trim_matches(['[', ']']));
        let is_remote =
            host != "localhost" && !host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let ado = |binding: &Binding| {
            let is_local = binding.addresses().all(|address| address.ip().is_loopback());
            let listener = &binding.listener;
            let needs_certificate = listener.tls.as_ref().is_some_and(|it| it.require_certificate);
            let is_mounted = listener.policy.mount_point.is_some();
            (needs_certificate, is_mounted, is_remote && is_local, listener.websocket.is_some())
        };
        let best =
            shared.broker.client_bindings().into_iter().filter(takes_passwords).min_by_key(ado);
        let host = host.to_owned();
        // A certificate is read from its file.
        blocking(move || best.map(|binding| Self::of(&binding, host))).await
    }

    fn of(binding: &Binding, asked_host: String) -> Self {
        let (listener, mut flags) = (&binding.listener, Vec::new());
        let certificate = listener.tls.as_ref().and_then(|tls| read_certificate(&tls.certfile));
        if let Some(address) = binding.addresses().next() {
            let bound = Some(address.ip()).filter(|ip| !ip.is_unspecified());
            let host = bound.map_or(asked_host, |ip| ip.to_string());
            let host =
                certificate.as_ref().and_then(|it| certified_host(it, &host)).unwrap_or(host);
            flags.extend(["-h".into(), host, "-p".into(), address.port().to_string()]);
        } else if let Address::Unix(path) = &listener.address {
            flags.extend(["--unix".into(), absolute(path)]);
        }
        match &listener.tls {
            Some(tls) => flags.extend(tls_flags(tls, certificate.as_ref())),
            // `culex pub` takes this port to mean TLS.
            None if binding.port() == Some(8883) => flags.push("--no-tls".into()),
            None => {}
        }
        flags.extend(listener.websocket.as_ref().map(|_| "--ws".into()));
        Self { flags, policy: listener.policy.clone() }
    }

    /// A command for a POSIX shell that publishes as this user, or subscribes if it only reads.
    pub(super) fn command(&self, name: &str, user: &User, password: &str) -> Option<String> {
        let (confinement, client_id) = (Confinement::of(user), user.client_id.as_deref());
        let publishes = confinement.as_ref().is_none_or(Confinement::may_publish);
        let filter = confinement.map_or_else(|| "#".into(), |it| it.filter_for(name, client_id));
        let mount = self.policy.mount_point.as_deref().unwrap_or_default();
        let filter = filter.strip_prefix(mount).unwrap_or(&filter);
        let topic = filter.replace(['+', '#'], "test");

        let mut words = vec!["culex", if publishes { "pub" } else { "sub" }];
        words.extend(self.flags.iter().map(String::as_str));
        // Only MQTT 5 tells a client that its message was refused, and only above QoS 0.
        let versions = [(Version::V5, "5"), (Version::V311, "311"), (Version::V31, "31")];
        let version =
            versions.iter().find(|it| self.policy.accept_protocol_versions.contains(&it.0));
        words.extend(["-V", version?.1, "-u", name, "-P", password]);
        words.extend(client_id.into_iter().flat_map(|id| ["-i", id]));
        if self.policy.max_qos != QoS::AtMostOnce {
            words.extend(["-q", "1"]);
        }
        match publishes {
            true => words.extend(["-t", &topic, "-m", "hello"]),
            false => words.extend(["-t", filter, "-v"]),
        }
        shlex::try_join(words).ok()
    }
}

fn takes_passwords(Binding { listener, sockets, .. }: &Binding) -> bool {
    listener.users_file.is_some()
        && !sockets.is_empty()
        && listener.proxy.is_none()
        && !listener.speaks_only_stomp()
        && listener.policy.username_from_certificate.is_none()
        && listener.tls.as_ref().is_none_or(|tls| !tls.certfile.as_os_str().is_empty())
}

fn tls_flags(tls: &Tls, certificate: Option<&X509>) -> Vec<String> {
    let is_self_signed = certificate.is_some_and(|it| it.issued(it) == X509VerifyResult::OK);
    let mut flags = match &tls.cafile {
        _ if is_self_signed => vec!["--cafile".into(), absolute(&tls.certfile)],
        // The file may hold only the CA of the clients.
        Some(file) => vec!["--cafile".into(), absolute(file), "--tls-use-os-certs".into()],
        None => vec!["--tls".into()],
    };
    if tls.require_certificate {
        flags.extend(["--cert", "client.crt", "--key", "client.key"].map(String::from));
    }
    flags
}

fn read_certificate(path: &Path) -> Option<X509> {
    X509::from_pem(&fs::read(path).ok()?).ok()
}

/// `wanted` if the certificate is for that host, or else the first host that it names in full.
fn certified_host(certificate: &X509, wanted: &str) -> Option<String> {
    let host = |name: &GeneralNameRef| match name.ipaddress() {
        Some(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        None => name.dnsname().map(String::from),
    };
    let hosts: Vec<_> = match certificate.subject_alt_names() {
        Some(names) => names.iter().filter_map(host).collect(),
        None => {
            let names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
            names.map(|it| String::from_utf8_lossy(it.data().as_slice()).into()).collect()
        }
    };
    let wildcard = wanted.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    match hosts.iter().any(|it| it.eq_ignore_ascii_case(wanted) || Some(it) == wildcard.as_ref()) {
        true => Some(wanted.into()),
        false => hosts.into_iter().find(|host| !host.contains('*')),
    }
}

fn absolute(path: &Path) -> String {
    path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into()
}
