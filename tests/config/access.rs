//! Which security options reach which listener.

use std::path::PathBuf;

use crate::{anonymous, load, refused};

const PASSWORDS: &str = "/usr/lib/mosquitto_password_file.so";
const ACL: &str = "mosquitto_acl_file.so";

/// Each listener's password and ACL file, as `PASSWORDS+ACL`.
fn files(contents: &str) -> Vec<String> {
    let name = |path: Option<PathBuf>| path.unwrap_or_default().display().to_string();
    let listeners = load(contents).listeners.into_iter();
    listeners.map(|it| format!("{}+{}", name(it.password_file), name(it.acl_file))).collect()
}

#[test]
fn a_listener_refuses_anonymous_clients_unless_told_otherwise() {
    assert_eq!(anonymous("listener 1883"), [false]);
    assert_eq!(anonymous("allow_anonymous true\nlistener 1\nlistener 2"), [true, true]);
}

#[test]
fn the_last_allow_anonymous_rules_every_listener_without_its_own() {
    let file = "listener 1\nallow_anonymous true\nlistener 2\nallow_anonymous false";
    assert_eq!(anonymous(file), [false, false]);
    let file = "listener 1\nlistener_allow_anonymous false\nlistener 2\nallow_anonymous true";
    assert_eq!(anonymous(file), [false, true]);
    let file = "listener 1\nlistener 2\nlistener_allow_anonymous true\nallow_anonymous false";
    assert_eq!(anonymous(file), [false, true]);
}

#[test]
fn the_last_file_rules_every_listener() {
    let file = "listener 1\npassword_file a\nacl_file b\nlistener 2\npassword_file c";
    assert_eq!(files(file), ["c+b", "c+b"]);
}

#[test]
fn with_per_listener_settings_each_listener_starts_blank() {
    let file = "per_listener_settings true
                listener 1\nallow_anonymous true\nacl_file a
                listener 2\npassword_file b
                listener 3\nlistener_allow_anonymous false\nallow_anonymous true";
    assert_eq!(files(file), ["+a", "b+", "+"]);
    assert_eq!(anonymous(file), [true, false, false]);
}

#[test]
fn with_per_listener_settings_no_security_option_is_lost() {
    refused("acl_file a\nper_listener_settings true", 2, "must come before 1");
    let above = |line| format!("per_listener_settings true\n{line}\nlistener 1");
    for line in ["acl_file a", "password_file a", "allow_anonymous true"] {
        refused(&above(line), 2, "must stand below the `listener`");
    }
    assert_eq!(anonymous(&above("allow_anonymous false")), [false]);
    assert_eq!(files(&above("port 2\nacl_file a")), ["+", "+a"]);
    assert_eq!(files("per_listener_settings true\nacl_file a"), ["+a"]);
    assert_eq!(anonymous("per_listener_settings true\nallow_anonymous false"), [false]);
}

#[test]
fn the_password_and_acl_plugins_mean_the_options() {
    let plugins = format!(
        "auth_plugin {PASSWORDS}\nauth_opt_password_file a\nplugin {ACL}\nplugin_opt_acl_file b"
    );
    assert_eq!(load(&plugins), load("password_file a\nacl_file b"));
    assert_eq!(files(&format!("listener 1\n{plugins}\nlistener 2")), ["a+b", "a+b"]);

    let own = format!("per_listener_settings true\nlistener 1\n{plugins}\nlistener 2");
    assert_eq!(files(&own), ["a+b", "+"]);
    assert_eq!(files(&own.replace("\nplugin ", "\nglobal_plugin ")), ["a+b", "+b"]);
}

#[test]
fn plugin_use_applies_a_named_plugin_to_one_listener() {
    let file = format!(
        "plugin_load staff {PASSWORDS}\nplugin_load rules {ACL}\nplugin_opt_acl_file b
         listener 1\nplugin_use staff\nplugin_opt_password_file a\nplugin_use rules
         listener 2\nplugin_use rules\nlistener 3"
    );
    assert_eq!(files(&file), ["a+b", "+b", "+"]);
    refused("listener 1\nplugin_use staff", 2, "no usable `plugin_load`");
    let early = format!("plugin_load a {ACL}\nplugin_opt_acl_file b\nplugin_use a\nlistener 1");
    refused(&early, 3, "must stand below the `listener`");
}

#[test]
fn a_file_that_another_would_shadow_is_refused() {
    let file = format!("plugin_load a {ACL}\nplugin_opt_acl_file own\nlistener 1\nplugin_use a");
    refused(&format!("{file}\nacl_file shared"), 3, r#"both "shared" and "own" apply"#);
    assert_eq!(files(&format!("{file}\nacl_file own")), ["+own"]);
}

#[test]
fn a_plugin_that_would_not_protect_as_meant_is_refused() {
    refused("auth_plugin go-auth.so\nauth_opt_backends files", 1, "cannot load C plugins");
    refused("plugin_load a /lib/mosquitto_sparkplug_aware.so", 1, "cannot load C plugins");
    refused(&format!("plugin {ACL}"), 1, "needs a `plugin_opt_acl_file`");
    refused("plugin_opt_acl_file a", 1, "below a `plugin` line");
    let wrong = format!("plugin {ACL}\nplugin_opt_acl_file a\nplugin_opt_password_file b");
    refused(&wrong, 3, "has no option");
}
