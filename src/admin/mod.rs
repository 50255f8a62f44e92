//! The HTTP API, the metrics and the page, on a thread of their own.
//!
//! ```text
//! listener → guard → api, status, metrics, topics, trace → probe → the loop
//! ```
//!
//! Nothing here shares data with the loop: `probe` has it run one bounded step at a time.

mod api;
mod error;
mod guard;
mod listener;
mod metrics;
mod page;
mod probe;
mod status;
mod token;
mod topics;
mod trace;
mod tree;
mod warnings;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use tokio::sync::oneshot;

use self::error::Refusal;
pub(crate) use self::listener::Sockets;
use self::probe::Probe;
pub(crate) use self::token::{Secret, Token, TokenError};
use crate::server::Handle;

/// The largest request body.
const MAX_BODY: usize = 2 << 20;
/// Anyone can send one of these, and keep it waiting.
const MAX_SIGN_IN: usize = 1024;

/// Rereads the configuration, or says why not. It may block.
pub(crate) type Reload = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

/// What the service needs of the program that runs it.
pub(crate) struct Context {
    pub(crate) token: Arc<Token>,
    /// The names, besides addresses and this machine's own, by which it may be asked for.
    pub(crate) hosts: Vec<String>,
    /// A port that speaks plain MQTT, for the page's advice.
    pub(crate) mqtt_port: Option<u16>,
    /// What the process may use, of which the topic tree takes a share.
    pub(crate) memory: usize,
}

/// What every request can reach.
struct Shared {
    context: Context,
    probe: Probe,
    reload: Reload,
    started_at: u64,
    growth: warnings::Growth,
    topics: topics::Watch,
    traces: trace::Slots,
}

type State = axum::extract::State<Arc<Shared>>;

/// The running service. Dropping this stops it.
pub(crate) struct Service {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub(crate) fn start(
        sockets: Sockets,
        mut context: Context,
        broker: Handle,
        reload: Reload,
    ) -> io::Result<Self> {
        let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        context.hosts.extend(["localhost".into(), format!("{own_name}.local"), own_name]);
        let router = router(Arc::new(Shared {
            context,
            probe: Probe::new(broker),
            reload,
            started_at: crate::store::unix_millis(),
            growth: Default::default(),
            topics: Default::default(),
            traces: Default::default(),
        }));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { sockets.serve(&router) })?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("culex-admin".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // A reload that hangs on a file must not keep the program from ending.
            runtime.shutdown_background();
        })?;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

fn router(shared: Arc<Shared>) -> Router {
    let with_token = Router::new()
        .route("/status", get(status::status))
        .route("/clients", get(api::clients))
        .route("/client", get(api::client).delete(api::drop_session))
        .route("/client/disconnect", post(api::disconnect))
        .route("/retained", get(api::retained).delete(api::delete_retained))
        .route("/publish", post(api::publish))
        .route("/bridges", get(api::bridges))
        .route("/reload", post(api::reload))
        .route("/topics", get(topics::list))
        .route("/topic", get(topics::one))
        .route("/trace", get(trace::stream))
        .route("/codes", post(guard::issue_code))
        .route("/openapi.json", get(page::openapi))
        .fallback(async || Refusal::not_found("the API has no such path"))
        .layer(from_fn_with_state(Arc::clone(&shared), guard::check_token));
    let sign_in = post(guard::sign_in).layer(DefaultBodyLimit::max(MAX_SIGN_IN));
    let api = with_token.route("/hello", get(guard::hello)).route("/sign-in", sign_in);
    Router::new()
        .nest("/api/v1", api)
        .fallback(get(page::file))
        .layer(from_fn_with_state(Arc::clone(&shared), guard::check_site))
        // These name no client or topic, and scrapers come under any name.
        .route("/healthz", get(status::health))
        .route("/metrics", get(metrics::metrics))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(from_fn(guard::frame))
        .with_state(shared)
}
