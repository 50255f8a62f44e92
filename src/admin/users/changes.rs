//! Adding, importing, rotating and revoking, and Mosquitto's commands for all the rest.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Query;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Database, MAX_IMPORT, example};
use crate::access::users::User;
use crate::admin::State;
use crate::admin::api::{NameParam, blocking};
use crate::admin::error::{ApiError, Params, Posted, Reply};
use crate::users::devices::{self, Keep, NewPassword, NewUser, UserForm};
use crate::users::{Confinement, Import, Imported, UserError, run_commands};

pub(super) async fn add(
    shared: State,
    database: Database,
    headers: HeaderMap,
    body: Posted<UserForm>,
) -> Reply<Value> {
    let new = NewUser::new(body?.0)?;
    let (name, target) = (new.name().to_owned(), example::Target::find(&shared, &headers).await?);
    let added = database.change(0, move |edit| {
        let password = NewPassword::random()?;
        Ok((new.add(edit, &password)?, password))
    });
    let (user, password) = added.await?;
    Ok(credentials(&name, &user, &password, target))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RotateParams {
    name: String,
    overlap: u64,
    keep: Option<Keep>,
}

pub(super) async fn rotate(
    shared: State,
    database: Database,
    headers: HeaderMap,
    params: Params<RotateParams>,
) -> Reply<Value> {
    let Query(RotateParams { name, overlap, keep }) = params?;
    let (shown, target) = (name.clone(), example::Target::find(&shared, &headers).await?);
    let rotated = database.change(name.len(), move |edit| {
        let (password, now) = (NewPassword::random()?, crate::clock::unix_millis() / 1000);
        Ok((devices::rotate(edit, &name, &password, (now, overlap), keep)?, password))
    });
    let (user, password) = rotated.await?;
    Ok(credentials(&shown, &user, &password, target))
}

fn credentials(
    name: &str,
    user: &User,
    password: &NewPassword,
    target: Option<example::Target>,
) -> Json<Value> {
    let filter = Confinement::of(user).map(|it| it.filter_for(name, user.client_id.as_deref()));
    Json(json!({
        "name": name,
        "password": password.expose(),
        "filter": filter,
        "command": target.and_then(|target| target.command(name, user, password.expose())),
        "old_password_until": user.old_password.as_ref().map(|old| old.until * 1000),
    }))
}

pub(super) async fn disable(database: Database, params: Params<NameParam>) -> Reply<Value> {
    let Query(NameParam { name }) = params?;
    database.change(name.len(), move |edit| devices::set_disabled(edit, &name, true)).await?;
    Ok(Json(json!({})))
}

pub(super) async fn enable(database: Database, params: Params<NameParam>) -> Reply<Value> {
    let Query(NameParam { name }) = params?;
    database.change(name.len(), move |edit| devices::set_disabled(edit, &name, false)).await?;
    Ok(Json(json!({})))
}

pub(super) async fn delete(database: Database, params: Params<NameParam>) -> Reply<Value> {
    let Query(NameParam { name }) = params?;
    database.change(name.len(), move |edit| devices::delete(edit, &name)).await?;
    Ok(Json(json!({})))
}

pub(super) async fn import(
    shared: State,
    database: Database,
    body: Result<Bytes, BytesRejection>,
) -> Reply<Imported> {
    let file = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            ApiError(status, format!("a file may have at most {MAX_IMPORT} bytes"))
        }
        _ => ApiError::invalid(rejection.body_text()),
    })?;
    let busy = |_| ApiError::unavailable("another import is under way");
    let turn = Arc::new(Arc::clone(&shared.importing).try_lock_owned().map_err(busy)?);
    database.deadline.lift();
    // The turn goes with this request, and so tells the hashing when the requester has left.
    let (users, requester, bytes) = (database.users(), Arc::downgrade(&turn), file.len());
    let hash = move || Import::read(&file, &users)?.hash(|| requester.strong_count() > 0);
    let import = blocking(hash).await??.ok_or_else(|| ApiError::unavailable("it was given up"))?;
    database.change(bytes, |edit| import.apply(edit)).await.map(Json)
}

/// As much of the responses to commands as shows whether one has failed.
#[derive(Deserialize)]
struct Outcomes {
    responses: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    command: String,
    error: Option<String>,
}

/// Carries out all the commands or none, which is more than they promise over MQTT.
pub(super) async fn commands(
    shared: State,
    database: Database,
    body: Posted<Box<RawValue>>,
) -> Reply<Box<RawValue>> {
    let (Json(payload), broker) = (body?, shared.broker.clone());
    let run = database.change(payload.get().len(), move |edit| {
        let connections = |names| broker.addresses_of_users(names);
        let text =
            run_commands(edit, payload.get().as_bytes(), "admin API", &connections).finish(None);
        let unreadable = |error: serde_json::Error| UserError::Invalid(error.to_string());
        let Outcomes { responses } = serde_json::from_slice(&text).map_err(unreadable)?;
        match responses.into_iter().find_map(|it| Some((it.command, it.error?))) {
            Some((command, error)) => Err(UserError::Invalid(format!("{error} ({command})"))),
            None => serde_json::from_slice(&text).map_err(unreadable),
        }
    });
    run.await.map(Json)
}
