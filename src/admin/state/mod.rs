//! Retained messages as HTTP resources: one topic's, all that match a filter, and a filter's
//! changes as server-sent events.
//!
//! In a cluster, the request has been passed to the owner of the first shard. That shard has every
//! retained message, and the others send it what matches a follower's filter, as for a subscriber.

mod follow;
mod json;
mod listing;
mod preconditions;
mod revocation;
mod target;
mod upload;
mod value;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

pub(super) use self::revocation::end_with_token;
pub(super) use self::upload::Uploads;
use super::shards::Visit;
use super::{AdminState, VALUES};
use crate::shards::ShardId;

pub(super) fn routes() -> Router<Arc<AdminState>> {
    let value = get(value::get).put(value::put).delete(value::delete);
    Router::new()
        .route("/state", get(listing::list))
        .route(VALUES, value.clone())
        .route("/state/{*topic}", value)
        .route("/follow", get(follow::follow))
}

/// A visit whose id the loop knows as a reader's, and which ends whatever that reader has begun.
fn reader(shared: &AdminState) -> Visit {
    let visit = shared.shards.visit(ShardId::FIRST);
    visit.end_with(|it, reader| it.broker.operate().stop_reading(reader));
    visit
}
