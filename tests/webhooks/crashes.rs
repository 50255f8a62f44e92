//! What a webhook keeps through `kill -9`.

use std::collections::HashMap;
use std::process::Command;
use std::time::{Duration, SystemTime};

use culex::QoS::{AtLeastOnce, ExactlyOnce};
use culex::client::Message;
use serde_json::Value;

use crate::shop::{Shop, has, number};
use crate::support::library::first_copies;
use crate::support::program::{PROGRAM, feed};
use crate::support::wait::eventually;
use crate::support::web::status;

/// Fails unless each number has come under one id and one time, and no id has two numbers.
#[track_caller]
fn check_ids(messages: &[Value]) {
    let (mut by_number, mut by_id) = (HashMap::new(), HashMap::new());
    for message in messages {
        assert_eq!(*by_number.entry(number(message)).or_insert(message), message);
        assert_eq!(*by_id.entry(&message["id"]).or_insert(message), message);
    }
}

#[test]
fn kills_lose_nothing_and_change_no_id() {
    let mut shop = Shop::new("persistence true\nwebhook_batch 50");
    let bad = [3, 1500, 1501, 4000];
    shop.service.answer_by(move |request| status(if has(request, &bad) { 400 } else { 200 }));
    for round in 0..8 {
        let qos = [AtLeastOnce, ExactlyOnce][round % 2];
        shop.publish(round * 600..(round + 1) * 600, qos);
        shop.broker.start_again();
    }
    shop.await_report("queued", 0);
    let numbers = shop.service.await_numbers(0);
    assert_eq!(first_copies(&numbers), Vec::from_iter((0..4800).filter(|it| !bad.contains(it))));
    assert_eq!(shop.report()["rejected"], 4);
    check_ids(&Vec::from_iter(shop.service.web.requests().iter().flat_map(|it| it.lines())));
}

#[test]
fn a_backlog_far_beyond_the_memory_for_queues_drains_in_order_after_a_kill() {
    let mut shop = Shop::new("persistence true\nqueue_budget 2M\nwebhook_batch 1000");
    shop.service.fail();
    shop.send((0..20_000).map(|number| Message::new("orders/new", format!("{number:<500}"))));
    eventually(|| !shop.service.web.requests().is_empty());
    shop.broker.start_again();
    assert_eq!(shop.report()["queued"], 20_000);
    shop.service.take_all();
    assert_eq!(shop.service.await_numbers(20_000), Vec::from_iter(0..20_000));
    check_ids(&Vec::from_iter(shop.service.web.requests().iter().flat_map(|it| it.lines())));
}

#[test]
fn a_will_that_the_restart_publishes_has_todays_date() {
    let mut shop = Shop::new("persistence true");
    let mut options = shop.broker.options("doomed");
    options.will = Some(Message::new("orders/doomed", "gone"));
    let _doomed = culex::client::Client::connect_with(options).unwrap();
    // This answer waits for the store, which then has the will.
    shop.act("POST", "/webhook/retry?name=orders");
    let before = SystemTime::now() - Duration::from_secs(1);
    shop.broker.start_again();
    let time = shop.service.await_taken(1)[0]["time"].take();
    let time = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
    assert!((before..=SystemTime::now()).contains(&time), "{time:?}");
}

#[test]
fn an_export_for_mosquitto_names_the_waiting_messages_and_has_no_subscription_to_add_more() {
    let shop = Shop::new("persistence true");
    shop.service.fail();
    shop.publish(0..3, AtLeastOnce);
    let mut export = Command::new(PROGRAM);
    export
        .current_dir(shop.broker.site.path(""))
        .args(["store", "export", "-c", "FILE", "-o", "out.db"]);
    let ran = feed(&mut export, "");
    assert!(ran.code == Some(0) && ran.err.contains("so 3 messages will wait"), "{ran:?}");
    let file = std::fs::read(shop.broker.site.path("out.db")).unwrap();
    let has = |text: &str| String::from_utf8_lossy(&file).contains(text);
    assert!(has("$webhook/orders") && has("orders/new") && !has("orders/#"));
}
