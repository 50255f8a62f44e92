//! Turning a complete [`Draft`] into a [`Setup`], by the rules that depend on several lines.

mod admin;
mod bridge;
mod cluster;
mod listener;
mod logins;
mod plugin;
mod store;
mod tls;
mod webhook;

use std::mem;

use super::draft::Draft;
use super::error::ConfigError;
use super::forms::Protocol;
use super::setup::{PersistenceMode, Setup};
use crate::broker::Overflow;
use crate::server::Config;

impl Draft {
    pub(super) fn finish(
        mut self,
        ports: &[u16],
        state: &PersistenceMode,
    ) -> Result<Setup, ConfigError> {
        self.check_plugins();
        self.check_logins();
        self.warn_of_drops();
        let local_only = self.is_local_only();
        let (admin, mqtt): (Vec<_>, Vec<_>) = self
            .finish_listeners(ports)
            .into_iter()
            .partition(|(_, draft)| draft.protocol == Protocol::HttpApi);
        let admin = self.finish_admin(admin);
        let bridges = self.finish_bridges();
        let webhooks = self.finish_webhooks();
        let cluster = self.finish_cluster();
        let persistence = self.finish_store(state, local_only);
        ConfigError::check(mem::take(&mut self.remarks.faults))?;

        let listeners = mqtt.into_iter().map(|(listener, _)| listener).collect();
        let mut config = Config {
            listeners,
            settings: self.settings,
            persistence: None,
            bridges,
            webhooks,
            cluster,
        };
        if let Some(persistence) = persistence {
            config = config.with_persistence(persistence);
        }
        // Long backlogs are on disk, and the store needs memory of its own to start and to compact.
        if config.persistence.is_some() && !self.positions.contains_key("queue_budget") {
            config.settings.queue_budget = config.settings.queue_budget.min(admin.memory / 8);
        }
        Ok(Setup {
            config,
            local_only,
            process: self.process,
            log: self.log,
            admin,
            hosts_access: self.hosts_access,
            remarks: self.remarks,
        })
    }

    /// Files carry these caps over from Mosquitto, where they were raised to *avoid* drops.
    fn warn_of_drops(&mut self) {
        let remove = match self.settings.queue_overflow {
            Some(Overflow::Hold) => return,
            Some(Overflow::DropNewest | Overflow::DropOldest) => "this line and `queue_overflow`",
            None => "this line",
        };
        for (name, cap) in [
            ("max_queued_messages", self.settings.max_queued_messages),
            ("max_queued_bytes", self.settings.max_queued_bytes),
        ] {
            if let Some(cap) = cap {
                let warning = format!(
                    "`{name} {cap}` drops acknowledged messages for a session that is further \
                     behind; removing {remove} ends the drops"
                );
                self.remarks.warn(&self.positions[name], warning);
            }
        }
    }
}
