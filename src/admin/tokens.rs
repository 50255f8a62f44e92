//! Making, listing and revoking the tokens with less power.

use axum::extract::Query;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::State;
use super::api::{NameParam, blocking};
use super::error::{ApiError, Params, Posted, Reply};
use super::guard::{Authorization, token};
use super::scope::{FilterParam, Scope};
use super::token::Secret;

/// Tells a token what it may do, so that the page offers nothing else.
pub(super) async fn own(shared: State, Extension(caller): Extension<Authorization>) -> Json<Value> {
    let mut answer = json!(caller.scope());
    answer["name"] = caller.name().into();
    answer["may_reload"] = (shared.reload.is_some() && !caller.scope().is_limited()).into();
    answer["now"] = crate::clock::unix_millis().into();
    Json(answer)
}

pub(super) async fn list(shared: State) -> Reply<Value> {
    Ok(Json(json!({ "items": token(&shared)?.limited().list() })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenForm {
    name: String,
    #[serde(default)]
    read_only: bool,
    filter: Option<FilterParam>,
}

pub(super) async fn add(shared: State, body: Posted<TokenForm>) -> Reply<Value> {
    let (Json(TokenForm { name, read_only, filter }), admin) = (body?, token(&shared)?);
    let is_brokers =
        |it: &FilterParam| ["$CONTROL", "$share"].iter().any(|own| it.as_str().starts_with(own));
    if filter.as_ref().is_some_and(is_brokers) {
        return Err(ApiError::invalid("the filter cannot be under $CONTROL or $share"));
    }
    let secret = Secret::random().map_err(ApiError::unavailable)?;
    let add = move || {
        let tokens = admin.limited();
        let mut answer =
            json!(tokens.add(&name, Scope::new(read_only, filter), secret.expose())?);
        answer["token"] = secret.expose().into();
        answer["lasting"] = tokens.file().is_some().into();
        Ok(Json(answer))
    };
    blocking(add).await?
}

pub(super) async fn revoke(shared: State, params: Params<NameParam>) -> Reply<Value> {
    let (Query(NameParam { name }), admin) = (params?, token(&shared)?);
    blocking(move || admin.limited().revoke(&name)).await??;
    Ok(Json(json!({})))
}
