//! Each STOMP client answers an MQTT client's request, in each version and over each transport.

use std::process::Command;

use culex::WebSocket;
use culex::codec::Property;

use crate::support::msg;
use crate::support::peer::Peer;
use crate::support::server::{LoggedServer, config, listener};

/// The scripts check their own side, and say what they do.
fn converse(program: &str, script: &str, listener_index: usize, arguments: &[&str]) {
    let mut config = config(listener(|_| ()));
    config.listeners.push(listener(|it| it.stomp = true));
    config.listeners.push(listener(|it| it.websocket = Some(WebSocket::default())));
    let broker = LoggedServer::with_config(config);
    let mut device = Peer::on(broker.dial()).greet("device").unwrap().subscribed("device/#", 1);
    let mut script = Command::new(program)
        .arg(crate::sources().join(script))
        .arg(broker.addresses[listener_index].port().to_string())
        .args(arguments)
        .env("PYTHONPATH", crate::installed().join("python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("NODE_PATH", crate::installed().join("node_modules"))
        .spawn()
        .unwrap();

    let ready = &device.take(1)[0];
    assert_eq!((&*ready.topic, &*ready.text()), ("device/ready", "süß"));
    assert_eq!(ready.properties(), [Property::ContentType("text/plain")]);
    let (data, note) = (Property::CorrelationData(b"42"), Property::User(("note", "a:b")));
    let mut request = msg("jobs/v1.2", "").qos(1).with(Property::ResponseTopic("device/answer"));
    request.payload = b"\0\xFF\n".to_vec();
    device.publish(request.with(data).with(note));
    let answer = &device.take(1)[0];
    assert_eq!((&*answer.topic, &*answer.payload), ("device/answer", &b"\0\xFF\n"[..]));
    assert_eq!(answer.properties(), [data, note]);
    assert!(script.wait().unwrap().success(), "{arguments:?}");
}

#[test]
#[ignore = "needs stomp.py"]
fn stomp_py_answers_a_device() {
    for (listener, kind) in [(1, "1.0"), (1, "1.1"), (1, "1.2"), (2, "websocket")] {
        converse("python3", "stomp_client.py", listener, &[kind]);
    }
}

#[test]
#[ignore = "needs @stomp/stompjs"]
fn stompjs_answers_a_device() {
    converse("node", "stompjs_client.js", 2, &[]);
}
