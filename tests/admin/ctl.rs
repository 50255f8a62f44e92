//! `culex ctl`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use culex::client::Message;
use serde_json::{Value, json};

use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::program::{PROGRAM, Site};

#[track_caller]
pub(crate) fn said(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_finds_the_token_and_steers_the_broker() {
    let broker = AdminBroker::new("");
    let ctl = |args: &[&str]| said(broker.ctl(args));
    let lamp = broker.client("lamp");
    broker.subscribe_and_leave("a way/#", "t/#");
    lamp.publish(Message::new("t/1", "on").retained()).wait().ok().unwrap();

    let status = ctl(&["status"]);
    assert!(status.contains("1 online, 1 offline") && status.contains(" 1 retained, 1 queued"));
    let table = ctl(&["clients"]);
    let starts: Vec<_> = table.lines().map(|line| &line[..16]).collect();
    assert_eq!(starts, ["CLIENT   STATE  ", "a way/#  offline", "lamp     online "]);
    assert!(ctl(&["clients", "a way/#"]).contains("t/# at QoS"));
    let lamp: Value =
        serde_json::from_str(&ctl(&["clients", "--state", "online", "--json"])).unwrap();
    assert_eq!(lamp["id"], "lamp");

    assert_eq!(ctl(&["kick", "lamp"]), "Disconnected lamp.\n");
    assert_eq!(
        complaint(&mut broker.ctl(&["kick", "lamp"])),
        "Error: that client is not connected\n"
    );
    assert!(
        ctl(&["drop-session", "a way/#"]).starts_with("Dropped a way/#, with 1 queued messages (")
    );
    assert_eq!(ctl(&["retained", "t/+", "--delete"]), "Deleted 1 retained messages.\n");
    assert_eq!(ctl(&["retained"]), "There is no such retained message.\n");
    assert_eq!((ctl(&["reload"]), ctl(&["health"])), ("Reloaded.\n".into(), "ok\n".into()));
    let link = ctl(&["page"]);
    assert!(
        link.starts_with(&format!("http://{}/#code=", broker.admin))
            && !link.contains(&broker.token)
    );
}

#[test]
fn a_long_listing_is_whole_and_a_payload_cannot_steer_the_terminal() {
    let broker = AdminBroker::new("");
    let payload = "\u{1b}[2J\u{9b}\r\n";
    let messages = (0..2500).map(|n| Message::new(n.to_string(), payload).retained());
    let writer = broker.client("writer");
    writer.publish_all(messages.collect()).last().unwrap().wait().ok().unwrap();
    for (args, lines) in [(&["retained"][..], 2501), (&["retained", "--json"], 2500)] {
        let text = said(broker.ctl(args));
        assert_eq!(text.lines().count(), lines);
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }
    let one: Value = serde_json::from_str(&said(broker.ctl(&["retained", "7", "--json"]))).unwrap();
    assert_eq!(one["payload"]["text"], payload);
}

#[test]
fn a_trace_is_printed_as_it_happens_and_ends_with_the_broker() {
    let mut broker = AdminBroker::new("");
    let mut trace = broker
        .ctl(&["trace", "-t", "t"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(trace.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("started"));
    broker.client("lamp").publish(Message::new("t", "on\u{1b}")).wait().ok().unwrap();
    assert!(lines.next().unwrap().ends_with(r"received   lamp  PUBLISH  t (QoS 1) on\u{1b}  id 1"));
    assert!(lines.next().unwrap().ends_with("nobody is subscribed"));
    broker.culex.child.kill().unwrap();
    assert_eq!(trace.wait().unwrap().code(), Some(1));
}

#[test]
fn a_stranger_on_the_port_is_not_sent_the_file_that_it_names() {
    let site = Site::new("");
    site.write("secret", "the-token-of-some-other-broker");
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", stranger.local_addr().unwrap());
    let lie = json!({ "token_file": site.path("secret"), "proof": "guess" }).to_string();
    let heard = std::thread::spawn(move || {
        let (mut socket, _) = stranger.accept().unwrap();
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
        lines.find(String::is_empty);
        write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{lie}", lie.len()).unwrap();
        lines.collect::<String>()
    });
    let mut ctl = Command::new(PROGRAM);
    assert!(
        complaint(ctl.args(["ctl", "--url", &url, "status"]))
            .contains("not culex's admin listener")
    );
    assert_eq!(heard.join().unwrap(), "");
    assert!(complaint(&mut ctl).contains("Is culex running?"));
}

#[test]
fn it_speaks_tls_and_takes_a_token_that_it_is_given() {
    let site = Site::new(&format!("{LISTENERS}certfile server.crt\nkeyfile server.key"));
    site.certify("localhost");
    let broker = AdminBroker::on(site);
    let ctl = |token: &str| {
        let mut command = Command::new(PROGRAM);
        command.args([
            "ctl",
            "status",
            "--url",
            &format!("https://localhost:{}", broker.admin.port()),
        ]);
        command.arg("--cafile").arg(broker.site.path("server.crt")).env("CULEX_TOKEN", token);
        command
    };
    assert!(said(ctl(&broker.token)).contains("0 online") && said(ctl("")).contains("0 online"));
    assert!(
        complaint(&mut ctl("a-token-that-is-long-and-wrong")).contains("needs the admin token")
    );
    assert!(complaint(&mut broker.ctl(&["status"])).contains("https"));
}
