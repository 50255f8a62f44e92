//! The user database in the API. What a change means is decided in [`crate::users`].

mod changes;
mod connections;
mod example;
mod listing;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::request::Parts;
use axum::routing::{get, post};
use tokio::sync::oneshot;

#[cfg(feature = "cluster")]
pub(super) use self::connections::FindConnections;
use super::AdminState;
use super::error::ApiError;
use super::guard::Deadline;
use crate::access::users::{Edit, Users};
use crate::users::{ChangeError, UserError, UserService};

/// The largest CSV file, which has room for 100,000 rows of 160 bytes.
pub(crate) const MAX_IMPORT: usize = 16 << 20;

pub(super) fn routes() -> Router<Arc<AdminState>> {
    Router::new()
        .route("/users", get(listing::users).post(changes::add))
        .route("/users/import", post(changes::import).layer(DefaultBodyLimit::max(MAX_IMPORT)))
        .route("/users/groups", get(listing::groups))
        .route("/users/roles", get(listing::roles))
        .route("/users/commands", post(changes::commands))
        .route("/user", get(listing::user).delete(changes::delete))
        .route("/user/rotate", post(changes::rotate))
        .route("/user/disable", post(changes::disable))
        .route("/user/enable", post(changes::enable))
}

/// The user database, for one request. Without one, the request is told how to get one.
struct Database {
    service: UserService,
    deadline: Deadline,
}

impl FromRequestParts<Arc<AdminState>> for Database {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        shared: &Arc<AdminState>,
    ) -> Result<Self, ApiError> {
        let service = shared.broker.users().ok_or_else(|| {
            ApiError::conflict(
                "this broker keeps no users; add a line such as `users_file \
                 /var/lib/culex/users.json` to its configuration, and reload",
            )
        })?;
        Ok(Self { service, deadline: parts.extensions.get().cloned().unwrap_or_default() })
    }
}

impl Database {
    fn users(&self) -> Users {
        self.service.users()
    }

    /// Makes a change that holds about `bytes`, and waits until it is on disk and in effect.
    ///
    /// The answer may hold the only copy of a password. So the request no longer times out, and a
    /// change is not begun if the requester has left.
    async fn change<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&mut Edit) -> Result<T, UserError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.deadline.lift();
        let (waiting, (answer, answered)) = (Arc::new(()), oneshot::channel());
        let requester = Arc::downgrade(&waiting);
        let work = move |edit: &mut Edit| match requester.upgrade() {
            Some(_) => work(edit),
            None => Err(ChangeError::Closed.into()),
        };
        let done = |outcome| {
            if let Err(Ok(_)) = answer.send(outcome) {
                log::warn!(
                    "A change to the users was made, but its requester has left. Nobody has seen \
                     any password that it set."
                );
            }
        };
        self.service.change(bytes, work, done).map_err(UserError::from)?;
        Ok(answered.await.map_err(|_| UserError::from(ChangeError::Closed))??)
    }
}
