//! One HTTP connection to an admin listener, and finding the token for it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request, Uri, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::Error;
use crate::Address;
use crate::admin::Secret;
use crate::config::{Setup, State, admin};
use crate::transport::{ClientTls, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the broker gives a request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);
/// Far above any answer or line of the API.
const MAX_ANSWER: usize = 64 << 20;

/// Parameters, of which those with no value are left out.
pub(super) type Query<'a> = [(&'a str, Option<&'a str>)];

#[derive(clap::Args)]
pub(super) struct Place {
    /// The admin listener's port on this machine, if it is not 9883
    #[arg(short, long, global = true, conflicts_with_all = ["url", "config_file"])]
    port: Option<u16>,

    /// Take the admin listener from this mosquitto.conf
    #[arg(short, long, global = true, value_name = "FILE", conflicts_with = "url")]
    config_file: Option<PathBuf>,

    /// The admin listener, as `http://HOST:PORT` or `https://HOST:PORT`
    #[arg(long, global = true, value_parser = url)]
    url: Option<Uri>,

    /// The file with the token, which CULEX_TOKEN can also hold. Not needed on the broker's machine
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Trust the CAs in this PEM file, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    cafile: Option<PathBuf>,

    /// Show this certificate
    #[arg(long, global = true, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,

    /// The key of that certificate
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let is_fit =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.path() == "/";
    text.parse().ok().filter(is_fit).ok_or("it must be http://HOST:PORT or https://HOST:PORT")
}

impl Place {
    /// The host, the port, and whether there is TLS.
    fn resolve(&self) -> Result<(String, u16, bool), Error> {
        if let Some(url) = &self.url {
            let has_tls = url.scheme_str() == Some("https");
            let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
            return Ok((
                host.into(),
                url.port_u16().unwrap_or(if has_tls { 443 } else { 80 }),
                has_tls,
            ));
        }
        let Some(file) = &self.config_file else {
            return Ok(("localhost".into(), self.port.unwrap_or(admin::DEFAULT_PORT), false));
        };
        let listeners = Setup::load(Some(file), &[], [], &State::InMemory)?.admin.listeners;
        let listener = listeners.first().ok_or(Error::NoListener)?;
        let host = match &listener.address {
            Address::Host(host) if !["0.0.0.0", "::"].contains(&&**host) => host,
            _ => "localhost",
        };
        Ok((host.into(), listener.port, listener.tls.is_some()))
    }
}

pub(super) struct Connection {
    sender: SendRequest<Empty<Bytes>>,
    scheme: &'static str,
    authority: String,
    peer: SocketAddr,
    token: Option<Secret>,
}

impl Connection {
    pub(super) async fn open(place: &Place) -> Result<Self, Error> {
        let (host, port, has_tls) = place.resolve()?;
        let scheme = if has_tls { "https" } else { "http" };
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let identity = place.cert.clone().zip(place.key.clone());
        let settings = ClientTls { cafile: place.cafile.clone(), identity, ..ClientTls::default() };
        let tls = has_tls.then(|| tls::load_client(&settings)).transpose()?;
        let connect = async {
            let stream = TcpStream::connect((&*host, port)).await?;
            let peer = stream.peer_addr()?;
            let Some(tls) = tls else { return Ok((start(stream).await?, peer)) };
            let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
            Ok((start(TlsConnector::from(tls).connect(name, stream).await?).await?, peer))
        };
        let outcome =
            timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|late| Err(late.into()));
        let (sender, peer) = outcome
            .map_err(|cause| Error::Unreachable(format!("{scheme}://{authority}"), cause))?;
        Ok(Self { sender, scheme, authority, peer, token: None })
    }

    pub(super) fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }

    pub(super) async fn find_token(&mut self, place: &Place) -> Result<(), Error> {
        self.token = Some(match (&place.token_file, env::var("CULEX_TOKEN")) {
            (Some(file), _) => Secret::read(file)?,
            (None, Ok(text)) if !text.is_empty() => Secret::parse(&text).ok_or(Error::Variable)?,
            (None, _) => self.ask_for_token().await?,
        });
        Ok(())
    }

    /// The file that the other end names is sent to it only if it shows that it knows the contents.
    async fn ask_for_token(&mut self) -> Result<Secret, Error> {
        let nonce = Secret::random()?;
        let hello = self.get("hello", &[("nonce", Some(nonce.expose()))]).await?;
        let file = hello["token_file"]
            .as_str()
            .filter(|path| crate::text::check(path.as_bytes()).is_some());
        let token = Secret::read(file.ok_or(Error::Stranger)?.as_ref())?;
        (hello["proof"] == token.proof(nonce.expose(), self.peer))
            .then_some(token)
            .ok_or(Error::Stranger)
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
        let body = self.send(method, &target(path, query)).await?;
        serde_json::from_slice(&collect(body).await?).map_err(|_| Error::Stranger)
    }

    pub(super) async fn check_health(&mut self) -> Result<(), Error> {
        let text = collect(self.send(Method::GET, "/healthz").await?).await?;
        (text == "ok\n").then_some(()).ok_or(Error::Stranger)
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
                each(&line.map_err(|_| Error::Stranger)?)?;
            }
            pending.drain(..whole);
        }
        Err(Error::Ended)
    }

    /// The body of an answer that is a success.
    async fn send(&mut self, method: Method, target: &str) -> Result<Incoming, Error> {
        let mut request =
            Request::builder().method(method).uri(target).header(header::HOST, &self.authority);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let request = request.body(Empty::new()).map_err(io::Error::other)?;
        self.sender.ready().await?;
        let answer = timeout(ANSWER_TIMEOUT, self.sender.send_request(request)).await;
        let (head, body) = answer.map_err(|_| Error::Timeout)??.into_parts();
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
            None => Error::Stranger,
        })
    }
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Empty<Bytes>>> {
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

async fn collect(body: Incoming) -> Result<Bytes, Error> {
    let whole = timeout(ANSWER_TIMEOUT, Limited::new(body, MAX_ANSWER).collect()).await;
    Ok(whole.map_err(|_| Error::Timeout)?.map_err(io::Error::other)?.to_bytes())
}
