//! What the lines so far have said, and which block each further line belongs to.

mod bridge;
mod cluster;
mod listener;
mod plugin;
mod security;
mod service;
mod store;
mod webhook;

use std::collections::HashMap;

pub(super) use self::bridge::BridgeDraft;
pub(super) use self::cluster::ClusterDraft;
pub(super) use self::listener::{DEFAULT, ListenerDraft};
pub(super) use self::plugin::Plugin;
pub(super) use self::security::Security;
pub(super) use self::store::StoreDraft;
pub(super) use self::webhook::WebhookDraft;
use super::error::{Position, Positions, Remark, Remarks};
use super::forms::LogDest;
use super::setup::{AdminSettings, HostsAccess, ProcessSettings};
use crate::broker::Settings;
use crate::logging::{LogSettings, LogTypes};

pub(super) struct Draft {
    pub(super) settings: Settings,
    pub(super) memory_limit: Option<usize>,
    pub(super) websockets_headers_size: u16,
    pub(super) process: ProcessSettings,
    pub(super) log: LogSettings,
    pub(super) store: StoreDraft,
    pub(super) cluster: ClusterDraft,
    pub(super) admin: AdminSettings,
    pub(super) hosts_access: HostsAccess,
    /// What all listeners share.
    pub(super) security: Security,
    per_listener_settings: bool,
    /// The first line that `per_listener_settings` has a bearing on.
    first_security_option: Option<Position>,

    /// The default listener, and then the file's.
    pub(super) listeners: Vec<ListenerDraft>,
    /// The latest line that changed the default listener, and so opens it.
    pub(super) default_changed_at: Option<Position>,
    /// The lines that changed the default listener and cannot open it. They are faults unless
    /// another line asks for that listener.
    pub(super) misplaced: Vec<Remark>,
    pub(super) bridges: Vec<BridgeDraft>,
    pub(super) webhooks: Vec<WebhookDraft>,
    pub(super) plugins: Vec<Plugin>,

    /// The line that is being applied, and its unit.
    pub(super) position: Position,
    unit: usize,
    /// The blocks that are open in each unit.
    open: HashMap<usize, OpenBlocks>,
    /// For the keywords that belong to no block.
    pub(super) positions: Positions,
    pub(super) remarks: Remarks,
}

/// The latest block of each kind. Only a bridge's and a webhook's close, each at the other.
#[derive(Default)]
pub(super) struct OpenBlocks {
    pub(super) listener: OpenBlock,
    pub(super) bridge: OpenBlock,
    pub(super) webhook: OpenBlock,
    pub(super) plugin: OpenBlock,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum OpenBlock {
    #[default]
    None,
    At(usize),
    /// The block's first line is a fault, which the lines below need not repeat.
    Faulty,
    /// `port` or `bind_address` has followed a `listener`. Mosquitto 2.0 gives further options to
    /// that listener, and 2.1 to the default one.
    Ambiguous,
}

/// What a line is stored in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LineTarget {
    Global,
    Listener(usize),
    Bridge(usize),
    Webhook(usize),
    Plugin(usize),
    /// A faulty block.
    Nothing,
}

impl Draft {
    /// The defaults for a process with that much memory. `position` is the first line to be
    /// applied.
    pub(super) fn new(memory: usize, position: Position, remarks: Remarks) -> Self {
        Self {
            settings: Settings::for_memory(memory),
            memory_limit: None,
            websockets_headers_size: 0,
            process: ProcessSettings::default(),
            log: LogSettings::default(),
            store: StoreDraft::default(),
            cluster: ClusterDraft::default(),
            admin: AdminSettings { memory, ..AdminSettings::default() },
            hosts_access: HostsAccess::default(),
            security: Security::default(),
            per_listener_settings: false,
            first_security_option: None,
            listeners: vec![ListenerDraft::default_listener(&position)],
            default_changed_at: None,
            misplaced: Vec::new(),
            bridges: Vec::new(),
            webhooks: Vec::new(),
            plugins: Vec::new(),
            position,
            unit: 0,
            open: HashMap::new(),
            positions: Positions::new(),
            remarks,
        }
    }

    /// Makes this the line that faults are reported at, and `unit` the one whose blocks are open.
    pub(super) fn begin_line(&mut self, position: Position, unit: usize) {
        (self.position, self.unit) = (position, unit);
    }

    pub(super) fn open(&mut self) -> &mut OpenBlocks {
        self.open.entry(self.unit).or_default()
    }

    /// Finds fault with the line that is being applied.
    pub(super) fn fault(&mut self, cause: impl Into<String>) {
        self.remarks.fault(&self.position, cause);
    }

    pub(super) fn misplace(&mut self, what: &str) {
        let cause = format!("{what} must stand below the `listener` it is for, in the same file");
        self.misplaced.push(self.position.remark(cause));
    }

    pub(super) fn listener_target(&mut self) -> Result<LineTarget, String> {
        match self.open().listener {
            OpenBlock::None => Ok(LineTarget::Listener(DEFAULT)),
            OpenBlock::At(index) => Ok(LineTarget::Listener(index)),
            OpenBlock::Faulty => Ok(LineTarget::Nothing),
            OpenBlock::Ambiguous => {
                Err("this option could be for the `listener` above or for the \
                                     default listener; replace `port` and `bind_address` with a \
                                     `listener`"
                    .into())
            }
        }
    }

    pub(super) fn security_target(&mut self) -> Result<LineTarget, String> {
        self.first_security_option.get_or_insert_with(|| self.position.clone());
        if self.per_listener_settings { self.listener_target() } else { Ok(LineTarget::Global) }
    }

    pub(super) fn set_per_listener_settings(&mut self, on: bool) {
        match &self.first_security_option {
            Some(first) if on != self.per_listener_settings => {
                self.fault(format!("`per_listener_settings` must come before {first}"));
            }
            _ => self.per_listener_settings = on,
        }
    }

    pub(super) fn add_log_types(&mut self, types: LogTypes) {
        let adds = self.positions.contains_key("log_type") && types != LogTypes::NONE;
        self.log.filter.types = if adds { self.log.filter.types.and(types) } else { types };
    }

    pub(super) fn add_log_dest(&mut self, choice: LogDest) {
        let destinations = &mut self.log.destinations;
        if !self.positions.contains_key("log_dest") {
            destinations.clear();
        }
        match choice {
            LogDest::To(new) if destinations.contains(&new) => {}
            LogDest::To(new) => destinations.push(new),
            LogDest::None => destinations.clear(),
            LogDest::Foreign => self.remarks.note(&self.position, "culex has no such `log_dest`"),
        }
    }
}
