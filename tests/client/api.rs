//! What a program calls, against a real server.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use culex::client::{
    Client, Error, Event, Message, NoResponse, Options, Outcome, Password, ReasonCode, Socks5,
    Status, Subscription,
};
use culex::{QoS, Version};

use crate::proxy::{Proxy, Weather};
use crate::support::LEVELS;
use crate::support::VERSIONS;
use crate::support::library::*;
use crate::support::program::Site;
use crate::support::socket::Talk;
use crate::support::wait::PATIENCE;

/// Every version and QoS, with more messages than any window holds.
pub(crate) fn exchange_messages(address: SocketAddr) {
    for (version, qos) in VERSIONS.into_iter().flat_map(|it| LEVELS.map(|qos| (it, qos))) {
        let mut options = options(address);
        options.version = version;
        let client = subscribed(options, "echo");
        send(&client, (0..=1100).map(|number| numbered("echo", number, qos)));
        assert_eq!(next(&client).qos, qos);
        assert_eq!(numbers_until(&client, 1100), Vec::from_iter(1..1100));
    }
}

pub(crate) fn exchange_properties(address: SocketAddr) {
    let (client, mut subscription) = (connect(address), Subscription::new("p"));
    subscription.id = Some(7);
    client.subscribe(subscription).wait().ok().unwrap();
    let mut message = Message::new("p", "{}");
    let properties = &mut message.properties;
    (properties.is_text, properties.content_type) = (true, Some("application/json".into()));
    (properties.response_topic, properties.correlation_data) = (Some("r".into()), Some(vec![0]));
    properties.user = vec![("b".into(), "1".into()), ("a".into(), "2".into())];
    send(&client, [message.clone()]);
    message.properties.subscription_ids = vec![7];
    assert_eq!(next(&client).into_message(), message);
}

pub(crate) fn ask_and_answer(address: SocketAddr) {
    let mut service = reader(address, "double");
    let answer = |client: &Client, request: culex::client::Received| {
        send(client, request.response((2 * number(&request.payload)).to_string()));
    };
    service.on_message(answer).unwrap();
    let client = reader(address, "answers");
    thread::scope(|scope| {
        for asked in 0..8 {
            let ask = numbered("double", asked, QoS::AtLeastOnce);
            let client = &client;
            scope.spawn(move || {
                assert_eq!(number(&client.request(ask, "answers").unwrap().payload), 2 * asked);
            });
        }
    });
}

#[test]
fn messages_cross_in_every_version_and_qos() {
    let broker = broker("");
    exchange_messages(broker.address());
    exchange_properties(broker.address());
}

#[test]
fn each_request_gets_its_own_response_or_is_told_that_none_came() {
    let broker = broker("");
    ask_and_answer(broker.address());
    let mut options = options(broker.address());
    options.deadline = ms(100);
    let client = Client::connect_with(options).unwrap();
    assert!(matches!(client.request(Message::new("nobody", ""), "r"), Err(NoResponse(_))));
}

#[test]
fn a_response_may_name_a_response_topic_and_a_request_that_comes_back_is_no_response() {
    let broker = broker("");
    let mut client = reader(broker.address(), "ask");
    let answer = |client: &Client, request: culex::client::Received| {
        let mut response = request.response("answer").unwrap();
        response.properties.response_topic = Some("more".into());
        send(client, [response]);
    };
    client.on_message(answer).unwrap();
    let response = client.request(Message::new("ask", "question"), "answers").unwrap();
    assert_eq!(response.payload, b"answer");
    assert_eq!(response.properties.response_topic.as_deref(), Some("more"));
}

#[test]
fn a_message_that_the_program_has_not_acknowledged_comes_again() {
    let broker = broker("");
    let mut options = persistent(broker.address(), "worker");
    options.manual_ack = true;
    let worker = subscribed(options.clone(), "t");
    send(&connect(broker.address()), (0..3).map(|it| numbered("t", it, QoS::AtLeastOnce)));
    let [first, _, _] = std::array::from_fn(|_| next(&worker));
    first.ack();
    drop(worker);
    assert_eq!(numbers_until(&Client::connect_with(options).unwrap(), 2), [1]);
}

#[test]
fn a_message_whose_callback_panics_stays_with_the_broker() {
    let broker = broker("");
    let options = persistent(broker.address(), "worker");
    let mut worker = subscribed(options.clone(), "t");
    let (alive, ended) = mpsc::channel();
    let work = move |_: &Client, event| {
        if let Event::Message(message) = event {
            alive.send(number(&message.payload)).unwrap();
            assert_eq!(message.payload, b"0");
        }
    };
    worker.on_event(work).unwrap();
    send(&connect(broker.address()), (0..3).map(|it| numbered("t", it, QoS::AtLeastOnce)));
    assert_eq!(Vec::from_iter(ended), [0, 1]);
    drop(worker);
    assert_eq!(numbers_until(&Client::connect_with(options).unwrap(), 2), [1]);
}

#[test]
fn a_message_that_a_callback_takes_for_itself_is_acknowledged() {
    let broker = broker("max_inflight_messages 2");
    let mut worker = reader(broker.address(), "t");
    let (sender, pairs) = mpsc::channel();
    let take_pair = move |client: &Client, first: culex::client::Received| {
        sender.send([first, next(client)].map(|it| number(&it.payload))).unwrap();
    };
    worker.on_message(take_pair).unwrap();
    send(&connect(broker.address()), (0..6).map(|it| numbered("t", it, QoS::AtLeastOnce)));
    for pair in [[0, 1], [2, 3], [4, 5]] {
        assert_eq!(pairs.recv_timeout(PATIENCE), Ok(pair));
    }
}

#[test]
fn a_receipt_wakes_the_executor_that_awaits_it() {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }
    let broker = broker("");
    let proxy = Proxy::new(broker.address());
    proxy.cut_off();
    let client = Client::start(options(proxy.address)).unwrap();
    let mut task = pin!(async { client.publish(Message::new("t", "")).await.ok() });
    let (bell, rung) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(bell)));
    assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    proxy.set(Weather::Clear);
    rung.recv_timeout(PATIENCE).unwrap();
    assert_eq!(task.poll(&mut Context::from_waker(&waker)), Poll::Ready(Ok(())));
}

#[test]
fn dropping_finishes_what_is_queued_and_only_a_lost_link_publishes_the_will() {
    let broker = broker("");
    let (proxy, watcher) = (Proxy::new(broker.address()), reader(broker.address(), "t"));
    let with_will = |number| {
        let mut options = options(proxy.address);
        (options.will, options.reconnect) = (Some(numbered("t", number, QoS::AtLeastOnce)), None);
        options
    };
    let receipt = Client::start(with_will(1)).unwrap().publish(Message::new("t", "0"));
    assert_eq!(receipt.outcome(), Some(Outcome::Acknowledged));

    let client = Client::connect_with(with_will(2)).unwrap();
    proxy.reset();
    assert_eq!(numbers_until(&watcher, 2), [0]);
    let last = client.events().last();
    assert!(matches!(last, Some(Event::Status(Status::Disconnected { retry_in: None, .. }))));
}

#[test]
fn a_refused_login_is_the_error_of_connect() {
    let site = Site::new("");
    site.set_user("ann");
    let broker = broker(&format!("password_file {}", site.path("passwd").display()));
    Client::connect(&format!("mqtt://ann:secret@{}", broker.address())).unwrap();
    for version in [Version::V311, Version::V5] {
        let mut options = Options::new(&format!("ann:wrong@{}", broker.address())).unwrap();
        options.version = version;
        let Err(Error::Refused(reason)) = Client::connect_with(options) else { panic!() };
        assert_eq!(reason.code, ReasonCode::NotAuthorized);
    }
}

#[test]
fn it_connects_by_a_unix_socket() {
    let site = Site::new("");
    let path = site.path("socket");
    let _broker = broker(&format!("listener 0 {}", path.display()));
    let client = subscribed(Options::new(&format!("unix://{}", path.display())).unwrap(), "t");
    send(&client, [Message::new("t", "hello")]);
    assert_eq!(next(&client).payload, b"hello");
}

#[test]
fn a_socks5_proxy_gets_the_login_and_the_name_of_the_host() {
    let (broker, listener) = (broker(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let (target, port) = (broker.address(), listener.local_addr().unwrap().port());
    let proxy = thread::spawn(move || {
        let greet = |verdict| {
            let near = listener.accept().unwrap().0;
            answer(&near, b"\x05\x02\x00\x02", b"\x05\x02");
            answer(&near, b"\x01\x03ann\x06secret", &[1, verdict]);
            near
        };
        greet(1);
        let near = greet(0);
        answer(&near, b"\x05\x01\x00\x03\x0Ebroker.invalid\x07\x5B", b"\x05\0\0\x01\0\0\0\0\0\0");
        let far = TcpStream::connect(target).unwrap();
        thread::scope(|scope| {
            for (mut from, mut to) in [(&near, &far), (&far, &near)] {
                scope.spawn(move || {
                    _ = (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write))
                });
            }
        });
    });
    let mut options = Options::new("mqtt://broker.invalid").unwrap();
    let login = Some(("ann".into(), Password::new("secret")));
    (options.socks5, options.reconnect) =
        (Some(Socks5 { host: "127.0.0.1".into(), port, login }), None);
    let refusal = Client::connect_with(options.clone()).unwrap_err();
    assert_eq!(refusal.to_string(), "the proxy refuses the user name or password");
    let client = subscribed(options, "t");
    send(&client, [Message::new("t", "hello")]);
    assert_eq!(next(&client).payload, b"hello");
    drop(client);
    proxy.join().unwrap();
}

/// One step of a scripted peer.
#[track_caller]
pub(crate) fn answer(mut socket: &TcpStream, expected: &[u8], reply: &[u8]) {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.hear(expected);
    socket.say(reply);
}
