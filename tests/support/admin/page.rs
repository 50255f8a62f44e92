//! Running one of the scripts in `tests/admin/page`, which visit the page in a headless browser.

use std::path::Path;
use std::process::Command;

use super::{AdminBroker, HOSTILE};

pub(crate) fn visit(script: &str, broker: &AdminBroker) {
    visit_with(script, broker, &[]);
}

/// `settings` are variables for the script, such as another `ADMIN_URL` or `BROWSER_NAME`.
pub(crate) fn visit_with(script: &str, broker: &AdminBroker, settings: &[(&str, &str)]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let urls = Vec::from_iter(broker.culex.addresses().iter().map(|it| format!("mqtt://{it}")));
    let status = Command::new("node")
        .arg(root.join("tests/admin/page").join(script))
        .env("NODE_PATH", root.join("target/interop/node_modules"))
        .env("ADMIN_URL", format!("http://{}/", broker.admin))
        .env("MQTT_URL", &urls[0])
        .env("MQTT_URLS", urls.join(" "))
        .env("BROKER_PID", broker.culex.child.id().to_string())
        .env("TOKEN", &broker.token)
        .env("HOSTILE", HOSTILE)
        .envs(settings.iter().copied())
        .current_dir(broker.site.path(""))
        .status();
    assert!(status.unwrap().success(), "{script} failed");
}
