//! A broker with an admin listener, and just enough of HTTP to ask it.

pub(crate) mod events;
pub(crate) mod page;
pub(crate) mod schema;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use culex::client::{Client, Options};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use socket2::Socket;

use super::library;
use super::program::{Culex, PROGRAM, Site};
use super::socket::{dial, refusing_address};
use super::wait::{PATIENCE, eventually};

pub(crate) const LISTENERS: &str =
    "listener 0 127.0.0.1\nallow_anonymous true\nlistener 0 127.0.0.1\nprotocol http_api\n";
/// An id, topic level or payload that would do harm if it were taken for anything but text.
pub(crate) const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'&%2F\u{202e}..";

/// The real program with an MQTT listener and an admin listener, and the token for the latter.
pub(crate) struct AdminBroker {
    pub(crate) culex: Culex,
    pub(crate) site: Site,
    pub(crate) admin: SocketAddr,
    pub(crate) token: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: BufReader<TcpStream>,
}

impl AdminBroker {
    pub(crate) fn new(lines: &str) -> Self {
        Self::on(Site::new(&format!("{LISTENERS}{lines}")))
    }

    pub(crate) fn on(site: Site) -> Self {
        Self::around(site.start(&[]), site)
    }

    pub(crate) fn around(culex: Culex, site: Site) -> Self {
        let culex = culex.running();
        let (admin, file) = announced(&culex.log);
        let token = fs::read_to_string(file).unwrap().trim().to_owned();
        Self { culex, site, admin, token }
    }

    /// Kills the broker if it still runs, and starts another on its store and its token.
    pub(crate) fn start_again(&mut self) {
        _ = self.culex.child.kill();
        self.culex.child.wait().unwrap();
        self.culex = self.site.start(&[]).running();
        self.admin = announced(&self.culex.log).0;
    }

    /// The options of a client that does not reconnect.
    pub(crate) fn options(&self, client_id: &str) -> Options {
        let mut options = library::options(self.culex.addresses()[0]);
        (options.client_id, options.reconnect) = (client_id.into(), None);
        options
    }

    pub(crate) fn client(&self, client_id: &str) -> Client {
        Client::connect_with(self.options(client_id)).unwrap()
    }

    /// Leaves a persistent session with one subscription behind.
    pub(crate) fn subscribe_and_leave(&self, client_id: &str, filter: &str) {
        let mut options = self.options(client_id);
        (options.clean_start, options.session_expiry) = (false, 10 * PATIENCE);
        let client = Client::connect_with(options).unwrap();
        client.subscribe(filter).wait().ok().unwrap();
        client.disconnect();
        eventually(|| self.get(&format!("/client?id={}", encode(client_id)))["state"] == "offline");
    }

    /// A request with these headers alone, and a Host unless they have one.
    pub(crate) fn request(&self, line: &str, headers: &[&str], body: &str) -> Answer {
        request(self.admin, line, headers, body)
    }

    /// A request to the API, with the token.
    pub(crate) fn open(&self, method: &str, path: &str, body: &str) -> Answer {
        let headers =
            [&*format!("Authorization: Bearer {}", self.token), "Content-Type: application/json"];
        self.request(&format!("{method} /api/v1{path}"), &headers, body)
    }

    /// A request to the API, with the token and these headers.
    pub(crate) fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Answer {
        let token = format!("Authorization: Bearer {}", self.token);
        self.request(&format!("{method} /api/v1{path}"), &[&[&*token], headers].concat(), body)
    }

    /// Like [`open`](Self::open), but the answer must be as the API's description says.
    #[track_caller]
    pub(crate) fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.open(method, path, &body);
        let (status, value) = (answer.status, serde_json::from_str(&answer.text()).unwrap());
        schema::check(method, path, status, &value);
        (status, value)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        let (status, value) = self.call("GET", path, Value::Null);
        assert_eq!(status, 200, "{value}");
        value
    }

    /// The value of the series with this name and these labels.
    pub(crate) fn metric(&self, series: &str) -> Option<f64> {
        let text = self.request("GET /metrics", &[], "").text();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub(crate) fn ctl(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command
            .env_remove("CULEX_TOKEN")
            .args(["ctl", "--url", &format!("http://{}", self.admin)])
            .args(args);
        command
    }
}

impl Drop for AdminBroker {
    /// A broker that is killed would leave its temporary token behind.
    fn drop(&mut self) {
        _ = fs::remove_file(announced(&self.culex.log).1);
    }
}

impl Answer {
    /// The value of a header, in lower case.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub(crate) fn bytes(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.body.read_to_end(&mut bytes).unwrap();
        bytes
    }

    pub(crate) fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }
}

/// The admin listener's address and the token's file, from the log.
pub(crate) fn announced(log: &str) -> (SocketAddr, &str) {
    let line = log.lines().find(|line| line.contains("The admin page is at")).expect(log);
    let (url, file) = line.split_once("/ and its token is in ").unwrap();
    (url.rsplit('/').next().unwrap().parse().unwrap(), file.trim_end_matches('.'))
}

/// In HTTP/1.0, whose answers end with the connection.
pub(crate) fn request(to: SocketAddr, line: &str, headers: &[&str], body: &str) -> Answer {
    let host = Some(format!("Host: {to}")).filter(|_| !headers.concat().contains("Host:"));
    let headers: String =
        headers.iter().copied().chain(host.as_deref()).map(|it| format!("{it}\r\n")).collect();
    let mut socket = dial(to);
    let request =
        format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let (mut body, mut head) = (BufReader::new(socket), String::new());
    while body.read_line(&mut head).unwrap() > 2 {}
    Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body }
}

/// The lines for a bridge whose far end refuses it, for as long as the socket is kept.
pub(crate) fn dead_bridge(name: &str) -> (String, Socket) {
    let (address, socket) = refusing_address();
    (format!("connection {name}\naddress {address}\ntopic up/# out 1"), socket)
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// One field of each item in a page.
pub(crate) fn column<'a>(page: &'a Value, field: &str) -> Vec<&'a str> {
    page["items"].as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}
