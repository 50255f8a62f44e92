//! One HTTP connection to a control socket, or to an admin listener with the token for it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use std::{env, io};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::address::{ApiAddress, BrokerFlags};
use super::{Error, show};
use crate::admin::Secret;
use crate::logging::escaped;
use crate::transport::{ClientTls, FilteredStream, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for an answer, which is longer than the broker gives a request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);
/// The largest answer, far above any answer or line of the API.
const MAX_ANSWER: usize = 64 << 20;

/// Parameters, of which those with no value are left out.
pub(super) type Query<'a> = [(&'a str, Option<&'a str>)];

/// A request's media type and its contents.
pub(super) type Upload = (&'static str, Vec<u8>);

pub(super) struct ApiConnection {
    sender: SendRequest<Full<Bytes>>,
    /// `None` on the control socket.
    listener: Option<ListenerUrl>,
    token: Option<Secret>,
    /// The shards whose part any answer has lacked, each with the cause.
    missing: BTreeMap<String, String>,
}

struct ListenerUrl {
    url: String,
    authority: String,
}

impl ApiConnection {
    /// Connects, and finds the token if `needs_token`.
    pub(super) async fn open(broker: &BrokerFlags, needs_token: bool) -> Result<Self, Error> {
        match Self::open_to(broker.target()?, broker, needs_token).await {
            Err(error @ (Error::Unreachable(..) | Error::Http(_) | Error::UnprovenBroker)) => {
                Self::open_to(broker.fallback()?.ok_or(error)?, broker, needs_token).await
            }
            outcome => outcome,
        }
    }

    async fn open_to(
        target: ApiAddress,
        broker: &BrokerFlags,
        needs_token: bool,
    ) -> Result<Self, Error> {
        let (host, port, has_tls) = match target {
            ApiAddress::Socket(path, owner) => return Self::open_socket(&path, owner).await,
            ApiAddress::Listener { host, port, has_tls } => (host, port, has_tls),
        };
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let url = format!("http{}://{authority}", if has_tls { "s" } else { "" });
        let identity = broker.cert.clone().zip(broker.key.clone());
        let settings =
            ClientTls { cafile: broker.cafile.clone(), identity, ..ClientTls::default() };
        let tls = has_tls.then(|| tls::Connector::load(&settings)).transpose()?;
        let connect = async {
            let stream = TcpStream::connect((&*host, port)).await?;
            let peer = stream.peer_addr()?;
            let Some(tls) = tls else { return Ok((start(stream).await?, peer)) };
            Ok((start(FilteredStream::connect(stream, tls, &host).await?).await?, peer))
        };
        let outcome =
            timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|late| Err(late.into()));
        let (sender, peer) = outcome.map_err(|cause| Error::Unreachable(url.clone(), cause))?;
        let listener = Some(ListenerUrl { url, authority });
        let mut connection = Self { sender, listener, token: None, missing: BTreeMap::new() };
        if needs_token {
            connection.token = Some(connection.find_token(broker, peer).await?);
        }
        Ok(connection)
    }

    /// Connects, and checks that `owner` answers. A folder's owner could otherwise lead root, by a
    /// link, to somebody else's socket.
    async fn open_socket(path: &Path, owner: Option<u32>) -> Result<Self, Error> {
        let unreachable = |cause| Error::Unreachable(escaped(path.display().to_string()), cause);
        let stream = UnixStream::connect(path).await.map_err(unreachable)?;
        let user = stream.peer_cred()?.uid();
        if owner.is_some_and(|owner| owner != user) {
            return Err(Error::UnprovenBroker);
        }
        Ok(Self {
            sender: start(stream).await?,
            listener: None,
            token: None,
            missing: BTreeMap::new(),
        })
    }

    /// The admin listener's URL, unless this is connected to a control socket.
    pub(super) fn url(&self) -> Option<&str> {
        self.listener.as_ref().map(|listener| &*listener.url)
    }

    async fn find_token(
        &mut self,
        broker: &BrokerFlags,
        peer: SocketAddr,
    ) -> Result<Secret, Error> {
        match (&broker.token_file, env::var("CULEX_TOKEN")) {
            (Some(file), _) => Ok(Secret::read(file)?),
            (None, Ok(text)) if !text.is_empty() => Secret::parse(&text).ok_or(Error::Variable),
            (None, _) => self.ask_for_token(peer).await,
        }
    }

    /// Asks the broker where its token file is. The token is sent only if the broker proves that it
    /// knows the token.
    async fn ask_for_token(&mut self, peer: SocketAddr) -> Result<Secret, Error> {
        let nonce = Secret::random()?;
        let hello = self.get("hello", &[("nonce", Some(nonce.expose()))]).await?;
        let file = hello["token_file"]
            .as_str()
            .filter(|path| crate::text::check(path.as_bytes()).is_some());
        let token = Secret::read(file.ok_or(Error::UnprovenBroker)?.as_ref())?;
        (hello["proof"] == token.proof(nonce.expose(), peer))
            .then_some(token)
            .ok_or(Error::UnprovenBroker)
    }

    pub(super) async fn get(&mut self, path: &str, query: &Query<'_>) -> Result<Value, Error> {
        self.call(Method::GET, path, query).await
    }

    pub(super) async fn call(
        &mut self,
        method: Method,
        path: &str,
        query: &Query<'_>,
    ) -> Result<Value, Error> {
        let answer = parse(self.send(method, &target(path, query)).await?).await?;
        Ok(self.note_missing(answer))
    }

    fn note_missing(&mut self, answer: Value) -> Value {
        for (list, part) in [("missing", "shard"), ("missing_nodes", "node")] {
            let gap = |it: &Value| {
                (format!("{part} {}", show::text(&it[part])), show::text(&it["cause"]))
            };
            self.missing.extend(show::list(&answer[list]).iter().map(gap));
        }
        answer
    }

    /// Fails if any answer so far has lacked a shard's or a node's part.
    pub(super) fn check_complete(&self) -> Result<(), Error> {
        match self.missing.is_empty() {
            true => Ok(()),
            false => Err(Error::Incomplete(self.missing.clone())),
        }
    }

    pub(super) async fn post(&mut self, path: &str, body: &Value) -> Result<Value, Error> {
        self.change(path, &[], Some(("application/json", body.to_string().into()))).await
    }

    /// A POST that waits for as long as it takes, since its answer may hold the only copy of a
    /// secret.
    pub(super) async fn change(
        &mut self,
        path: &str,
        query: &Query<'_>,
        upload: Option<Upload>,
    ) -> Result<Value, Error> {
        let answer =
            parse(self.exchange(Method::POST, &target(path, query), upload).await?).await?;
        Ok(self.note_missing(answer))
    }

    pub(super) async fn check_health(&mut self) -> Result<(), Error> {
        let text = collect(self.send(Method::GET, "/healthz").await?).await?;
        (text == "ok\n").then_some(()).ok_or(Error::UnprovenBroker)
    }

    /// Gives `each` the lines of a stream, until that fails or the stream ends.
    pub(super) async fn follow(
        &mut self,
        path: &str,
        query: &Query<'_>,
        mut each: impl FnMut(&Value) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (mut body, mut pending) =
            (self.send(Method::GET, &target(path, query)).await?, Vec::new());
        while let Ok(Some(Ok(frame))) = timeout(ANSWER_TIMEOUT, body.frame()).await
            && pending.len() < MAX_ANSWER
        {
            pending.extend_from_slice(&frame.into_data().unwrap_or_default());
            let whole = memchr::memrchr(b'\n', &pending).unwrap_or(0);
            for line in serde_json::Deserializer::from_slice(&pending[..whole]).into_iter() {
                each(&line.map_err(|_| Error::UnprovenBroker)?)?;
            }
            pending.drain(..whole);
        }
        Err(Error::Ended)
    }

    async fn send(&mut self, method: Method, target: &str) -> Result<Incoming, Error> {
        let answer = timeout(ANSWER_TIMEOUT, self.exchange(method, target, None)).await;
        answer.map_err(|_| Error::Timeout)?
    }

    /// The body of an answer that is a success.
    async fn exchange(
        &mut self,
        method: Method,
        target: &str,
        upload: Option<Upload>,
    ) -> Result<Incoming, Error> {
        let host = self.listener.as_ref().map_or("localhost", |listener| &listener.authority);
        let mut request = Request::builder().method(method).uri(target).header(header::HOST, host);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let (media_type, contents) = upload.unzip();
        if let Some(media_type) = media_type {
            request = request.header(header::CONTENT_TYPE, media_type);
        }
        let request =
            request.body(contents.unwrap_or_default().into()).map_err(io::Error::other)?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text = collect(body).await?;
        let stated = serde_json::from_slice::<Value>(&text).ok();
        Err(match stated.as_ref().and_then(|it| it["error"].as_str()) {
            Some(why) => Error::Refused(why.into()),
            None if head.status.is_server_error() => {
                Error::Refused(String::from_utf8_lossy(&text).into())
            }
            None => Error::UnprovenBroker,
        })
    }
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn target(path: &str, query: &Query<'_>) -> String {
    let pair = |&(name, value): &(&str, Option<&str>)| {
        Some(format!("{name}={}", utf8_percent_encode(value?, NON_ALPHANUMERIC)))
    };
    format!("/api/v1/{path}?{}", query.iter().filter_map(pair).collect::<Vec<_>>().join("&"))
}

async fn parse(body: Incoming) -> Result<Value, Error> {
    serde_json::from_slice(&collect(body).await?).map_err(|_| Error::UnprovenBroker)
}

async fn collect(body: Incoming) -> Result<Bytes, Error> {
    let whole = timeout(ANSWER_TIMEOUT, Limited::new(body, MAX_ANSWER).collect()).await;
    Ok(whole.map_err(|_| Error::Timeout)?.map_err(io::Error::other)?.to_bytes())
}
