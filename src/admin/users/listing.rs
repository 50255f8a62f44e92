//! Reading users, groups and roles. A search or a count goes through a snapshot on a thread of its
//! own, so it holds up neither the loop nor other requests.

use arcstr::ArcStr;
use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Database, connections};
use crate::access::users::{Description, Ranking, RoleRule, User, Users};
use crate::admin::State;
use crate::admin::api::{NameParam, blocking};
use crate::admin::error::{Params, Reply};
use crate::admin::paging::PageLimit;
use crate::users::{Confinement, UserError, rule_kind_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UserListParams {
    #[serde(default)]
    search: String,
    group: Option<String>,
    role: Option<String>,
    after: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn users(
    shared: State,
    database: Database,
    params: Params<UserListParams>,
) -> Reply<Value> {
    let (Query(query), users) = (params?, database.users());
    let total = users.users().len();
    let (found, next) = blocking(move || search(&users, &query)).await?;
    let names = found.iter().map(|(name, _)| name.to_string()).collect();
    let (peers, missing) = connections::find(&shared.shards, names).await?;
    let items = found.iter().zip(peers).map(|((name, user), peers)| describe(name, user, &peers));
    let mut answer = json!({ "items": Value::from_iter(items), "next": next, "total": total });
    missing.note_in(&mut answer);
    Ok(Json(answer))
}

fn search(users: &Users, query: &UserListParams) -> (Vec<(ArcStr, User)>, Option<String>) {
    let needle = query.search.trim().to_lowercase();
    let is_wanted = |&(name, user): &(&ArcStr, &User)| {
        let Description { name: title, text } = &user.description;
        let texts = [Some(&**name), user.client_id.as_deref(), title.as_deref(), text.as_deref()];
        query.group.as_ref().is_none_or(|group| user.groups.contains(group))
            && query.role.as_ref().is_none_or(|role| user.roles.contains(role))
            && texts.iter().flatten().any(|text| text.to_lowercase().contains(&needle))
    };
    let found = users.users_after(query.after.as_deref().unwrap_or_default()).filter(is_wanted);
    page(found, query.limit, |name, user| (name.clone(), user.clone()))
}

pub(super) async fn user(
    shared: State,
    database: Database,
    params: Params<NameParam>,
) -> Reply<Value> {
    let (Query(NameParam { name }), users) = (params?, database.users());
    let user = users.user(&name).ok_or(UserError::Absent)?;
    let (peers, missing) = connections::find(&shared.shards, vec![name.clone()]).await?;
    let mut answer = describe(&name, user, &peers.concat());
    missing.note_in(&mut answer);
    Ok(Json(answer))
}

fn describe(name: &str, user: &User, peers: &[String]) -> Value {
    let until = user.old_password.as_ref().map(|old| old.until.saturating_mul(1000));
    json!({
        "name": name,
        "description": description(&user.description),
        "client_id": user.client_id,
        "disabled": user.disabled,
        "has_password": user.password.is_some(),
        "old_password_until": until.filter(|&until| until > crate::clock::unix_millis()),
        "filter": Confinement::of(user).map(|it| it.filter_for(name, user.client_id.as_deref())),
        "groups": names(&user.groups),
        "roles": names(&user.roles),
        "connections": peers,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListParams {
    #[serde(default)]
    after: String,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn groups(database: Database, params: Params<ListParams>) -> Reply<Value> {
    let (Query(ListParams { after, limit }), users) = (params?, database.users());
    let list = move || {
        page(
            users.groups().skip_while(|(name, _)| name.as_str() <= &*after),
            limit,
            |name, group| {
                json!({
                    "name": name.as_str(),
                    "description": description(&group.description),
                    "roles": names(&group.roles),
                    "users": users.members(name).count(),
                    "anonymous": users.anonymous_group() == Some(name),
                })
            },
        )
    };
    let (items, next) = blocking(list).await?;
    Ok(Json(json!({ "items": items, "next": next })))
}

pub(super) async fn roles(database: Database, params: Params<ListParams>) -> Reply<Value> {
    let (Query(ListParams { after, limit }), users) = (params?, database.users());
    let list = move || {
        page(users.roles().skip_while(|(name, _)| name.as_str() <= &*after), limit, |name, role| {
            json!({
                "name": name.as_str(),
                "description": description(&role.description),
                "rules": role.rules().iter().map(rule).collect::<Value>(),
                "users": users.holders(name).count(),
            })
        })
    };
    let (items, next) = blocking(list).await?;
    Ok(Json(json!({ "items": items, "next": next })))
}

fn rule(rule: &RoleRule) -> Value {
    json!({ "kind": rule_kind_name(rule.kind()), "filter": rule.filter(), "allow": rule.allows() })
}

/// The first entries, and the name to go on after if there are more.
fn page<'a, E: 'a, T>(
    mut entries: impl Iterator<Item = (&'a ArcStr, &'a E)>,
    PageLimit(limit): PageLimit,
    item: impl Fn(&ArcStr, &E) -> T,
) -> (Vec<T>, Option<String>) {
    let first: Vec<_> = entries.by_ref().take(limit).collect();
    let next = entries.next().and(first.last()).map(|(name, _)| name.to_string());
    (first.into_iter().map(|(name, entry)| item(name, entry)).collect(), next)
}

fn description(Description { name, text }: &Description) -> Option<&str> {
    text.as_deref().or(name.as_deref())
}

fn names(ranking: &Ranking) -> Vec<&str> {
    ranking.names().map(ArcStr::as_str).collect()
}
