//! The rules between a listener's lines, and which listeners a file opens.

use std::mem;

use crate::broker::CertificateName;
use crate::config::draft::{DEFAULT, Draft, ListenerDraft};
use crate::config::error::{Position, Remarks};
use crate::config::forms::Protocol;
use crate::config::plugin_forms::PluginKind;
use crate::config::setup::DEFAULT_PORT;
use crate::server::{Address, Listener, Proxy, WebSocket};

impl Draft {
    /// Whether no line has asked for an MQTT listener.
    pub(super) fn is_local_only(&self) -> bool {
        self.listeners[DEFAULT].opened_at().is_none()
            && self.listeners[DEFAULT + 1..].iter().all(|it| it.protocol == Protocol::HttpApi)
    }

    /// The listeners to open, each with its draft. `ports` come from the command line.
    pub(super) fn finish_listeners(&mut self, ports: &[u16]) -> Vec<(Listener, ListenerDraft)> {
        let drafts = if self.is_local_only() { self.local(ports) } else { self.named(ports) };
        let finish = |draft: ListenerDraft| {
            let mut listener = draft.transports(self.websockets_headers_size, &mut self.remarks);
            for layer in [&self.security, &draft.security, &draft.overrides] {
                layer.apply(&mut listener);
            }
            listener.password_file =
                self.file_for(PluginKind::Password, &draft.security, &draft.position);
            listener.users_file = self.users_file_for(&draft.security, &draft.position);
            listener.acl_file = self.file_for(PluginKind::Acl, &draft.security, &draft.position);
            if let Some(tls) = &mut listener.tls {
                tls.psk_file = self.psk_file_for(&draft);
            }
            (listener, draft)
        };
        let finished: Vec<_> = drafts.into_iter().map(finish).collect();
        self.check_psk_files(&finished);
        self.check_users_files(&finished);
        finished
    }

    /// Mosquitto's local-only mode, except that listener options are not ignored.
    fn local(&mut self, ports: &[u16]) -> Vec<ListenerDraft> {
        self.security.allow_anonymous.get_or_insert(true);
        let ports = if ports.is_empty() { &[DEFAULT_PORT] } else { ports };
        let on_loopback = |&port| {
            let mut draft = self.listeners[DEFAULT].clone();
            (draft.listener.address, draft.listener.port) = (Address::Loopback, port);
            draft
        };
        let mut drafts: Vec<_> = ports.iter().map(on_loopback).collect();
        drafts.extend(self.listeners.drain(DEFAULT + 1..));
        drafts
    }

    /// The file's listeners, and the default one if an option has changed it, as in Mosquitto 2.0.
    fn named(&mut self, ignored_ports: &[u16]) -> Vec<ListenerDraft> {
        let mut drafts = mem::take(&mut self.listeners);
        let mut default = drafts.remove(DEFAULT);
        if let Some(position) = default.opened_at().cloned() {
            default.position = position;
            drafts.push(default);
        } else {
            self.remarks.faults.append(&mut self.misplaced);
            if let Some(position) = self.default_changed_at.take() {
                let remark = position.remark(format!(
                    "with no `listener` above it in the same file, this option opens one more \
                     listener, on port {DEFAULT_PORT} of every address; move it below the \
                     `listener` it is for"
                ));
                if drafts.iter().any(|draft| draft.listener.port == DEFAULT_PORT) {
                    self.remarks.faults.push(remark);
                } else {
                    self.remarks.warnings.push(remark);
                    drafts.push(ListenerDraft { position, ..default });
                }
            }
        }

        if let Some(first) = drafts.first().filter(|_| !ignored_ports.is_empty()) {
            self.remarks.warn(&first.position, "-p is ignored, because this line opens a listener");
        }
        for (index, draft) in drafts.iter().enumerate() {
            if let Some(other) = drafts[..index].iter().find(|other| other.clashes_with(draft)) {
                let cause = format!("the listener at {} has the same address", other.position);
                self.remarks.fault(&draft.position, cause);
            }
        }
        drafts
    }
}

impl ListenerDraft {
    /// The line that asks for the default listener outright.
    fn opened_at(&self) -> Option<&Position> {
        self.positions.get("port").or(self.positions.get("bind_address"))
    }

    fn clashes_with(&self, other: &Self) -> bool {
        fn overlap<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_none() || b.is_none() || a == b
        }
        let (a, b) = (&self.listener, &other.listener);
        (a.port, &a.address) == (b.port, &b.address)
            && (a.port != 0 || matches!(a.address, Address::Unix(_)))
            && overlap(&a.socket_domain, &b.socket_domain)
            && overlap(&a.bind_interface, &b.bind_interface)
    }

    /// The listener, with its PROXY, TLS and WebSocket settings.
    fn transports(&self, headers_size: u16, remarks: &mut Remarks) -> Listener {
        let mut listener = self.listener.clone();
        listener.proxy = self.proxy(remarks);
        listener.tls = self.tls(remarks);
        listener.policy.username_from_certificate = match (self.use_identity, self.use_subject) {
            (true, _) => Some(CertificateName::CommonName),
            (false, true) => Some(CertificateName::Subject),
            (false, false) => None,
        };
        listener.stomp = self.protocol == Protocol::Stomp;
        if self.protocol == Protocol::WebSocket {
            listener.websocket = Some(WebSocket { origins: self.origins.clone(), headers_size });
        } else if let Some(position) = self.positions.get("websockets_origin") {
            remarks
                .warn(position, "`websockets_origin` does nothing without `protocol websockets`");
        }
        listener
    }

    fn proxy(&self, remarks: &mut Remarks) -> Option<Proxy> {
        if self.proxy_version == Some(2) {
            let require_certificate = self.tls.require_certificate;
            return Some(Proxy::V2 { require_tls: self.proxy_require_tls, require_certificate });
        }
        if self.proxy_require_tls {
            let cause = "`proxy_protocol_v2_require_tls` needs `enable_proxy_protocol 2`";
            remarks.fault(&self.positions["proxy_protocol_v2_require_tls"], cause);
        }
        self.proxy_version.map(|_| Proxy::V1)
    }
}
