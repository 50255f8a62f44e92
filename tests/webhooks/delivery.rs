//! What a request holds, and what follows from its answer.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};

use culex::QoS::{AtLeastOnce, AtMostOnce, ExactlyOnce};
use culex::client::{Client, Message};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shop::{Service, Shop, fleeting, number, outlast_fleeting};
use crate::support::admin::{AdminBroker, HOSTILE, LISTENERS, column};
use crate::support::certificates::Party;
use crate::support::library::{numbered, send};
use crate::support::program::Site;
use crate::support::socket::refusing_address;
use crate::support::wait::{PATIENCE, eventually};
use crate::support::web::{Web, response, status};

#[test]
fn a_message_is_posted_as_json_with_its_properties() {
    let shop = Shop::new("");
    let mut rich = Message::new(format!("orders/{HOSTILE}"), "é\n\"").qos(ExactlyOnce).retained();
    let properties = &mut rich.properties;
    (properties.is_text, properties.expiry) = (true, Some(Duration::from_secs(3600)));
    properties.content_type = Some("text/plain".into());
    properties.response_topic = Some("replies/1".into());
    properties.correlation_data = Some(vec![0xFF]);
    properties.user = vec![("$webhook".into(), "0".repeat(33)), ("$webhook".into(), "b".into())];
    let before = SystemTime::now() - Duration::from_secs(1);
    shop.send([rich, Message::new("other", "x"), Message::new("orders/2", [0xFF, 1])]);
    shop.send([Message::new("orders/3", "a\0").qos(AtMostOnce), Message::new("orders/4", "")]);

    let mut taken = shop.service.await_taken(4);
    for (message, request) in taken.iter_mut().zip(shop.service.web.requests()) {
        let fields = message.as_object_mut().unwrap();
        let (id, time) = (fields.remove("id").unwrap(), fields.remove("time").unwrap());
        let time = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
        assert!((before..=SystemTime::now()).contains(&time));
        assert_eq!(request.header("webhook-id"), id.as_str());
        assert_eq!(request.header("content-type"), Some("application/json"));
        assert_eq!(request.header("webhook-signature"), None);
        assert!(request.head.starts_with("POST /hook?a=b HTTP/1.1\r\n"));
    }
    let left = taken[0]["properties"]["message_expiry_interval"].take();
    assert!((3500..=3600).contains(&left.as_u64().unwrap()));
    let properties = json!({
        "payload_format_indicator": 1,
        "message_expiry_interval": null,
        "content_type": "text/plain",
        "response_topic": "replies/1",
        "correlation_data_base64": "/w==",
        "user_properties": [["$webhook", "0".repeat(33)], ["$webhook", "b"]],
    });
    let topic = format!("orders/{HOSTILE}");
    assert_eq!(
        taken,
        [
            json!({"topic": topic, "qos": 2, "retain": true, "payload": "é\n\"", "properties": properties}),
            json!({"topic": "orders/2", "qos": 1, "retain": false, "payload_base64": "/wE="}),
            json!({"topic": "orders/3", "qos": 0, "retain": false, "payload_base64": "YQA="}),
            json!({"topic": "orders/4", "qos": 1, "retain": false, "payload": ""}),
        ]
    );
    assert_eq!(shop.service.web.connections(), 1);
}

#[test]
fn other_subscribers_get_the_message_as_it_was_published() {
    let mut shop = Shop::new("persistence true\ntopic orders/new");
    shop.broker.subscribe_and_leave("archive", "orders/#");
    shop.send((0..50).map(|number| numbered("orders/new", number, AtLeastOnce).retained()));
    assert_eq!(shop.service.await_numbers(50), Vec::from_iter(0..50));
    shop.broker.start_again();

    let mut options = shop.broker.options("archive");
    options.clean_start = false;
    let archive = Client::connect_with(options).unwrap();
    for number in 0..50 {
        let message = archive.next_message(PATIENCE).unwrap();
        assert_eq!(
            (&message.payload, message.properties.user.len()),
            (&number.to_string().into(), 0)
        );
    }
    assert_eq!(shop.broker.get("/retained")["items"][0]["payload"]["text"], "49");
}

#[test]
fn an_outage_loses_nothing_and_keeps_the_order_and_the_ids() {
    let shop = Shop::new("");
    shop.service.fail();
    shop.publish(0..300, AtLeastOnce);
    shop.publish(300..600, AtMostOnce);
    shop.await_report("queued", 600);
    eventually(|| shop.report()["failed_requests"].as_u64() >= Some(2));
    let report = shop.report();
    assert_eq!(report["error"], "it answers 503 Service Unavailable");
    assert_eq!(report["next_topic"], "orders/new");
    assert_eq!(shop.broker.metric(r#"culex_webhook_up{webhook="orders"}"#), Some(0.0));
    assert!(shop.broker.get("/status")["warnings"].to_string().contains("600 messages wait"));

    shop.service.take_all();
    assert_eq!(shop.service.await_numbers(600), Vec::from_iter(0..600));
    let requests = shop.service.web.requests();
    assert_eq!(requests[0].body, requests[1].body);
    assert_eq!(requests[0].body, shop.service.taken()[0]);
    shop.await_report("queued", 0);
    assert_eq!(
        shop.broker.metric(r#"culex_webhook_delivered_total{webhook="orders"}"#),
        Some(600.0)
    );
    let events = shop.broker.get("/events");
    assert_eq!(column(&events, "kind").iter().filter(|&&kind| kind == "webhook").count(), 2);
}

#[test]
fn a_wrong_url_or_login_sets_nothing_aside() {
    let shop = Shop::new("");
    for code in [301, 401, 403, 404, 410, 429, 500] {
        shop.service.answer_by(move |_| response(code, "Location: /elsewhere\r\n", ""));
        shop.publish(0..1, AtLeastOnce);
        shop.act("POST", "/webhook/retry?name=orders");
        eventually(|| {
            shop.act("POST", "/webhook/retry?name=orders");
            shop.report()["error"].to_string().contains(&code.to_string())
        });
    }
    assert_eq!((&shop.report()["queued"], &shop.report()["rejected"]), (&json!(7), &json!(0)));
    assert!(shop.service.web.requests().iter().all(|it| it.head.starts_with("POST /hook")));
}

#[test]
fn retry_after_is_waited_for_unless_an_operator_ends_the_wait() {
    let shop = Shop::new("");
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&times);
    shop.service.answer_by(move |_| {
        let mut times = seen.lock().unwrap();
        times.push(Instant::now());
        match times.len() {
            1 => response(429, "Retry-After: 2\r\n", ""),
            2 => response(503, "Retry-After: 3600\r\n", ""),
            _ => status(200),
        }
    });
    shop.publish(0..1, AtLeastOnce);
    shop.await_report("failed_requests", 2);
    let times = times.lock().unwrap().clone();
    // The broker's clock counts whole milliseconds, and is read at the start of a turn.
    assert!(times[1] - times[0] >= Duration::from_millis(1900));
    let (now, report) = (shop.broker.get("/status")["now"].as_u64().unwrap(), shop.report());
    assert!(report["retry_at"].as_u64().unwrap() > now + 3_000_000);

    shop.act("POST", "/webhook/retry?name=orders");
    assert_eq!(shop.service.await_numbers(1), [0]);
}

#[test]
fn a_service_that_hangs_or_hangs_up_is_tried_again() {
    let shop = Shop::new("webhook_timeout 1s");
    let (_hold, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    shop.service
        .answer_by(move |_| held.lock().unwrap().recv().map_or(String::new(), |()| status(500)));
    shop.publish(0..2, AtLeastOnce);
    shop.await_report("error", "it has not answered within 1s");
    shop.service.answer_by(|_| String::new());
    shop.await_report("error", "connection closed before message completed");
    shop.service.take_all();
    assert_eq!(shop.service.await_numbers(2), [0, 1]);
}

#[test]
fn only_the_status_of_a_success_counts() {
    let shop = Shop::new("");
    shop.service.answer_by(|request| match number(&request.body) {
        0 => response(200, "", &"x".repeat(3 << 20)),
        _ => "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nnot".into(),
    });
    shop.publish(0..2, AtLeastOnce);
    shop.await_report("delivered", 2);
    assert_eq!(shop.service.await_numbers(2), [0, 1]);
}

#[test]
fn a_message_that_expires_during_an_outage_is_counted_and_not_posted() {
    let shop = Shop::new("");
    shop.service.fail();
    let mut fleeting = numbered("orders/new", 0, AtLeastOnce);
    fleeting.properties.expiry = Some(Duration::from_secs(1));
    shop.send([fleeting, numbered("orders/new", 1, AtLeastOnce)]);
    shop.await_report("missed", 1);
    shop.service.take_all();
    assert_eq!(shop.service.await_numbers(1), [1]);
}

#[test]
fn a_webhook_is_not_failing_once_its_messages_have_expired() {
    let shop = Shop::new("");
    shop.service.fail();
    shop.send([fleeting(0)]);
    shop.await_report("missed", 1);
    shop.await_report("error", Value::Null);
    assert_ne!(shop.report()["failed_requests"], 0);
}

#[test]
fn a_message_expires_on_time_however_far_back_it_waits() {
    let shop = Shop::new("");
    shop.service.answer_by(|_| response(503, "Retry-After: 3600\r\n", ""));
    shop.publish(0..2, AtLeastOnce);
    shop.await_report("failed_requests", 1);
    shop.send((2..5).map(fleeting).chain([numbered("orders/new", 5, AtLeastOnce)]));
    outlast_fleeting();
    shop.service.take_all();
    shop.act("POST", "/webhook/retry?name=orders");
    shop.await_report("queued", 0);
    assert_eq!(
        (shop.service.await_numbers(3), &shop.report()["missed"]),
        (vec![0, 1, 5], &json!(3))
    );
}

#[test]
fn a_message_that_has_expired_is_not_posted_again_after_a_restart() {
    let mut shop = Shop::new("persistence true");
    shop.service.answer_by(|_| response(503, "Retry-After: 3600\r\n", ""));
    shop.send([fleeting(0), numbered("orders/new", 1, AtLeastOnce)]);
    shop.await_report("failed_requests", 1);
    outlast_fleeting();
    // The store learns from this message how much time has passed.
    shop.send([numbered("orders/new", 2, AtLeastOnce)]);
    shop.service.take_all();
    shop.broker.start_again();
    shop.await_report("queued", 0);
    assert_eq!(shop.service.await_numbers(2), [1, 2]);
}

#[test]
fn a_full_queue_holds_its_publishers_and_loses_nothing() {
    let shop = Shop::new("queue_budget 1M\nmax_inflight_messages 20");
    shop.service.fail();
    let padded = |number| Message::new("orders/new", format!("{number:<2000}"));
    let till = shop.broker.client("till");
    std::thread::scope(|scope| {
        scope.spawn(|| send(&till, (0..1000).map(padded)));
        eventually(|| shop.broker.get("/status")["held_publishers"] == 1);
        shop.service.take_all();
    });
    assert_eq!(shop.service.await_numbers(1000), Vec::from_iter(0..1000));
    assert_eq!(shop.report()["missed"], 0);
}

#[test]
fn a_dead_service_starves_no_subscriber_and_its_misses_are_counted() {
    let (address, _socket) = refusing_address();
    let lines = format!("queue_budget 1M\nwebhook dead\nwebhook_url http://{address}\ntopic #");
    let broker = AdminBroker::new(&lines);
    let live = broker.client("live");
    live.subscribe("t").wait().ok().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| live.messages().take(2000).count());
        let writer = broker.client("writer");
        for qos in [AtLeastOnce, AtMostOnce] {
            (0..100).for_each(|_| send(&writer, vec![Message::new("t", [0; 1000]).qos(qos); 10]));
        }
    });
    let report = &broker.get("/webhooks")["items"][0];
    let count = |field: &str| report[field].as_u64().unwrap();
    assert_eq!((&report["suspended"], count("queued") + count("missed")), (&json!(true), 2000));
}

#[test]
fn qos_0_holds_no_publisher_and_takes_no_more_than_the_share() {
    let shop = Shop::new("queue_budget 1M");
    shop.service.fail();
    shop.send(vec![Message::new("orders/new", [0; 1000]).qos(AtMostOnce); 5000]);
    let count = |field: &str| shop.report()[field].as_u64().unwrap();
    eventually(|| count("queued") + count("missed") == 5000);
    assert!((100..1000).contains(&count("queued")), "{}", shop.report());
}

#[test]
fn a_stop_waits_for_the_request_that_is_under_way() {
    let mut shop = Shop::new("persistence true");
    shop.service.answer_by(|_| {
        std::thread::sleep(Duration::from_millis(300));
        status(200)
    });
    shop.publish(0..3, AtLeastOnce);
    eventually(|| !shop.service.web.requests().is_empty());
    shop.broker.culex.signal(Signal::TERM);
    assert!(shop.broker.culex.child.wait().unwrap().success());
    shop.broker.start_again();
    shop.await_report("queued", 0);
    assert_eq!(shop.service.await_numbers(3), [0, 1, 2]);
}

#[test]
fn https_needs_a_known_ca_and_carries_the_headers_of_a_file() {
    let server = Party::for_host("localhost");
    let web = Web::with_tls(&server, status(200));
    let url = format!("https://localhost:{}/secret-path", web.address.port());
    let lines = |ca| {
        format!(
            "{LISTENERS}webhook a\nwebhook_url {url}\ntopic t\nwebhook_cafile {ca}\nwebhook_header_file headers"
        )
    };
    let site = Site::new(&lines("other.pem"));
    site.write("other.pem", &Party::for_host("localhost").pem());
    site.write("ca.pem", &server.pem());
    site.write("headers", "\u{FEFF}Authorization: Bearer s3cret \r\nwebhook-id: forged\r\n");
    let broker = AdminBroker::on(site);
    send(&broker.client("writer"), [Message::new("t", "1")]);
    eventually(|| broker.get("/webhooks")["items"][0]["error"].to_string().contains("certificate"));
    assert!(!broker.get("/status").to_string().contains("secret-path"));

    broker.site.write("FILE", &lines("ca.pem"));
    assert_eq!(broker.call("POST", "/reload", Value::Null).0, 200);
    eventually(|| web.requests().len() == 1);
    let request = &web.requests()[0];
    assert_eq!(request.header("authorization"), Some("Bearer s3cret"));
    assert_eq!(request.header("webhook-id"), request.body["id"].as_str());
}

#[test]
fn two_brokers_never_give_out_one_id() {
    let service = Service::new();
    let brokers = [(); 2].map(|()| AdminBroker::new(&service.block()));
    for broker in &brokers {
        send(&broker.client("till"), (0..100).map(|it| numbered("orders/new", it, AtLeastOnce)));
    }
    let taken = service.await_taken(200);
    let tails = taken.iter().map(|message| message["id"].as_str().unwrap()[14..].to_owned());
    assert_eq!(std::collections::HashSet::<_>::from_iter(tails).len(), 200);
}

#[test]
fn no_client_can_take_or_drop_a_webhooks_session() {
    let shop = Shop::new("");
    for id in ["$webhook/orders", "$webhook/orders/rejected", "$webhook/next"] {
        assert!(Client::connect_with(shop.broker.options(id)).is_err(), "{id}");
    }
    assert_eq!(shop.broker.get("/client?id=$webhook/orders")["address"], "webhook");
    assert_eq!(shop.broker.call("DELETE", "/client?id=$webhook/orders", Value::Null).0, 400);
}
