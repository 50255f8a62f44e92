//! Running one of the scripts in `tests/admin/page`, which visit the page in headless Chromium.

use std::path::Path;
use std::process::Command;

use super::{AdminBroker, HOSTILE};

pub(crate) fn visit(script: &str, broker: &AdminBroker) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let status = Command::new("node")
        .arg(root.join("tests/admin/page").join(script))
        .env("NODE_PATH", root.join("target/interop/node_modules"))
        .env("ADMIN_URL", format!("http://{}/", broker.admin))
        .env("MQTT_URL", format!("mqtt://{}", broker.culex.addresses()[0]))
        .env("TOKEN", &broker.token)
        .env("HOSTILE", HOSTILE)
        .current_dir(broker.site.path(""))
        .status();
    assert!(status.unwrap().success(), "{script} failed");
}
