//! Cutting off a listing or a stream of events once its token is withdrawn.
//!
//! This wraps the answer on the node that the caller is connected to, since in a cluster the node
//! that writes the answer knows only the token's limits.

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use axum::{BoxError, Extension};
use futures_util::stream::{StreamExt, poll_fn};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::admin::State;
use crate::admin::guard::Authorization;
use crate::admin::listener::Hangup;

/// How often the token of a silent or stalled stream is checked. It is also checked before each
/// chunk.
const CHECK: Duration = Duration::from_secs(1);

pub(in crate::admin) async fn end_with_token(
    shared: State,
    Extension(caller): Extension<Authorization>,
    Extension(hangup): Extension<Hangup>,
    request: Request,
    next: Next,
) -> Response {
    let may_stream = matches!(request.uri().path(), "/state" | "/follow");
    let response = next.run(request).await;
    if !may_stream || response.body().size_hint().exact().is_some() {
        return response;
    }
    let is_valid = Arc::new(move || caller.is_valid(&shared));
    // The body is not polled while its reader takes nothing, so it cannot keep the time itself.
    let (mut watch, is_still_valid) = (JoinSet::new(), Arc::clone(&is_valid));
    watch.spawn(async move {
        while is_still_valid() {
            sleep(CHECK).await;
        }
        hangup.now();
    });
    response.map(|body| {
        let mut chunks = body.into_data_stream();
        Body::from_stream(poll_fn(move |cx| {
            let _ends_with_the_body = &watch;
            if !is_valid() {
                return Poll::Ready(Some(Err(io::Error::other("the token is withdrawn").into())));
            }
            chunks.poll_next_unpin(cx).map_err(BoxError::from)
        }))
    })
}
