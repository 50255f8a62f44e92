//! The three plugins of Mosquitto 2.1 that stand for something culex has built in.

use std::path::PathBuf;

use super::draft::{Block, Draft, Target};
use super::error::{Place, Places, quote};
use super::forms::{Form, lookup, text};
use super::listener::{DEFAULT, ListenerDraft};
use super::security::Security;
use super::syntax::first_word;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Password,
    Acl,
    Sqlite,
}

impl Kind {
    /// By file name, whatever the folder and the system's suffix for a library.
    fn of(path: &str) -> Option<Self> {
        let file = path.rsplit(['/', '\\']).next()?;
        let choices = [
            ("mosquitto_password_file", Self::Password),
            ("mosquitto_acl_file", Self::Acl),
            ("mosquitto_persist_sqlite", Self::Sqlite),
        ];
        lookup(file.split('.').next()?, &choices)
    }

    /// The options that it takes. The first names its file.
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Password => &["plugin_opt_password_file"],
            Self::Acl => &["plugin_opt_acl_file"],
            Self::Sqlite => &[
                "plugin_opt_db_file",
                "plugin_opt_sync",
                "plugin_opt_flush_period",
                "plugin_opt_page_size",
            ],
        }
    }
}

pub(super) const LIBRARY: Form<Kind> = Form::line(
    "the path of `mosquitto_password_file.so`, `mosquitto_acl_file.so` or \
     `mosquitto_persist_sqlite.so` (culex cannot load C plugins)",
    Kind::of,
)
.adding_up();

pub(super) const NAMED_LIBRARY: Form<(String, Kind)> = Form::line(
    "a name, then the path of Mosquitto's password, ACL or SQLite plugin (culex cannot load C \
     plugins)",
    |line| {
        let (name, path) = first_word(line);
        Some((text(name)?, Kind::of(path)?))
    },
)
.adding_up();

pub(super) const PLUGIN_NAME: Form<String> = Form::word("a plugin's name", text).adding_up();

pub(super) const SYNC: Form<()> = Form::word("`extra`, `full`, `normal` or `off`", |word| {
    lookup(word, &[("extra", ()), ("full", ()), ("normal", ()), ("off", ())])
});

pub(super) struct Plugin {
    pub(super) place: Place,
    pub(super) places: Places,
    pub(super) kind: Kind,
    pub(super) file: Option<PathBuf>,
    /// What `plugin_load` called it.
    name: Option<String>,
}

impl Draft {
    pub(super) fn add_plugin(&mut self, kind: Kind) {
        let index = self.push_plugin(None, kind);
        match self.security_target() {
            Ok(Target::Listener(listener)) => self.attach_plugin(index, listener),
            Ok(_) => self.security.plugins.push(index),
            Err(cause) => self.fault(cause),
        }
    }

    pub(super) fn add_global_plugin(&mut self, kind: Kind) {
        let index = self.push_plugin(None, kind);
        self.security.plugins.push(index);
    }

    pub(super) fn load_plugin(&mut self, name: String, kind: Kind) {
        if self.find_plugin(&name).is_some() {
            self.fault(format!("a `plugin_load` above is called {} too", quote(&name)));
        }
        self.push_plugin(Some(name), kind);
    }

    pub(super) fn use_plugin(&mut self, name: &str) {
        let Some(index) = self.find_plugin(name) else {
            return self.fault(format!("no usable `plugin_load` above is called {}", quote(name)));
        };
        self.open().plugin = Block::At(index);
        match self.listener_target() {
            Ok(Target::Listener(listener)) => self.attach_plugin(index, listener),
            Ok(_) => {}
            Err(cause) => self.fault(cause),
        }
    }

    pub(super) fn check_plugins(&mut self) {
        for (index, plugin) in self.plugins.iter().enumerate() {
            let options = plugin.kind.options();
            for (name, place) in &plugin.places {
                if name.starts_with("plugin_opt_") && !options.contains(name) {
                    self.remarks.fault(place, format!("the plugin above has no option `{name}`"));
                }
            }
            if plugin.kind == Kind::Sqlite {
                continue;
            }
            if !plugin.places.contains_key(options[0]) {
                let cause = format!("this plugin needs a `{}` line below it", options[0]);
                self.remarks.fault(&plugin.place, cause);
            }
            let used = |listener: &ListenerDraft| listener.security.plugins.contains(&index);
            if plugin.name.is_some() && !self.listeners.iter().any(used) {
                let warning = "this plugin protects nothing, because no `plugin_use` names it";
                self.remarks.warn(&plugin.place, warning);
            }
        }
    }

    /// The password or ACL file for the listener at `place`, whose own layer is `own`.
    ///
    /// Mosquitto asks the global layer and then the listener's, and in each its plugins and then
    /// its option. A file answers every question that it is asked, so only the first has a say.
    pub(super) fn file_for(
        &mut self,
        kind: Kind,
        own: &Security,
        place: &Place,
    ) -> Option<PathBuf> {
        let mut files = [&self.security, own].into_iter().flat_map(|layer| {
            let plugins = layer.plugins.iter().map(|&index| &self.plugins[index]);
            let option = if kind == Kind::Acl { &layer.acl_file } else { &layer.password_file };
            plugins
                .filter(|plugin| plugin.kind == kind)
                .flat_map(|plugin| &plugin.file)
                .chain(option)
        });
        let first = files.next()?;
        for file in files.filter(|&file| file != first) {
            let cause = format!(
                "both {first:?} and {file:?} apply to this listener, and Mosquitto would use only \
                 the first; give the listener one file"
            );
            self.remarks.fault(place, cause);
        }
        Some(first.clone())
    }

    fn push_plugin(&mut self, name: Option<String>, kind: Kind) -> usize {
        let (index, place) = (self.plugins.len(), self.place.clone());
        self.plugins.push(Plugin { place, places: Places::new(), kind, file: None, name });
        self.open().plugin = Block::At(index);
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
