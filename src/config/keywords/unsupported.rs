//! Mosquitto's keywords for what culex does not have. Each description is also the message.

use crate::config::bridge_forms::TCP_KEEP_ALIVE;
use crate::config::forms::*;
use crate::config::keyword::{Section, sections};
use crate::config::plugin_forms::SYNC;

pub(super) const SECTIONS: &[Section] = sections! {
    Ignored "Ignored, with a notice" {
        /// TCP_NODELAY is always on.
        Global set_tcp_nodelay: BOOLEAN = "";
        /// Expired retained messages are removed without it.
        Global retain_expiry_interval: INTEGER = "";
        /// It tunes a library that culex does not use.
        Global websockets_log_level: INTEGER = "";
        /// There is no `$CONTROL/broker` API. The one for users needs no switch.
        Global enable_control_api: BOOLEAN = "";
        /// Messages are sent again only after a reconnect.
        Global retry_interval: TEXT = "";
        /// DHE uses a standard group that suits the key.
        Listener dhparamfile: PATH = "";
        /// Keys are always read as PEM.
        Listener tls_keyform: KEY_FORM = "";
        /// The files in that folder are not served.
        Listener http_dir: PATH = "";
        /// It concerns only C plugins.
        Plugin auth_plugin_deny_special_chars: BOOLEAN = "";
        /// It tunes SQLite, which culex does not use.
        Plugin plugin_opt_sync | auth_opt_sync: SYNC = "";
        /// It tunes SQLite, which culex does not use.
        Plugin plugin_opt_flush_period | auth_opt_flush_period: INTEGER = "";
        /// It tunes SQLite, which culex does not use.
        Plugin plugin_opt_page_size | auth_opt_page_size: INTEGER = "";
        /// A bridge needs no login on its own broker.
        Bridge local_username: TEXT = "";
        /// A bridge needs no login on its own broker.
        Bridge local_password: SECRET = "";
        /// MQTT's own keep-alive finds a dead link.
        Bridge bridge_tcp_keepalive: TCP_KEEP_ALIVE = "";
        /// MQTT's own keep-alive finds a dead link.
        Bridge bridge_tcp_user_timeout: INTEGER = "";
        /// A bridge uses no topic aliases.
        Bridge bridge_max_topic_alias: SHORT = "";
    }

    Refused "Refused" {
        /// culex has no OpenSSL engines. Use a `keyfile` in PEM.
        Listener tls_engine: NAME = "";
        /// culex has no OpenSSL engines. Use a `keyfile` in PEM.
        Listener tls_engine_kpass_sha1: SECRET = "";
    }
};
