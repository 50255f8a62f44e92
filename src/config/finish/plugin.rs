//! The rules for plugins, and which files of passwords, users and ACLs each listener gets.

use std::path::PathBuf;

use crate::config::draft::{Draft, ListenerDraft, Security};
use crate::config::error::Position;
use crate::config::forms::Protocol;
use crate::config::plugin_forms::PluginKind;
use crate::server::{Listener, StartError};
use crate::users::UsersFile;

impl Draft {
    pub(super) fn check_plugins(&mut self) {
        for (index, plugin) in self.plugins.iter().enumerate() {
            let options = plugin.kind.options();
            for (name, position) in &plugin.positions {
                if name.starts_with("plugin_opt_") && !options.contains(name) {
                    self.remarks
                        .fault(position, format!("the plugin above has no option `{name}`"));
                }
            }
            if plugin.kind == PluginKind::Sqlite {
                continue;
            }
            if !plugin.positions.contains_key(options[0]) {
                let cause = format!("this plugin needs a `{}` line below it", options[0]);
                self.remarks.fault(&plugin.position, cause);
            }
            let used = |listener: &ListenerDraft| listener.security.plugins.contains(&index);
            if plugin.name.is_some() && !self.listeners.iter().any(used) {
                let warning = "this plugin protects nothing, because no `plugin_use` names it";
                self.remarks.warn(&plugin.position, warning);
            }
        }
    }

    /// The file of users for a listener whose own layer is `own`.
    pub(super) fn users_file_for(
        &mut self,
        own: &Security,
        position: &Position,
    ) -> Option<UsersFile> {
        let path = self.file_for(PluginKind::DynamicSecurity, own, position)?;
        Some(match self.plugins.iter().find(|plugin| plugin.file.as_ref() == Some(&path)) {
            Some(plugin) => UsersFile::of_plugin(path, plugin.password_init_file.clone()),
            None => UsersFile::new(path),
        })
    }

    pub(super) fn check_users_files(&mut self, listeners: &[(Listener, ListenerDraft)]) {
        let mut first = None;
        for (listener, draft) in listeners.iter().filter(|it| it.1.protocol != Protocol::HttpApi) {
            let Some(file) = &listener.users_file else { continue };
            if *first.get_or_insert(file) != file {
                self.remarks.fault(&draft.position, StartError::SecondUsersFile.to_string());
            } else if listener.password_file.is_some() && listener.acl_file.is_none() {
                let warning = "the users of this listener's `password_file` may do only what their \
                               roles allow; give them roles, or rules in an `acl_file`";
                self.remarks.warn(&draft.position, warning);
            }
        }
    }

    /// The file of one kind for the listener at `position`, whose own layer is `own`.
    ///
    /// Mosquitto asks the global layer and then the listener's, and in each layer the plugins and
    /// then the option. A file answers every question that it is asked, so only the first file
    /// counts.
    pub(super) fn file_for(
        &mut self,
        kind: PluginKind,
        own: &Security,
        position: &Position,
    ) -> Option<PathBuf> {
        let mut files = [&self.security, own].into_iter().flat_map(|layer| {
            let plugins = layer.plugins.iter().map(|&index| &self.plugins[index]);
            let option = match kind {
                PluginKind::Acl => &layer.acl_file,
                PluginKind::DynamicSecurity => &layer.users_file,
                PluginKind::Password | PluginKind::Sqlite => &layer.password_file,
            };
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
            self.remarks.fault(position, cause);
        }
        Some(first.clone())
    }
}
