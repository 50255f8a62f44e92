//! An HTTP server on loopback that answers as a test tells it to.

#![cfg(feature = "tls")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::certificates::Party;

pub(crate) struct Web {
    pub(crate) address: SocketAddr,
    state: Arc<State>,
}

struct State {
    /// Gives the bytes of a whole response. With none, the connection is closed.
    respond: Mutex<Arc<Responder>>,
    requests: Mutex<Vec<WebRequest>>,
    connections: AtomicUsize,
}

type Responder = dyn Fn(&WebRequest) -> String + Send + Sync;

#[derive(Clone)]
pub(crate) struct WebRequest {
    pub(crate) head: String,
    pub(crate) text: String,
    /// Null unless the text is JSON.
    pub(crate) body: Value,
}

impl WebRequest {
    /// `name` is in lower case.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The body as JSON lines.
    pub(crate) fn lines(&self) -> Vec<Value> {
        self.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Web {
    pub(crate) fn new(response: String) -> Self {
        Self::start(response, None)
    }

    pub(crate) fn with_tls(server: &Party, response: String) -> Self {
        #[expect(deprecated, reason = "it is the broker's provider")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ServerConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(server.key.serialize_der()).into();
        let config = builder.with_single_cert(vec![server.certificate.der().clone()], key);
        Self::start(response, Some(config.unwrap().into()))
    }

    fn start(response: String, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(State {
            respond: Mutex::new(Arc::new(move |_: &WebRequest| response.clone())),
            requests: Mutex::default(),
            connections: AtomicUsize::new(0),
        });
        let web = Self { address: listener.local_addr().unwrap(), state: Arc::clone(&state) };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                state.connections.fetch_add(1, Ordering::Relaxed);
                let (state, tls) = (Arc::clone(&state), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        state.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket))
                    }
                    None => state.serve(socket),
                });
            }
        });
        web
    }

    pub(crate) fn answer(&self, response: String) {
        self.answer_by(move |_| response.clone());
    }

    pub(crate) fn answer_by(
        &self,
        respond: impl Fn(&WebRequest) -> String + Send + Sync + 'static,
    ) {
        *self.state.respond.lock().unwrap() = Arc::new(respond);
    }

    pub(crate) fn requests(&self) -> Vec<WebRequest> {
        self.state.requests.lock().unwrap().clone()
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }
}

impl State {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while stream.read_line(&mut head)? > 2 {}
            if head.is_empty() {
                return Ok(());
            }
            let length =
                head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body)?;
            let text = String::from_utf8(body).unwrap();
            let request =
                WebRequest { head, body: serde_json::from_str(&text).unwrap_or_default(), text };
            let respond = Arc::clone(&self.respond.lock().unwrap());
            self.requests.lock().unwrap().push(request.clone());
            let response = respond(&request);
            if response.is_empty() {
                return Ok(());
            }
            stream.get_mut().write_all(response.as_bytes())?;
        }
    }
}

/// `more` is further lines of the head.
pub(crate) fn response(status: u16, more: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\n{more}Content-Length: {}\r\n\r\n{body}", body.len())
}

pub(crate) fn ok(json: impl ToString) -> String {
    response(200, "Content-Type: application/json\r\n", &json.to_string())
}

pub(crate) fn status(status: u16) -> String {
    response(status, "", "")
}
