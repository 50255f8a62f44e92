//! The rules for the listeners with `protocol http_api`.

use crate::config::draft::{Draft, ListenerDraft};
use crate::config::setup::AdminSettings;
use crate::server::{Address, Listener};

impl Draft {
    pub(super) fn finish_admin(
        &mut self,
        listeners: Vec<(Listener, ListenerDraft)>,
    ) -> AdminSettings {
        for (listener, draft) in &listeners {
            if matches!(listener.address, Address::Unix(_)) || listener.proxy.is_some() {
                let cause =
                    "`protocol http_api` cannot go with a Unix socket or the PROXY protocol";
                self.remarks.fault(&draft.positions["protocol"], cause);
            }
            if listener.password_file.is_some()
                || listener.users_file.is_some()
                || listener.jwt.is_some()
                || listener.login_service.is_some()
                || listener.acl_file.is_some()
            {
                let text = "this listener asks for the admin token, and takes no MQTT login";
                self.remarks.note(&draft.positions["protocol"], text);
            }
        }
        let listeners = listeners.into_iter().map(|(listener, _)| listener).collect();
        AdminSettings { listeners, ..std::mem::take(&mut self.admin) }
    }
}
