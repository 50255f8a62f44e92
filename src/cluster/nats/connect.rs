//! Connecting to NATS, with credentials and TLS.

use std::fs;
use std::future::{Ready, ready};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ReconnectToServer, Server, ServerInfo};
use futures_util::future::join_all;

use super::api::Api;
use crate::cluster::settings::EngineSettings;
use crate::cluster::shard::EngineError;
use crate::lines::without_byte_order_mark;

/// A server that has missed three pings is given up.
const PING: Duration = Duration::from_millis(700);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

pub(super) async fn connect(
    settings: &EngineSettings,
    is_patient: bool,
) -> Result<Api, EngineError> {
    let urls = settings.urls.as_slice();
    match connect_to(urls, options(settings)?).await {
        Err(EngineError::Unavailable(_)) if is_patient => {
            connect_to(urls, options(settings)?.retry_on_initial_connect()).await
        }
        outcome => outcome,
    }
}

/// Refuses servers of which any that can be reached is unfit, since each may come to lead a stream.
pub(crate) async fn check_servers(settings: &EngineSettings) -> Result<(), EngineError> {
    let check =
        async |url| connect_to(std::slice::from_ref(url), options(settings)?).await?.check_server();
    let outcomes = join_all(settings.urls.as_slice().iter().map(check)).await;
    outcomes.into_iter().find(|it| matches!(it, Err(EngineError::Unfit(_)))).unwrap_or(Ok(()))
}

/// Reads the files that the settings name.
pub(crate) fn check_files(settings: &EngineSettings) -> Result<(), EngineError> {
    options(settings).map(drop)
}

async fn connect_to(urls: &[String], options: ConnectOptions) -> Result<Api, EngineError> {
    let complaint = Arc::<Mutex<Option<String>>>::default();
    let noted = Arc::clone(&complaint);
    let options = options.event_callback(move |event| {
        let mut noted = noted.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Connected => *noted = None,
            Event::ServerError(error) => *noted = Some(error.to_string()),
            Event::ClientError(error) => *noted = Some(error.to_string()),
            _ => {}
        }
        async {}
    });
    options.connect(urls).await.map(|client| Api::new(client, complaint)).map_err(|error| {
        let text = format!("cannot connect to NATS at {}: {error}", urls.join(", "));
        match error.kind() {
            ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io => {
                EngineError::Unavailable(text)
            }
            _ => EngineError::Unfit(text),
        }
    })
}

fn options(settings: &EngineSettings) -> Result<ConnectOptions, EngineError> {
    let EngineSettings {
        credentials_file, username, password_file, cafile, certfile, keyfile, ..
    } = settings;
    let mut options = ConnectOptions::new()
        .name("culex")
        .ping_interval(PING)
        .connection_timeout(CONNECT_TIMEOUT)
        .request_timeout(None)
        .reconnect_to_server_callback(in_turn())
        .reconnect_delay_callback(|attempt| {
            RECONNECT_DELAY * attempt.saturating_sub(1).min(5) as u32
        });
    if let Some(path) = credentials_file {
        let unfit = |cause| EngineError::Unfit(format!("{}: {cause}", path.display()));
        options = options.credentials(&format!("{}\n", read(path)?)).map_err(unfit)?;
    }
    options = match (username, password_file.as_deref().map(read).transpose()?) {
        (Some(name), password) => {
            options.user_and_password(name.clone(), password.unwrap_or_default())
        }
        (None, Some(token)) => options.token(token),
        (None, None) => options,
    };
    // The client reads these again for each connection, and so picks up a renewal.
    [cafile, certfile, keyfile].into_iter().flatten().try_for_each(|path| read(path).map(drop))?;
    if let Some(path) = cafile {
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    if let Some(certfile) = certfile {
        let keyfile = keyfile.as_ref().unwrap_or(certfile);
        options =
            options.add_client_certificate(certfile.clone(), keyfile.clone()).require_tls(true);
    }
    Ok(options)
}

/// Has each reconnect try the next server, where the client would often draw the same one again.
fn in_turn() -> impl Fn(Vec<Server>, ServerInfo) -> Ready<Option<ReconnectToServer>> {
    let turn = AtomicUsize::new(std::process::id() as usize);
    move |mut servers, last| {
        servers.sort_by_key(Server::to_string);
        let at = turn.fetch_add(1, Ordering::Relaxed).checked_rem(servers.len());
        // The first connect must go through all the servers by itself.
        let at = at.filter(|_| !last.server_id.is_empty());
        ready(at.map(|at| ReconnectToServer { addr: servers.swap_remove(at).addr, delay: None }))
    }
}

fn read(path: &Path) -> Result<String, EngineError> {
    let text = fs::read_to_string(path)
        .map_err(|cause| EngineError::Unfit(format!("cannot read {}: {cause}", path.display())))?;
    Ok(without_byte_order_mark(&text).trim().to_owned())
}
