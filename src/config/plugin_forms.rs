//! The forms that only a plugin's values take. Four of Mosquitto 2.1's plugins stand for something
//! that culex has built in.

use super::forms::{Form, lookup, text};
use super::syntax::first_word;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PluginKind {
    Password,
    Acl,
    Sqlite,
    DynamicSecurity,
}

impl PluginKind {
    /// By file name, whatever the folder and the system's suffix for a library.
    fn of(path: &str) -> Option<Self> {
        let file = path.rsplit(['/', '\\']).next()?;
        let choices = [
            ("mosquitto_password_file", Self::Password),
            ("mosquitto_acl_file", Self::Acl),
            ("mosquitto_persist_sqlite", Self::Sqlite),
            ("mosquitto_dynamic_security", Self::DynamicSecurity),
        ];
        lookup(file.split('.').next()?, &choices)
    }

    /// The options that this plugin takes. The first names its file.
    pub(super) fn options(self) -> &'static [&'static str] {
        match self {
            Self::Password => &["plugin_opt_password_file"],
            Self::Acl => &["plugin_opt_acl_file"],
            Self::DynamicSecurity => &["plugin_opt_config_file", "plugin_opt_password_init_file"],
            Self::Sqlite => &[
                "plugin_opt_db_file",
                "plugin_opt_sync",
                "plugin_opt_flush_period",
                "plugin_opt_page_size",
            ],
        }
    }
}

pub(super) const LIBRARY: Form<PluginKind> = Form::line(
    "the path of `mosquitto_password_file.so`, `mosquitto_acl_file.so`, \
     `mosquitto_dynamic_security.so` or `mosquitto_persist_sqlite.so` (culex cannot load C plugins)",
    PluginKind::of,
)
.adding_up();

pub(super) const NAMED_LIBRARY: Form<(String, PluginKind)> = Form::line(
    "a name, then the path of Mosquitto's password, ACL, dynamic-security or SQLite plugin (culex \
     cannot load C plugins)",
    |line| {
        let (name, path) = first_word(line);
        Some((text(name)?, PluginKind::of(path)?))
    },
)
.adding_up();

pub(super) const PLUGIN_NAME: Form<String> = Form::word("a plugin's name", text).adding_up();

pub(super) const SYNC: Form<()> = Form::word("`extra`, `full`, `normal` or `off`", |word| {
    lookup(word, &[("extra", ()), ("full", ()), ("normal", ()), ("off", ())])
});
