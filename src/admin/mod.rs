//! The HTTP API, the metrics and the page, on a thread of their own.
//!
//! ```text
//! service → listener → guard, scope → the operations → shards → loop_client → a loop
//! ```
//!
//! Nothing here shares data with a loop: `loop_client` has the loop run one bounded step at a
//! time. In a cluster, `shards` takes a question to whichever node has the loop.

mod api;
mod backlogs;
mod certificates;
mod clients;
#[cfg(feature = "cluster")]
mod cluster;
pub(crate) mod control;
#[cfg(feature = "cluster")]
mod drained;
mod embedded;
mod error;
mod figures;
mod groups;
mod guard;
mod health;
mod history;
mod incidents;
mod limited;
mod listener;
mod loop_client;
mod loss;
mod metrics;
mod nodes;
mod page;
mod paging;
mod publish;
mod ranking;
mod refused;
mod removal;
mod retained;
mod samples;
mod scope;
mod service;
mod shards;
mod state;
mod status;
mod token;
mod tokens;
mod topics;
mod trace;
mod tree;
mod users;
mod warnings;
mod webhooks;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};

pub use self::embedded::Admin;
use self::error::ApiError;
pub(crate) use self::listener::AdminPort;
pub(crate) use self::removal::MAX_REMOVALS;
pub(crate) use self::service::Service;
use self::shards::Shards;
pub(crate) use self::token::{Secret, Token, TokenError};
pub(crate) use self::users::MAX_IMPORT;
pub(crate) use self::warnings::span;
use crate::server::{Binding, Handle};
use crate::transport::ClientTls;

const API_ROOT: &str = "/api/v1";
/// What the path of a topic's retained message begins with, under that root.
const VALUES: &str = "/state/";
/// The largest request body.
const MAX_BODY: usize = 2 << 20;
/// The largest sign-in body. Anyone can send one and keep it waiting, so the limit is small.
const MAX_SIGN_IN: usize = 1024;

/// Rereads the configuration and says what still needs a restart, or says why the reload failed.
/// The call may block.
pub(crate) type Reload = Arc<dyn Fn() -> Result<Vec<String>, String> + Send + Sync>;

/// What the service needs of the program that runs it. Each reload brings a new one.
#[derive(Default)]
pub(crate) struct AdminContext {
    pub(crate) ports: Vec<AdminPort>,
    /// The token, which exists if there are ports.
    pub(crate) token: Option<Arc<Token>>,
    /// The host names, besides addresses and this machine's own, that a request may use.
    pub(crate) hosts: Vec<String>,
    /// A port that speaks plain MQTT, for the page's advice.
    pub(crate) mqtt_port: Option<u16>,
    /// The memory that the process may use, of which the topic tree takes a share.
    pub(crate) memory: usize,
    /// The bridges that use TLS, by name.
    pub(crate) bridges: Vec<(String, ClientTls)>,
    pub(crate) bridge_files: certificates::BridgeFiles,
    /// What the last reload could not apply, in sentences.
    pub(crate) needs_restart: Vec<String>,
}

impl AdminContext {
    /// The port of a broker's first listener, if that speaks plain MQTT.
    pub(crate) fn mqtt_port_of(broker: &Handle) -> Option<u16> {
        let is_plain = |it: &Binding| {
            it.listener.tls.is_none() && it.listener.websocket.is_none() && !it.listener.stomp
        };
        broker.bindings().into_iter().next().filter(is_plain)?.port()
    }
}

/// What every request can reach.
struct AdminState {
    context: Mutex<Arc<AdminContext>>,
    /// For what needs no visit to the loop.
    broker: Handle,
    shards: Shards,
    /// `None` for an embedded broker, which has no file to read again.
    reload: Option<Reload>,
    /// One import runs at a time, since each takes a core and holds its whole list.
    importing: Arc<tokio::sync::Mutex<()>>,
    started_at: u64,
    /// The TLS handshakes on the admin listeners that were begun and not completed.
    failed_handshakes: Arc<AtomicU64>,
    growth: warnings::Growth,
    history: history::History,
    topics: topics::LiveTree,
    traces: trace::TraceSlots,
    uploads: state::Uploads,
}

type State = axum::extract::State<Arc<AdminState>>;

impl AdminState {
    fn new(broker: Handle, reload: Option<Reload>) -> Self {
        Self {
            context: Mutex::default(),
            shards: Shards::new(&broker),
            broker,
            reload,
            importing: Arc::default(),
            started_at: crate::clock::unix_millis(),
            failed_handshakes: Arc::default(),
            growth: Default::default(),
            history: Default::default(),
            topics: Default::default(),
            traces: Default::default(),
            uploads: Default::default(),
        }
    }

    fn context(&self) -> Arc<AdminContext> {
        Arc::clone(&lock(&self.context))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A route is closed to the tokens with less power until `scope` names it.
fn router(shared: Arc<AdminState>) -> Router {
    let with_token = Router::new()
        .route("/status", get(status::status))
        .route("/clients", get(clients::list))
        .route("/clients/disconnect", post(removal::disconnect_many))
        .route("/clients/drop", post(removal::drop_many))
        .route("/client", get(clients::one).delete(removal::drop_session))
        .route("/client/disconnect", post(removal::disconnect))
        .route("/refused", get(refused::list))
        .route("/groups", get(groups::list))
        .route("/group", get(groups::one).delete(groups::drop_backlog))
        .route("/retained", get(retained::list).delete(retained::delete))
        .route("/retained/count", get(retained::count))
        .route("/publish", post(publish::publish))
        .route("/bridges", get(api::bridges))
        .route("/reload", post(api::reload))
        .route("/history", get(history::figures))
        .route("/events", get(history::events))
        .route("/topics", get(topics::list))
        .route("/topic", get(topics::one))
        .route("/trace", get(trace::stream))
        .route("/codes", post(guard::issue_code))
        .route("/token", get(tokens::own))
        .route("/tokens", get(tokens::list).post(tokens::add).delete(tokens::revoke))
        .merge(state::routes())
        .merge(users::routes())
        .merge(webhooks::routes())
        .route("/openapi.json", get(page::openapi))
        .fallback(async || ApiError::not_found("the API has no such path"));
    #[cfg(feature = "cluster")]
    let with_token = with_token
        .route("/cluster", get(cluster::status))
        .layer(from_fn_with_state(Arc::clone(&shared), cluster::forward));
    let with_token = with_token
        .layer(from_fn_with_state(Arc::clone(&shared), state::end_with_token))
        .layer(from_fn_with_state(Arc::clone(&shared), guard::check_token));
    let sign_in = post(guard::sign_in).layer(DefaultBodyLimit::max(MAX_SIGN_IN));
    let api = with_token.route("/hello", get(guard::hello)).route("/sign-in", sign_in);
    Router::new()
        .nest(API_ROOT, api)
        .fallback(get(page::file))
        .layer(from_fn_with_state(Arc::clone(&shared), guard::check_origin))
        // These three control nothing and show no message, and scrapers use any host name.
        .route("/healthz", get(health::health))
        .route("/readyz", get(health::readiness))
        .route("/metrics", get(metrics::metrics))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(from_fn(guard::frame))
        .with_state(shared)
}
