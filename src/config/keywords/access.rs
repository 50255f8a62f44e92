//! The keywords for who may do what.

use crate::config::forms::*;
use crate::config::keyword::{Section, sections};
use crate::config::plugin_forms::{LIBRARY, NAMED_LIBRARY, PLUGIN_NAME};

pub(super) const SECTIONS: &[Section] = sections! {
    Works "Access" {
        /// Whether each listener has its own security options, and starts with none. It must come
        /// before all of them.
        Global per_listener_settings: BOOLEAN = "`false`",
            |file, on| file.set_per_listener_settings(on);
        /// Whether clients get in without a login that can be checked.
        Security allow_anonymous: BOOLEAN = "false; true in a file with no listener",
            |security, allow| security.allow_anonymous = Some(allow);
        /// Overrides `allow_anonymous`, either way.
        Listener listener_allow_anonymous: BOOLEAN = "as `allow_anonymous`",
            |port, allow| port.overrides.allow_anonymous = Some(allow);
        /// The users who may log in, in the format of `mosquitto_passwd`.
        Security password_file: PATH = "none",
            |security, path| security.password_file = Some(path);
        /// The [users, groups and roles](users.md) that can be changed at run time. A file that
        /// does not exist is made.
        Security users_file: PATH = "none",
            |security, path| security.users_file = Some(path);
        /// The sources of logins that are asked first. The others follow in the default order.
        Security auth_order: LOGIN_SOURCES = "jwt, users_file, password_file, auth_url",
            |security, order| security.login_order = Some(order);
        /// Who may read and write which topics. Without it or a `users_file`, everyone may.
        Security acl_file: PATH = "none",
            |security, path| security.acl_file = Some(path);
        /// Whether a retained message is sent only while its publisher may still write its topic.
        Global check_retain_source: BOOLEAN = "`false`",
            |file, on| file.settings.check_retain_source = on;
        /// Whether a client may leave its id for the broker to choose.
        Security allow_zero_length_clientid: BOOLEAN = "`true`",
            |security, allow| security.allow_zero_length_clientid = Some(allow);
        /// How the ids that the broker chooses begin.
        Security auto_id_prefix: ID_PREFIX = "`auto-`",
            |security, prefix| security.auto_id_prefix = Some(prefix);
        /// Overrides `auto_id_prefix`.
        Listener listener_auto_id_prefix: ID_PREFIX = "as `auto_id_prefix`",
            |port, prefix| port.overrides.auto_id_prefix = Some(prefix);
        /// The one prefix with which every client id must begin.
        Global clientid_prefixes: TEXT = "none",
            |file, prefix| file.settings.clientid_prefixes = Some(prefix);
        /// Whether a client's user name replaces its id. A client with none is refused.
        ListenerOrDefault use_username_as_clientid: BOOLEAN = "`false`",
            |port, on| port.listener.policy.use_username_as_clientid = on;
        /// Whether a listener for other machines opens although `hosts.deny` or `hosts.allow` has a
        /// rule that Debian's Mosquitto would obey. culex [never obeys one](security.md#hostsdeny).
        Global ignore_hosts_deny: BOOLEAN = "`false`",
            |file, on| file.hosts_access.is_ignored = on;
        /// The folder in which to look for those two files.
        Global hosts_access_dir: PATH = "/etc",
            |file, path| file.hosts_access.folder = Some(path);
    }

    Works "Plugins" {
        /// Stands for the plugin of that file name, which need not exist. It has the scope of a
        /// security option.
        NewPlugin plugin | auth_plugin: LIBRARY = "none",
            |file, kind| file.add_plugin(kind);
        /// As `plugin`, for every listener even with `per_listener_settings`.
        NewPlugin global_plugin: LIBRARY = "none",
            |file, kind| file.add_global_plugin(kind);
        /// Names a plugin, for `plugin_use`.
        NewPlugin plugin_load: NAMED_LIBRARY = "none",
            |file, (name, kind)| file.load_plugin(name, kind);
        /// Applies a plugin that is named above to the latest listener.
        NewPlugin plugin_use: PLUGIN_NAME = "none",
            |file, name| file.use_plugin(&name);
        /// The password plugin's file, as in `password_file`.
        Plugin plugin_opt_password_file | auth_opt_password_file: PATH = "none",
            |plugin, path| plugin.file = Some(path);
        /// The ACL plugin's file, as in `acl_file`.
        Plugin plugin_opt_acl_file | auth_opt_acl_file: PATH = "none",
            |plugin, path| plugin.file = Some(path);
        /// The dynamic-security plugin's file, as in `users_file`. A new one gets an administrator.
        Plugin plugin_opt_config_file | auth_opt_config_file: PATH = "none",
            |plugin, path| plugin.file = Some(path);
        /// The file whose first line is that administrator's password.
        Plugin plugin_opt_password_init_file | auth_opt_password_init_file: PATH =
            "that in `MOSQUITTO_DYNSEC_PASSWORD`, or else a random one",
            |plugin, path| plugin.password_init_file = Some(path);
        /// The SQLite plugin's database. That plugin means `persistence true`. culex cannot read
        /// the database, and does not start until it is [converted](mosquitto.md#from-sqlite).
        Plugin plugin_opt_db_file | auth_opt_db_file: PATH =
            "mosquitto.sqlite3 in `persistence_location`",
            |plugin, path| plugin.file = Some(path);
    }
};
