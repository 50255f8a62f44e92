//! Cutting off a listing or a stream of events once its token is withdrawn.
//!
//! This wraps the answer on the node that the caller is connected to, since in a cluster the node
//! that writes the answer knows only the token's limits.

use std::io;
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use axum::{BoxError, Extension};
use futures_util::stream::{StreamExt, poll_fn};
use tokio::time::{MissedTickBehavior, interval};

use crate::admin::State;
use crate::admin::guard::Authorization;

/// How often the token of a silent stream is checked. It is also checked before each chunk.
const CHECK: Duration = Duration::from_secs(1);

pub(in crate::admin) async fn end_with_token(
    shared: State,
    Extension(caller): Extension<Authorization>,
    request: Request,
    next: Next,
) -> Response {
    let may_stream = matches!(request.uri().path(), "/state" | "/follow");
    let response = next.run(request).await;
    if !may_stream || response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        let (mut chunks, mut checks) = (body.into_data_stream(), interval(CHECK));
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Body::from_stream(poll_fn(move |cx| {
            if !caller.is_valid(&shared) {
                return Poll::Ready(Some(Err(io::Error::other("the token is withdrawn").into())));
            }
            while checks.poll_tick(cx).is_ready() {}
            chunks.poll_next_unpin(cx).map_err(BoxError::from)
        }))
    })
}
