//! The files that are built into the program. None holds any of the broker's data.

use axum::http::{Uri, header};
use axum::response::IntoResponse;

use super::error::ApiError;

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files![
    "add.js",
    "api.js",
    "chart.js",
    "client-table.js",
    "cluster.js",
    "device.js",
    "devices.js",
    "dom.js",
    "ending.js",
    "format.js",
    "group.js",
    "groups.js",
    "history.js",
    "import.js",
    "index.html",
    "logo.svg",
    "main.js",
    "memory.js",
    "overview.js",
    "pager.js",
    "parts.js",
    "payload.js",
    "plot.js",
    "poll.js",
    "publish.js",
    "recipients.js",
    "recording.js",
    "refused.js",
    "retained.js",
    "roles.js",
    "route.js",
    "selection.js",
    "sign-in.js",
    "streams.js",
    "style.css",
    "tabs.js",
    "topic.js",
    "topics.js",
    "trace.js",
    "tree.js",
    "user-parts.js",
    "user.js",
    "users.js",
    "webhook.js",
];

pub(super) async fn file(uri: Uri) -> Result<impl IntoResponse, ApiError> {
    let wanted = Some(uri.path().trim_start_matches('/')).filter(|it| !it.is_empty());
    let found = FILES.iter().find(|(name, _)| *name == wanted.unwrap_or("index.html"));
    let (name, contents) = found.ok_or_else(|| ApiError::not_found("there is no such page"))?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *contents))
}

pub(super) async fn openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}
