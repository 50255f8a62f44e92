//! What the lines so far have said, and the rules that span several of them.

use std::collections::HashMap;
use std::mem;

use super::error::{ConfigError, Place, Remark, quote};
use super::keyword::{Keyword, Scope};
use super::syntax::Line;
use super::{DEFAULT_PORT, Setup};
use crate::broker::{Overflow, Policy, Settings};
use crate::logging::{Filter, LogTypes};
use crate::server::{Address, Config, Listener};

pub(super) struct Draft {
    pub(super) settings: Settings,
    pub(super) memory_limit: Option<usize>,
    pub(super) user: Option<String>,
    pub(super) connection_messages: bool,
    log_types: Option<LogTypes>,
    security: Security,
    listeners: Vec<ListenerDraft>,
    /// Takes the listener options that stand above the first `listener`.
    default_listener: ListenerDraft,
    /// The latest line that changed the default listener.
    default_listener_place: Option<Place>,
    /// The lines that changed it with no right to, which are faults if a `listener` follows.
    misplaced: Vec<Remark>,
    /// Where each keyword was last seen, by its first name.
    places: HashMap<&'static str, Place>,
    faults: Vec<Remark>,
    warnings: Vec<Remark>,
}

impl Draft {
    /// Applies `lines` over the defaults for that much memory.
    pub(super) fn read(lines: &[Line], memory: usize) -> Self {
        let mut draft = Self {
            settings: Settings::for_memory(memory),
            memory_limit: None,
            user: None,
            connection_messages: true,
            log_types: None,
            security: Security::default(),
            listeners: Vec::new(),
            default_listener: ListenerDraft::new(Listener::new(Address::Any, DEFAULT_PORT)),
            default_listener_place: None,
            misplaced: Vec::new(),
            places: HashMap::new(),
            faults: Vec::new(),
            warnings: Vec::new(),
        };
        for line in lines {
            if let Err(cause) = draft.apply(line) {
                draft.faults.push(line.place.remark(cause));
            }
        }
        draft
    }

    pub(super) fn finish(mut self, ports: &[u16]) -> Result<Setup, ConfigError> {
        let local_only = !self.places.contains_key("listener");
        let listeners =
            if local_only { self.local_listeners(ports) } else { self.listeners(ports) };
        self.warn_of_drops();
        if !self.faults.is_empty() {
            self.faults.sort();
            return Err(ConfigError(self.faults));
        }

        self.warnings.sort();
        let listeners = listeners.into_iter().map(|draft| draft.finish(&self.security)).collect();
        let types = self.log_types.unwrap_or(LogTypes::DEFAULT);
        Ok(Setup {
            config: Config { listeners, settings: self.settings },
            local_only,
            user: self.user,
            log: Filter { types, connection_messages: self.connection_messages },
            warnings: self.warnings,
        })
    }

    pub(super) fn add_listener(&mut self, new: Listener) {
        let same = |old: &Listener| (old.port, &old.address) == (new.port, &new.address);
        if new.port != 0 && self.listeners.iter().any(|old| same(&old.listener)) {
            let cause = format!("a `listener` above already has port {} on this address", new.port);
            self.faults.push(self.places["listener"].remark(cause));
        }
        self.listeners.push(ListenerDraft::new(new));
    }

    pub(super) fn add_log_types(&mut self, types: LogTypes) {
        self.log_types = Some(match self.log_types {
            Some(earlier) if types != LogTypes::NONE => earlier.and(types),
            _ => types,
        });
    }

    fn apply(&mut self, line: &Line) -> Result<(), String> {
        let name = &line.keyword;
        let keyword = Keyword::find(name)?;
        self.places.insert(keyword.names[0], line.place.clone());

        let (value, surplus) = keyword.extent.cut(&line.rest);
        if value.is_empty() {
            return Err(format!("`{name}` needs a value: {}", keyword.expected));
        }
        self.store(keyword, value, &line.place)
            .ok_or_else(|| format!("`{name}` takes {}, not {}", keyword.expected, quote(value)))?;
        if !surplus.is_empty() {
            let (value, surplus) = (quote(value), quote(surplus));
            let warning = format!("`{name}` is {value}, and the {surplus} after that is ignored");
            self.warnings.push(line.place.remark(warning));
        }
        Ok(())
    }

    fn store(&mut self, keyword: &Keyword, value: &str, place: &Place) -> Option<()> {
        let set = match keyword.scope {
            Scope::Global(set) => return set(self, value),
            Scope::Security(set) => return set(&mut self.security, value),
            Scope::Listener(set) | Scope::ListenerOrDefault(set) => set,
        };
        if let Some(latest) = self.listeners.last_mut() {
            return set(latest, value);
        }

        let before = self.default_listener.clone();
        set(&mut self.default_listener, value)?;
        // Below a faulty `listener` line, an option is where it should be.
        if self.default_listener != before && !self.places.contains_key("listener") {
            if let Scope::ListenerOrDefault(_) = keyword.scope {
                self.default_listener_place = Some(place.clone());
            } else {
                let cause =
                    format!("`{}` must stand below the `listener` it is for", keyword.names[0]);
                self.misplaced.push(place.remark(cause));
            }
        }
        Some(())
    }

    /// Mosquitto's local-only mode, except that listener options are not ignored.
    fn local_listeners(&mut self, ports: &[u16]) -> Vec<ListenerDraft> {
        self.security.allow_anonymous.get_or_insert(true);
        let ports = if ports.is_empty() { &[DEFAULT_PORT] } else { ports };
        let on_loopback = |&port| {
            let mut draft = self.default_listener.clone();
            (draft.listener.address, draft.listener.port) = (Address::Loopback, port);
            draft
        };
        ports.iter().map(on_loopback).collect()
    }

    /// The file's listeners, and the default one if an option has changed it, as in Mosquitto 2.0.
    fn listeners(&mut self, ignored_ports: &[u16]) -> Vec<ListenerDraft> {
        self.faults.append(&mut self.misplaced);
        if !ignored_ports.is_empty() {
            let warning = "-p is ignored, because the file has a `listener`";
            self.warnings.push(self.places["listener"].remark(warning));
        }

        let mut listeners = mem::take(&mut self.listeners);
        if let Some(place) = &self.default_listener_place {
            let remark = place.remark(format!(
                "above the first `listener`, this option opens one more listener, on port \
                 {DEFAULT_PORT} of every address; move it below the `listener` it is for"
            ));
            let taken = listeners.iter().any(|draft| draft.listener.port == DEFAULT_PORT);
            if taken { &mut self.faults } else { &mut self.warnings }.push(remark);
            listeners.push(self.default_listener.clone());
        }
        listeners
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
                self.warnings.push(self.places[name].remark(format!(
                    "`{name} {cap}` drops acknowledged messages for a session that is further \
                     behind; removing {remove} ends the drops"
                )));
            }
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct ListenerDraft {
    pub(super) listener: Listener,
    /// What it has in place of the security options that all listeners share.
    pub(super) security: Security,
}

impl ListenerDraft {
    fn new(listener: Listener) -> Self {
        Self { listener, security: Security::default() }
    }

    fn finish(mut self, shared: &Security) -> Listener {
        shared.apply(&mut self.listener.policy);
        self.security.apply(&mut self.listener.policy);
        self.listener
    }
}

/// The options that decide who may do what. `None` leaves the choice to the layer below.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Security {
    pub(super) allow_anonymous: Option<bool>,
    pub(super) allow_zero_length_clientid: Option<bool>,
    pub(super) auto_id_prefix: Option<String>,
}

impl Security {
    fn apply(&self, policy: &mut Policy) {
        if let Some(allow) = self.allow_anonymous {
            policy.allow_anonymous = allow;
        }
        if let Some(allow) = self.allow_zero_length_clientid {
            policy.allow_zero_length_clientid = allow;
        }
        if let Some(prefix) = &self.auto_id_prefix {
            policy.auto_id_prefix.clone_from(prefix);
        }
    }
}
