//! What the lines of one plugin's block have said, and which listeners use the plugin.

use std::path::PathBuf;

use super::{DEFAULT, Draft, LineTarget, OpenBlock};
use crate::config::error::{Position, Positions, quote};
use crate::config::plugin_forms::PluginKind;

pub(in crate::config) struct Plugin {
    pub(in crate::config) position: Position,
    pub(in crate::config) positions: Positions,
    pub(in crate::config) kind: PluginKind,
    pub(in crate::config) file: Option<PathBuf>,
    pub(in crate::config) password_init_file: Option<PathBuf>,
    /// The name that `plugin_load` gave the plugin.
    pub(in crate::config) name: Option<String>,
}

impl Draft {
    pub(in crate::config) fn add_plugin(&mut self, kind: PluginKind) {
        let index = self.push_plugin(None, kind);
        match self.security_target() {
            Ok(LineTarget::Listener(listener)) => self.attach_plugin(index, listener),
            Ok(_) => self.security.plugins.push(index),
            Err(cause) => self.fault(cause),
        }
    }

    pub(in crate::config) fn add_global_plugin(&mut self, kind: PluginKind) {
        let index = self.push_plugin(None, kind);
        self.security.plugins.push(index);
    }

    pub(in crate::config) fn load_plugin(&mut self, name: String, kind: PluginKind) {
        if self.find_plugin(&name).is_some() {
            self.fault(format!("a `plugin_load` above is called {} too", quote(&name)));
        }
        self.push_plugin(Some(name), kind);
    }

    pub(in crate::config) fn use_plugin(&mut self, name: &str) {
        let Some(index) = self.find_plugin(name) else {
            return self.fault(format!("no usable `plugin_load` above is called {}", quote(name)));
        };
        self.open().plugin = OpenBlock::At(index);
        match self.listener_target() {
            Ok(LineTarget::Listener(listener)) => self.attach_plugin(index, listener),
            Ok(_) => {}
            Err(cause) => self.fault(cause),
        }
    }

    fn push_plugin(&mut self, name: Option<String>, kind: PluginKind) -> usize {
        let (index, position) = (self.plugins.len(), self.position.clone());
        self.plugins.push(Plugin {
            position,
            positions: Positions::new(),
            kind,
            file: None,
            password_init_file: None,
            name,
        });
        self.open().plugin = OpenBlock::At(index);
        index
    }

    fn find_plugin(&self, name: &str) -> Option<usize> {
        self.plugins.iter().position(|plugin| plugin.name.as_deref() == Some(name))
    }

    fn attach_plugin(&mut self, plugin: usize, listener: usize) {
        self.listeners[listener].security.plugins.push(plugin);
        if listener == DEFAULT {
            self.misplace("a plugin");
        }
    }
}
