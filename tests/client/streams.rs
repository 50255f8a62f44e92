//! The client in an async program, and one that starts before its broker.

use std::time::Duration;

use culex::client::{Client, Event, Message, Options, Outcome, Status};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::support::library::*;
use crate::support::program::Site;
use crate::support::wait::PATIENCE;

fn start() -> culex::Running {
    culex::Server::start(culex::Config::local(0)).unwrap()
}

/// The test has one thread, so a stream that blocked would keep the publisher from running.
#[tokio::test]
async fn a_stream_waits_without_blocking_and_ends_with_its_client() {
    let broker = start();
    let client = Client::start(options(broker.address())).unwrap();
    let first = client.event_stream().next().await;
    assert!(matches!(first, Some(Event::Status(Status::Connected { .. }))));
    client.subscribe("t").await.ok().unwrap();

    let mut messages = client.message_stream();
    assert!(timeout(Duration::from_millis(20), messages.next()).await.is_err());
    let reader = tokio::spawn(messages.map(|it| number(&it.payload)).collect::<Vec<_>>());
    let writer = Client::start(options(broker.address())).unwrap();
    for number in 0..2000 {
        writer.publish(Message::new("t", number.to_string())).await.ok().unwrap();
    }
    // This answer comes after every message.
    client.subscribe("last").await.ok().unwrap();
    drop(client);
    assert_eq!(timeout(PATIENCE, reader).await.unwrap().unwrap(), Vec::from_iter(0..2000));
}

#[test]
fn next_message_passes_over_other_events_and_gives_up_in_time() {
    let broker = start();
    let client = reader(broker.address(), "t");
    assert!(client.next_message(Duration::from_millis(20)).is_none());
    client.subscribe("u").wait().ok().unwrap();
    client.publish(Message::new("t", "x")).wait().ok().unwrap();
    assert_eq!(client.next_message(PATIENCE).unwrap().payload, b"x");
}

#[test]
fn a_subscription_is_made_when_the_broker_comes_after_its_deadline() {
    let site = Site::new("listener 0 mqtt.sock\nallow_anonymous true\n");
    let url = format!("unix://{}", site.path("mqtt.sock").display());
    let mut options = Options::new(&url).unwrap();
    options.deadline = Duration::from_millis(20);
    let client = Client::start(options).unwrap();
    let receipts =
        [client.subscribe("dropped"), client.unsubscribe("dropped"), client.subscribe("t")];
    assert!(receipts.iter().all(|it| it.wait() == Outcome::Unknown));

    let _broker = site.start(&[]).running();
    let is_made =
        |it: Event| matches!(it, Event::Status(Status::Subscribed { filter, .. }) if filter == "t");
    assert!(std::iter::from_fn(|| client.next_event(PATIENCE)).any(is_made));
    let writer = Client::connect(&url).unwrap();
    for topic in ["dropped", "t"] {
        writer.publish(Message::new(topic, "x")).wait().ok().unwrap();
    }
    assert_eq!(client.next_message(PATIENCE).unwrap().topic, "t");
}

#[test]
fn the_subscription_changes_that_wait_decide_whether_a_topic_is_covered() {
    use culex::client::machine::{ClientRequest, Machine};

    let now = std::time::Instant::now();
    let options = culex::client::Options::new("127.0.0.1").unwrap();
    let mut machine = Machine::new(options, 0, now).unwrap();
    for (request, is_covered) in [
        (ClientRequest::Publish(Message::new("answers/ann", "")), false),
        (ClientRequest::Subscribe("answers/+".into()), true),
        (ClientRequest::Unsubscribe("answers/#".into()), true),
        (ClientRequest::Unsubscribe("answers/+".into()), false),
    ] {
        machine.submit(request, None, (), now);
        assert_eq!(machine.is_subscribed_to("answers/ann"), is_covered);
    }
}

#[test]
fn a_request_subscribes_by_itself_and_keeps_no_response_that_nobody_awaits() {
    let broker = start();
    let mut service = reader(broker.address(), "ask");
    let answer_twice = |client: &Client, request: culex::client::Received| {
        send(client, [request.response("1"), request.response("2")].into_iter().flatten());
    };
    service.on_message(answer_twice).unwrap();
    let client = reader(broker.address(), "other");
    for _ in 0..3 {
        assert_eq!(client.request(Message::new("ask", ""), "answers").unwrap().payload, b"1");
    }
    send(&service, [Message::new("other", "")]);
    assert_eq!(client.next_message(PATIENCE).unwrap().topic, "other");

    client.subscribe("answers").wait().ok().unwrap();
    send(&service, [Message::new("answers", "mine")]);
    assert!(client.messages().any(|it| it.payload == b"mine"));
}
