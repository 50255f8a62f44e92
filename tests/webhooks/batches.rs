//! Several messages in one request.

use culex::QoS::AtLeastOnce;
use culex::client::Message;

use crate::shop::{Shop, has};
use crate::support::admin::column;
use crate::support::wait::eventually;
use crate::support::web::{WebRequest, status};

/// A shop with this many messages at hand, whose first batch has failed.
fn with_backlog(lines: &str, count: usize) -> Shop {
    let shop = Shop::new(lines);
    shop.service.fail();
    shop.publish(0..count, AtLeastOnce);
    eventually(|| shop.report()["failed_requests"] != 0);
    shop
}

#[test]
fn a_batch_is_json_lines_and_ignores_the_window_of_devices() {
    let shop = with_backlog("webhook_batch 500\nmax_inflight_messages 20\npersistence true", 5000);
    shop.service.take_all();
    assert_eq!(shop.service.await_numbers(5000), Vec::from_iter(0..5000));
    let requests = shop.service.web.requests();
    assert_eq!(requests.iter().map(|it| it.lines().len()).max(), Some(500));
    let is_lines = |it: &WebRequest| it.header("content-type") == Some("application/x-ndjson");
    assert!(requests.iter().all(|it| is_lines(it) && it.text.ends_with("}\n")));
}

#[test]
fn a_batchs_id_stands_for_its_body() {
    let shop = with_backlog("webhook_batch 100", 1000);
    let attempts = std::sync::atomic::AtomicUsize::new(0);
    shop.service.answer_by(move |request| {
        match attempts.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            1 | 2 => status(502),
            _ => status(if has(request, &[500]) { 400 } else { 200 }),
        }
    });
    shop.service.await_taken(999);
    let (requests, mut repeats) = (shop.service.web.requests(), 0);
    for (at, request) in requests.iter().enumerate() {
        for earlier in &requests[..at] {
            let is_repeat = request.header("webhook-id") == earlier.header("webhook-id");
            assert_eq!(is_repeat, request.text == earlier.text);
            repeats += usize::from(is_repeat && request.lines().len() > 1);
        }
    }
    assert!(repeats > 0);
}

#[test]
fn only_the_messages_to_blame_are_set_aside() {
    let (shop, bad) = (with_backlog("webhook_batch 100", 1000), [0, 137, 138, 999]);
    shop.service.answer_by(move |request| status(if has(request, &bad) { 422 } else { 200 }));
    let good = Vec::from_iter((0..1000).filter(|number| !bad.contains(number)));
    assert_eq!(shop.service.await_numbers(996), good);
    shop.await_report("queued", 0);
    let rejected = shop.broker.get("/webhook/rejected?name=orders");
    assert_eq!(column(&rejected, "reason"), ["422 Unprocessable Entity"; 4]);
    assert_eq!(rejected["items"][1]["payload"]["text"], "137");
}

#[test]
fn a_service_with_a_small_limit_on_bodies_gets_smaller_batches() {
    let shop = with_backlog("webhook_batch 1000", 1000);
    shop.service.answer_by(|request| status(if request.text.len() > 4096 { 413 } else { 200 }));
    assert_eq!(shop.service.await_numbers(1000), Vec::from_iter(0..1000));
    assert_eq!(shop.report()["rejected"], 0);
}

#[test]
fn large_messages_go_alone() {
    let shop = with_backlog("webhook_batch 1000\npersistence true", 1);
    let large =
        |number: usize| Message::new("orders/new", number.to_string() + &" ".repeat(1 << 20));
    shop.send((1..12).map(large));
    shop.service.take_all();
    assert_eq!(shop.service.await_numbers(12), Vec::from_iter(0..12));
    assert!(shop.service.web.requests().iter().all(|request| request.lines().len() == 1));
}
