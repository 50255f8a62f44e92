//! A store that an earlier build has written.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::shop::{Service, Shop};
use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::program::Site;

/// The store has a message that is set aside, and a retained one that waits for the webhook.
#[test]
fn format_2_has_its_ids_reasons_and_times() {
    const LOG: &str = "00000001-82aea143.log";
    let service = Service::new();
    let site = Site::new(&format!("{LISTENERS}persistence true\n{}", service.block()));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/webhooks/fixtures/format-2");
    let log = format!("mosquitto.db.culex/{LOG}");
    fs::create_dir(site.path("mosquitto.db.culex")).unwrap();
    fs::copy(fixture.join(LOG), site.path(&log)).unwrap();
    site.set_mode("mosquitto.db.culex", 0o777);
    site.set_mode(&log, 0o666);
    let shop = Shop { broker: AdminBroker::on(site), service };

    let queued = json!({
        "id": "01a2d580-a72e-7e44-a7d3-37fb661ac3c9",
        "time": "2027-01-02T08:25:08.142Z",
        "topic": "orders/2",
        "qos": 2,
        "retain": true,
        "payload": "good",
        "properties": {"content_type": "text/plain"},
    });
    assert_eq!(shop.service.await_taken(1), [queued]);
    let rejected = &shop.broker.get("/webhook/rejected?name=orders")["items"][0];
    assert_eq!(rejected["id"], "01a2d580-a728-7e44-a7d3-37fb661ac3c8");
    assert_eq!(rejected["reason"], "422 Unprocessable Entity: no");
    let retained = &shop.broker.get("/retained?filter=orders/2")["items"][0];
    assert_eq!(retained["retained_at"], 1_798_878_308_142_u64);
}
