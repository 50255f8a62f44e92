//! All the retained messages that match a filter, as one JSON document that is written as it is
//! read. One that is cut short is therefore not valid JSON.

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::{Uri, header};
use axum::response::IntoResponse;
use futures_util::stream::try_unfold;
use serde_json::json;

use super::json::Output;
use super::{reader, target};
use crate::admin::State;
use crate::admin::error::ApiError;
use crate::admin::guard::Authorization;
use crate::admin::retained::unheard;
use crate::admin::shards::{Missing, Visit};
use crate::server::LoopView;

/// The loop is asked for a slice only when the last has been sent, so a slow reader holds one.
struct Listing {
    visit: Visit,
    output: Output,
    has_items: bool,
    /// What the document ends with. It is `None` once that has been written.
    missing: Option<Missing>,
}

pub(super) async fn list(
    shared: State,
    Extension(caller): Extension<Authorization>,
    uri: Uri,
) -> Result<impl IntoResponse, ApiError> {
    let (filter, visit) = (target::filter(&uri, caller.scope())?, reader(&shared));
    let id = visit.id();
    visit.event_loop().ask(move |it| it.broker.operate().begin_walk(id, filter.get())).await?;
    let missing = Some(unheard(&shared.shards, &caller));
    let mut listing = Listing { visit, output: Output::default(), has_items: false, missing };
    listing.output.push(r#"{"items":["#);
    let body = Body::from_stream(try_unfold(listing, Listing::next_chunk));
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

impl Listing {
    async fn next_chunk(mut self) -> Result<Option<(Bytes, Self)>, ApiError> {
        loop {
            match self.output.next_chunk() {
                Some(chunk) => return Ok(Some((chunk, self))),
                None if self.missing.is_none() => return Ok(None),
                None => self.add_slice().await?,
            }
        }
    }

    async fn add_slice(&mut self) -> Result<(), ApiError> {
        let id = self.visit.id();
        let walk = move |it: LoopView<'_>| it.broker.operate().walk(id);
        let slice = self.visit.event_loop().ask(walk).await?;
        let (messages, is_last) =
            slice.ok_or_else(|| ApiError::unavailable("the shard has moved"))?;
        for message in messages {
            self.output.push(if std::mem::replace(&mut self.has_items, true) {
                ",\n"
            } else {
                "\n"
            });
            self.output.push_message(message, true);
        }
        match self.missing.take_if(|_| is_last) {
            Some(missing) if missing.is_empty() => self.output.push("\n]}\n"),
            Some(missing) => self.output.push(format!("\n],\"missing\":{}}}\n", json!(missing))),
            None => {}
        }
        Ok(())
    }
}
