//! How a request is turned down: a status, and a sentence in JSON.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::MAX_BODY;
use crate::broker::ops::ActionError;
use crate::topic::TopicError;
use crate::users::UserError;

pub(super) type Reply<T> = Result<Json<T>, ApiError>;
/// Extractors whose failure is left to `?`, and so has the same form as any other.
pub(super) type Params<T> = Result<axum::extract::Query<T>, QueryRejection>;
pub(super) type Posted<T> = Result<Json<T>, JsonRejection>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{1}")]
pub(super) struct ApiError(pub(super) StatusCode, pub(super) String);

impl ApiError {
    pub(super) fn invalid(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub(super) fn not_found(why: &str) -> Self {
        Self(StatusCode::NOT_FOUND, why.into())
    }

    pub(super) fn conflict(why: impl ToString) -> Self {
        Self(StatusCode::CONFLICT, why.to_string())
    }

    pub(super) fn unavailable(why: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<ActionError> for ApiError {
    fn from(denial: ActionError) -> Self {
        match denial {
            ActionError::Absent(why) => Self::not_found(why),
            ActionError::Invalid(_) => Self::invalid(denial),
            ActionError::NoRoom(_) => Self::unavailable(denial),
        }
    }
}

impl From<UserError> for ApiError {
    fn from(error: UserError) -> Self {
        match error {
            UserError::Invalid(_) => Self::invalid(error),
            UserError::Absent => Self::not_found(&error.to_string()),
            UserError::Exists(_) | UserError::Overlapping => Self::conflict(error),
            UserError::Password(_) | UserError::Change(_) => Self::unavailable(error),
        }
    }
}

impl From<TopicError> for ApiError {
    fn from(error: TopicError) -> Self {
        Self::invalid(error)
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Self(status, format!("a request may have at most {MAX_BODY} bytes"))
            }
            _ => Self::invalid(rejection.body_text()),
        }
    }
}
