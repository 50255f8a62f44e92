//! Adding, changing and removing a webhook while the broker runs.

use std::sync::{Mutex, mpsc};

use culex::QoS::AtLeastOnce;
use serde_json::{Value, json};

use crate::shop::{Service, Shop};
use crate::support::admin::LISTENERS;
use crate::support::library::{numbered, send};
use crate::support::wait::eventually;
use crate::support::web::{response, status};

#[test]
fn a_new_url_gets_the_backlog_at_once() {
    let (shop, next) = (Shop::new(""), Service::new());
    shop.service.answer_by(|_| response(503, "Retry-After: 3600\r\n", ""));
    shop.publish(0..10, AtLeastOnce);
    shop.await_report("failed_requests", 1);
    shop.reload(&shop.service.block());
    shop.reload(&format!("{}webhook_batch 4", next.block()));
    assert_eq!(next.await_numbers(10), Vec::from_iter(0..10));
    assert_eq!(shop.service.web.requests().len(), 1, "a reload that changes nothing ends no wait");
}

#[test]
fn a_request_that_is_under_way_is_not_repeated() {
    let shop = Shop::new("");
    let (release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    shop.service
        .answer_by(move |_| held.lock().unwrap().recv().map_or(status(200), |()| status(200)));
    shop.publish(0..3, AtLeastOnce);
    eventually(|| shop.service.web.requests().len() == 1);
    shop.reload(&format!("{}webhook_timeout 40s", shop.service.block()));
    drop(release);
    shop.await_report("queued", 0);
    assert_eq!(shop.service.await_numbers(3), [0, 1, 2]);
}

#[test]
fn the_old_urls_last_answer_is_not_held_against_the_new_one() {
    for answer in [response(503, "Retry-After: 3600\r\n", ""), status(400)] {
        let (shop, next) = (Shop::new(""), Service::new());
        let (release, held) = mpsc::channel::<()>();
        let held = Mutex::new(held);
        shop.service.answer_by(move |_| {
            _ = held.lock().unwrap().recv();
            answer.clone()
        });
        shop.publish(0..3, AtLeastOnce);
        eventually(|| shop.service.web.requests().len() == 1);
        shop.reload(&next.block());
        drop(release);
        assert_eq!(next.await_numbers(3), [0, 1, 2]);
        assert!(!shop.broker.culex.log.contains("cannot deliver"));
    }
}

#[test]
fn new_topics_hold_from_the_reload_on_even_during_an_outage() {
    let shop = Shop::new("persistence true");
    shop.service.fail();
    shop.publish(0..5000, AtLeastOnce);
    shop.send([numbered("returns/old", 9999, AtLeastOnce).retained()]);
    for filter in ["stock/#", "returns/#"] {
        shop.reload(&shop.service.block().replace("orders/#", filter));
    }
    let topics = ["orders/new", "stock/new", "returns/new"];
    shop.send((5000..).zip(topics).map(|(number, topic)| numbered(topic, number, AtLeastOnce)));
    shop.service.take_all();
    shop.await_report("queued", 0);
    assert_eq!(shop.service.await_numbers(5001), Vec::from_iter((0..5000).chain([5002])));
}

#[test]
fn a_topic_is_replaced_without_a_gap_while_the_session_budget_is_used_up() {
    let shop = Shop::new("session_budget 1M");
    let mut crowd = Vec::new();
    for number in 0.. {
        let client = shop.broker.client(&format!("device-{number}"));
        let takes = |at| client.subscribe(format!("{number}/{at}/{:900}", "")).wait().ok().is_ok();
        let granted = (0..100).take_while(|&at| takes(at)).count();
        crowd.push(client);
        if granted < 100 {
            break;
        }
    }
    let long = format!("/+\ntopic {}", "long".repeat(5000));
    shop.reload(&format!("{}session_budget 1M", shop.service.block().replace("/#", &long)));
    eventually(|| shop.broker.get("/client?id=%24webhook/orders")["subscriptions"] == 2);
    drop(crowd);
    shop.publish(0..3, AtLeastOnce);
    assert_eq!(shop.service.await_numbers(3), [0, 1, 2]);
}

#[test]
fn a_removed_webhook_keeps_what_it_has_and_gets_no_more() {
    let mut shop = Shop::new("persistence true");
    shop.service.fail();
    shop.publish(0..3, AtLeastOnce);
    shop.reload("persistence true");
    shop.publish(3..6, AtLeastOnce);
    shop.broker.start_again();
    assert!(
        shop.broker.culex.log.contains("Webhook orders is not configured. Its 3 messages wait")
    );
    shop.publish(6..9, AtLeastOnce);
    assert_eq!(
        (&shop.report()["configured"], &shop.report()["queued"]),
        (&json!(false), &json!(3))
    );

    shop.service.take_all();
    shop.reload(&format!("persistence true\n{}", shop.service.block()));
    shop.publish(9..10, AtLeastOnce);
    assert_eq!(shop.service.await_numbers(4), [0, 1, 2, 9]);

    shop.await_report("queued", 0);
    shop.reload("persistence true");
    assert_eq!((shop.report(), &shop.broker.get("/status")["offline"]), (Value::Null, &json!(0)));
}

#[test]
fn the_sessions_of_a_removed_webhook_can_be_dropped() {
    let shop = Shop::new("");
    shop.service.answer_by(|_| status(400));
    shop.publish(0..2, AtLeastOnce);
    shop.await_report("rejected", 2);
    shop.reload("");
    shop.act("DELETE", "/client?id=$webhook/orders");
    assert_eq!(shop.report(), Value::Null);
}

#[test]
fn a_reload_with_a_bad_secret_changes_nothing() {
    let shop = Shop::new("");
    shop.broker.site.write("secret", "hunter2");
    let lines = format!("{LISTENERS}{}webhook_secret_file secret", shop.service.block());
    shop.broker.site.write("FILE", &lines);
    let (code, answer) = shop.broker.call("POST", "/reload", Value::Null);
    assert!(
        code == 409 && answer.to_string().contains("webhook_secret_file secret: line 1"),
        "{answer}"
    );
    shop.publish(0..1, AtLeastOnce);
    assert_eq!(shop.service.await_numbers(1), [0]);
}

#[test]
fn a_topic_that_the_broker_refuses_is_reported_and_tried_again() {
    let shop = Shop::new("topic returns/#\nmax_subscriptions 1");
    eventually(|| shop.report()["error"].to_string().contains("max_subscriptions"));
    shop.reload(&format!("{}topic returns/#", shop.service.block()));
    shop.await_report("error", Value::Null);
    shop.send([numbered("returns/new", 1, AtLeastOnce)]);
    assert_eq!(shop.service.await_numbers(1), [1]);
}

#[test]
fn clients_that_fill_the_limits_keep_no_webhook_out() {
    let (shop, limits) = (Shop::new(""), "global_max_clients 1\nglobal_max_connections 1\n");
    shop.reload(limits);
    let till = shop.broker.client("till");
    shop.reload(&format!("{limits}{}", shop.service.block()));
    send(&till, [numbered("orders/new", 1, AtLeastOnce)]);
    assert_eq!(shop.service.await_numbers(1), [1]);
}
