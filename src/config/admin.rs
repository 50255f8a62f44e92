//! The listeners with `protocol http_api`, and the lines that go with them.

use std::path::PathBuf;

use super::draft::Draft;
use super::listener::ListenerDraft;
use crate::server::{Address, Listener};

/// The port that Mosquitto 2.1 uses for its own HTTP API.
pub(crate) const DEFAULT_PORT: u16 = 9883;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Admin {
    pub(crate) listeners: Vec<Listener>,
    /// Whether the one listener is there by default, and may fail to open.
    pub(crate) is_optional: bool,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) hosts: Vec<String>,
    /// What the process may use, of which the topic tree takes a share.
    pub(crate) memory: usize,
    pub(crate) control: Control,
}

/// The Unix socket for `culex ctl`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Control {
    pub(crate) is_on: bool,
    /// Unset, it is in one of the usual places.
    pub(crate) folder: Option<PathBuf>,
}

impl Default for Control {
    fn default() -> Self {
        Self { is_on: true, folder: None }
    }
}

impl Draft {
    pub(super) fn finish_admin(&mut self, listeners: Vec<(Listener, ListenerDraft)>) -> Admin {
        for (listener, draft) in &listeners {
            if matches!(listener.address, Address::Unix(_)) || listener.proxy.is_some() {
                let cause =
                    "`protocol http_api` cannot go with a Unix socket or the PROXY protocol";
                self.remarks.fault(&draft.places["protocol"], cause);
            }
            if listener.password_file.is_some() || listener.acl_file.is_some() {
                let text = "this listener asks for the admin token, and takes no MQTT login";
                self.remarks.note(&draft.places["protocol"], text);
            }
        }
        let listeners = listeners.into_iter().map(|(listener, _)| listener).collect();
        Admin { listeners, ..std::mem::take(&mut self.admin) }
    }
}
