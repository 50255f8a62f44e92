//! The messages that are set aside, and what an operator can do with them.

use culex::QoS::{AtLeastOnce, AtMostOnce};
use culex::client::Message;
use serde_json::{Value, json};

use crate::shop::{Shop, fleeting, has, outlast_fleeting};
use crate::support::admin::page::visit;
use crate::support::admin::{HOSTILE, column};
use crate::support::library::send;
use crate::support::program::feed;
use crate::support::wait::eventually;
use crate::support::web::{response, status};

/// A shop that has set aside all of this many messages.
fn with_rejected(lines: &str, count: usize) -> Shop {
    let shop = Shop::new(lines);
    shop.service.answer_by(|_| status(400));
    shop.publish(0..count, AtLeastOnce);
    shop.await_report("rejected", count);
    shop
}

fn ctl(shop: &Shop, args: &[&str]) -> String {
    feed(&mut shop.broker.ctl(&[&["webhooks"], args].concat()), "").ok()
}

#[test]
fn a_rejected_message_blocks_nothing_outlasts_a_kill_and_can_be_sent_again() {
    let mut shop = Shop::new("persistence true");
    shop.service.answer_by(|request| match has(request, &[1]) {
        true => response(400, "", "no such\r\n\x1b[1mcustomer"),
        false => status(200),
    });
    shop.publish(0..3, AtMostOnce);
    assert_eq!(shop.service.await_numbers(2), [0, 2]);
    shop.broker.culex.await_line("Webhook orders sets a message aside, on orders/new: 400");
    shop.await_report("queued", 0);
    // Its answer waits for the store.
    shop.act("POST", "/webhook/retry?name=orders");
    shop.broker.start_again();

    let first = shop.service.web.requests()[1].body.clone();
    let listing = shop.broker.get("/webhook/rejected?name=orders");
    let item = &listing["items"][0];
    assert_eq!(
        (&listing["total"], &item["id"], &item["qos"]),
        (&json!(1), &first["id"], &json!(0))
    );
    assert_eq!(item["reason"], "400 Bad Request: no such   [1mcustomer");
    assert!(ctl(&shop, &["rejected", "orders"]).contains(first["id"].as_str().unwrap()));
    assert!(shop.broker.get("/status")["warnings"].to_string().contains("set 1 messages aside"));
    assert_eq!(
        shop.broker.metric(r#"culex_webhook_rejected_messages{webhook="orders"}"#),
        Some(1.0)
    );

    shop.service.take_all();
    assert_eq!(ctl(&shop, &["resend", "orders"]), "Resending 1 messages.\n");
    assert_eq!(shop.service.await_taken(3)[2], first);
    eventually(|| shop.broker.get("/status")["offline"] == 0 && shop.report()["queued"] == 0);
    assert_eq!(ctl(&shop, &["rejected", "orders"]), "No message is set aside.\n");
    assert_eq!(
        (&shop.report()["missed"], &shop.broker.get("/status")["warnings"]),
        (&json!(0), &json!([]))
    );
}

#[test]
fn more_than_are_in_view_are_resent_in_order_and_only_once_each() {
    let shop = with_rejected("persistence true\nwebhook_batch 100", 2500);
    let listing = shop.broker.get("/webhook/rejected?name=orders&limit=1000");
    assert_eq!((column(&listing, "id").len(), &listing["total"]), (1000, &json!(2500)));

    shop.service.answer_by(|request| status(if has(request, &[7]) { 400 } else { 200 }));
    assert_eq!(shop.act("POST", "/webhook/resend?name=orders")["resending"], 2500);
    let expected = Vec::from_iter((0..2500).filter(|&number| number != 7));
    assert_eq!(shop.service.await_numbers(2499), expected);
    shop.await_report("queued", 0);
    assert_eq!((&shop.report()["rejected"], &shop.report()["resending"]), (&json!(1), &json!(0)));
}

#[test]
fn one_message_or_all_are_resent_or_discarded() {
    let shop = with_rejected("", 5);
    let listing = shop.broker.get("/webhook/rejected?name=orders");
    let ids = column(&listing, "id");
    shop.service.take_all();
    assert_eq!(ctl(&shop, &["resend", "orders", ids[3]]), "Resending 1 messages.\n");
    assert_eq!(shop.service.await_numbers(1), [3]);
    assert_eq!(ctl(&shop, &["discard", "orders", ids[1]]), "Discarded 1 messages.\n");
    assert_eq!(
        column(&shop.broker.get("/webhook/rejected?name=orders"), "id"),
        [ids[0], ids[2], ids[4]]
    );
    for path in
        [format!("/webhook/resend?name=orders&id={}", ids[1]), "/webhook/resend?name=x".into()]
    {
        assert_eq!(shop.broker.call("POST", &path, Value::Null).0, 404);
    }

    assert_eq!(ctl(&shop, &["discard", "orders"]), "Discarded 3 messages.\n");
    assert_eq!((&shop.report()["rejected"], &shop.report()["missed"]), (&json!(0), &json!(4)));
    assert_eq!(shop.service.taken().len(), 1);
}

#[test]
fn a_message_that_has_been_listed_still_expires() {
    let shop = with_rejected("", 1);
    shop.send([fleeting(1)]);
    eventually(|| shop.service.web.requests().len() == 2 && shop.report()["queued"] == 0);
    shop.broker.get("/webhook/rejected?name=orders");
    outlast_fleeting();
    eventually(|| shop.broker.get("/webhook/rejected?name=orders")["total"] == 1);
    assert_eq!(shop.report()["missed"], 1);
}

#[test]
fn an_operator_skips_a_message_on_which_the_service_crashes() {
    let shop = Shop::new("webhook_batch 8");
    assert_eq!(shop.broker.call("POST", "/webhook/skip?name=orders", Value::Null).0, 404);
    shop.service.answer_by(|request| status(if has(request, &[5]) { 500 } else { 200 }));
    shop.publish(0..8, AtLeastOnce);
    // Batches that keep failing get smaller, until the message that is to blame is the first.
    eventually(|| {
        shop.act("POST", "/webhook/retry?name=orders");
        shop.report()["delivered"] == 5 && shop.report()["error"].is_string()
    });
    assert!(ctl(&shop, &[]).contains("failing: it answers 500"));
    assert!(ctl(&shop, &["skip", "orders"]).ends_with(", on orders/new.\n"));
    assert_eq!(shop.service.await_numbers(7), [0, 1, 2, 3, 4, 6, 7]);
    let item = &shop.broker.get("/webhook/rejected?name=orders")["items"][0];
    assert_eq!(
        item["reason"],
        "skipped by an administrator, as it answers 500 Internal Server Error"
    );
}

#[test]
fn with_no_room_to_set_more_aside_the_queue_waits() {
    let shop = Shop::new("queue_budget 1M");
    shop.service.answer_by(|_| status(400));
    let padded = |number| Message::new("orders/new", format!("{number:<4000}"));
    let till = shop.broker.client("till");
    std::thread::scope(|scope| {
        scope.spawn(|| send(&till, (0..300).map(padded)));
        shop.await_report("error", "there is no room to set a rejected message aside");
        shop.service.take_all();
        eventually(|| {
            shop.act("POST", "/webhook/resend?name=orders");
            shop.service.taken().len() == 300
        });
    });
    assert_eq!(shop.report()["missed"], 0);
}

/// A shop whose service has been mended since it filled both sessions, and the queue was suspended.
fn with_both_sessions_full() -> Shop {
    let shop = Shop::new("queue_budget 1M");
    shop.service.answer_by(|_| status(400));
    let live = shop.broker.client("live");
    live.subscribe("orders/#").wait().ok().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| live.messages().take(400).count());
        let till = shop.broker.client("till");
        (0..40).for_each(|_| send(&till, vec![Message::new("orders/new", [b'x'; 4000]); 10]));
    });
    shop.await_report("suspended", true);
    shop.await_report("error", "there is no room to set a rejected message aside");
    shop.service.take_all();
    shop
}

#[test]
fn a_retry_gets_a_suspended_queue_past_a_message_with_no_room_aside() {
    let shop = with_both_sessions_full();
    shop.act("POST", "/webhook/resend?name=orders");
    shop.act("POST", "/webhook/retry?name=orders");
    assert_eq!(shop.report()["error"], Value::Null);
    shop.await_report("rejected", 0);
    shop.await_report("queued", 0);
    let missed = shop.report()["missed"].as_u64().unwrap() as usize;
    assert_eq!(shop.service.taken().len() + missed, 400);
}

#[test]
fn a_message_with_no_room_aside_is_posted_again_unasked() {
    let shop = with_both_sessions_full();
    shop.await_report("queued", 0);
    assert_eq!(shop.report()["suspended"], false);
}

#[test]
fn a_message_that_a_cap_drops_is_not_said_to_be_set_aside() {
    let shop = with_rejected("max_queued_messages 2", 2);
    shop.service.fail();
    shop.publish(2..3, AtLeastOnce);
    shop.await_report("next_topic", "orders/new");
    assert!(ctl(&shop, &["skip", "orders"]).starts_with("Dropped "));
    assert_eq!(shop.report()["rejected"], 2);
}

#[test]
#[ignore = "needs Chromium, Playwright and MQTT.js"]
fn the_page_shows_a_webhook_and_acts_on_its_messages() {
    let shop = Shop::new("");
    let is_resent = std::sync::Mutex::new(std::collections::HashSet::new());
    shop.service.answer_by(move |request| match request.body["payload"].as_str().unwrap() {
        "crash" => status(500),
        _ if is_resent.lock().unwrap().insert(request.text.clone()) => response(400, "", HOSTILE),
        _ => status(200),
    });
    visit("webhook.js", &shop.broker);
    let taken = shop.service.taken();
    assert_eq!(Vec::from_iter(taken.iter().map(|it| &it["topic"])), ["orders/2", "orders/3"]);
}
