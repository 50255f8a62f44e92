//! The page, in a headless browser. Each script in `page/` is one visit to a broker of its own.

mod nginx;

use std::fs;

use self::nginx::Nginx;
use crate::support::admin::page::{visit, visit_with};
use crate::support::admin::{AdminBroker, LISTENERS, dead_bridge};
use crate::support::program::Site;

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

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_search_a_draft_and_the_place_in_a_list_are_kept() {
    visit("place.js", &AdminBroker::new("sys_interval 0"));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn long_names_that_differ_at_the_end_look_different() {
    visit("long-names.js", &AdminBroker::new("sys_interval 0"));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_new_tab_is_signed_in_at_its_address_until_one_signs_out() {
    visit("tabs.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_trace_outlasts_stop_and_back_and_leaves_room_for_more_tabs() {
    visit("trace-kept.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_plot_keeps_its_field_and_says_what_it_leaves_out() {
    visit("plot.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_publish_goes_once_and_only_its_own_answer_is_shown() {
    visit("stall.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_publish_says_who_got_it_and_a_trace_what_the_acl_withholds() {
    let site = Site::new(&format!("{LISTENERS}acl_file acl"));
    site.write("acl", "topic readwrite #\nuser outsider\ntopic read other\n");
    visit("recipients.js", &AdminBroker::on(site));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn refused_clients_are_listed_and_found_with_their_causes() {
    let listeners = [
        "users_file users.json",
        "jwt_secret_file secret",
        "certfile server.crt\nkeyfile server.key\ncafile server.crt\nrequire_certificate true",
        "protocol http_api",
    ];
    let listeners = listeners.map(|it| format!("listener 0 127.0.0.1\n{it}\n")).concat();
    let site = Site::new(&format!("per_listener_settings true\n{listeners}"));
    site.certify("localhost");
    site.write("secret", &"s".repeat(32));
    visit("refused.js", &AdminBroker::on(site));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn takeovers_are_all_counted_and_a_silent_device_is_not_seen() {
    visit("takeovers.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn backlogs_are_ranked_by_size_and_many_sessions_are_dropped_at_once() {
    visit("ranking.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn a_group_shows_its_members_and_each_loss_is_said_before_and_after() {
    visit("losses.js", &AdminBroker::new(""));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn retained_messages_are_shown_as_stored_and_deleted_by_topic_or_branch() {
    visit("retained.js", &AdminBroker::new("sys_interval 0"));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_past_day_is_charted_with_its_events() {
    let (bridge, _far_end) = dead_bridge("uplink");
    visit("history.js", &AdminBroker::new(&bridge));
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_page_works_over_tls() {
    let site = Site::new(&format!("{LISTENERS}certfile server.crt\nkeyfile server.key"));
    site.certify("localhost");
    let broker = AdminBroker::on(site);
    let url = format!("https://localhost:{}/", broker.admin.port());
    visit_with("tour.js", &broker, &[("ADMIN_URL", &url), ("NODE_EXTRA_CA_CERTS", "server.crt")]);
}

#[test]
#[ignore = "needs nginx, Chromium, Playwright and MQTT.js"]
fn the_page_works_behind_nginx_that_ends_tls() {
    let broker = AdminBroker::new("");
    broker.site.certify("localhost");
    let nginx = Nginx::start(&broker, "/", true);
    let url = format!("https://localhost:{}/", nginx.address.port());
    visit_with("tour.js", &broker, &[("ADMIN_URL", &url), ("NODE_EXTRA_CA_CERTS", "server.crt")]);
}

#[test]
#[ignore = "needs nginx, Chromium, Playwright and MQTT.js"]
fn the_page_works_behind_nginx_under_a_path() {
    let broker = AdminBroker::new("");
    let nginx = Nginx::start(&broker, "/mqtt/", false);
    visit_with("tour.js", &broker, &[("ADMIN_URL", &format!("http://{}/mqtt/", nginx.address))]);
}

#[test]
#[ignore = "needs Firefox, Playwright and MQTT.js"]
fn the_page_works_in_firefox() {
    visit_with("tour.js", &AdminBroker::new(""), &[("BROWSER_NAME", "firefox")]);
}
