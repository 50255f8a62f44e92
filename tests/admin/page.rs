//! The page, in headless Chromium. Each script in `page/` is one visit to a broker of its own.

use std::fs;

use crate::support::admin::page::visit;
use crate::support::admin::{AdminBroker, dead_bridge};

#[test]
fn every_file_of_the_page_is_built_in() {
    let broker = AdminBroker::new("");
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/admin/page")).unwrap() {
        let entry = entry.unwrap();
        let served =
            broker.request(&format!("GET /{}", entry.file_name().display()), &[], "").text();
        assert!(served == fs::read_to_string(entry.path()).unwrap(), "{entry:?}");
    }
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_link_or_the_token_signs_in_and_a_lost_broker_is_found_again() {
    visit("sign-in.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn each_view_says_what_to_do_when_it_is_empty() {
    visit("empty.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_overview_charts_warns_and_reloads() {
    let (bridge, _far_end) = dead_bridge("uplink");
    visit("overview.js", &AdminBroker::new(&bridge));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn suspended_backlogs_are_shown_with_their_misses_and_a_groups_is_dropped() {
    visit("backlogs.js", &crate::backlogs::with_suspended_backlogs());
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn devices_are_found_disconnected_and_dropped() {
    visit("devices.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_tree_is_worked_by_keyboard() {
    visit("tree.js", &AdminBroker::new("sys_interval 0"));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_topic_shows_its_values_as_they_were_sent() {
    visit("topic.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_form_publishes_text_and_bytes() {
    visit("publish.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_trace_is_followed_paused_and_bounded() {
    visit("trace.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_device_is_added_rotated_granted_and_revoked() {
    visit("users.js", &crate::users::broker());
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn an_import_names_its_bad_rows_or_offers_the_passwords() {
    visit("import.js", &crate::users::broker());
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_token_with_less_power_is_offered_only_what_it_may_do() {
    visit("tokens.js", &crate::users::broker());
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn markup_stays_text_and_long_names_fit_a_phone() {
    visit("markup.js", &AdminBroker::new(""));
}
