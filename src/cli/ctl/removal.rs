//! `kick`, `drop-session` and `drop-group`, and what they destroy in words.

use hyper::Method;
use serde_json::{Value, json};

use super::Error;
use super::connection::ApiConnection;
use super::listing::{ClientFlags, pages};
use super::print::ApiPrinter;
use super::show::{bytes, list, text};
use crate::admin::MAX_REMOVALS;
use crate::broker::ops::Removal;
use crate::logging::escaped;

#[derive(clap::Args)]
pub(super) struct RemovalArgs {
    /// The client ids, unless flags choose the clients
    #[arg(
        value_name = "ID",
        required_unless_present_any = ["search", "username", "state", "group"],
        conflicts_with_all = ["search", "username", "state", "group"]
    )]
    ids: Vec<String>,
    #[command(flatten)]
    matching: ClientFlags,
    /// Only say what would be lost
    #[arg(short = 'n', long)]
    dry_run: bool,
}

pub(super) async fn run(
    removal: Removal,
    RemovalArgs { ids, matching, dry_run }: &RemovalArgs,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    let (verb, one, many) = match (removal, dry_run) {
        (Removal::Disconnect, false) => ("Disconnected", "client/disconnect", "clients/disconnect"),
        (Removal::Disconnect, true) => ("Would disconnect", "", "clients/disconnect"),
        (Removal::DropSession, false) => ("Dropped", "client", "clients/drop"),
        (Removal::DropSession, true) => ("Would drop", "", "clients/drop"),
    };
    if let ([id], false) = (&ids[..], dry_run) {
        let method = if removal == Removal::Disconnect { Method::POST } else { Method::DELETE };
        let answer = api.call(method, one, &[("id", Some(id))]).await?;
        return Ok(out.object(&answer, |it| loss(removal, format!("{verb} {id}"), &it["loss"]))?);
    }
    let ids = if ids.is_empty() { find(removal, matching, api).await? } else { ids.clone() };
    let answer = api.post(many, &json!({ "ids": ids, "dry_run": dry_run })).await?;
    let (done, failed): (Vec<_>, Vec<_>) =
        list(&answer["items"]).iter().partition(|it| it["error"].is_null());
    let printed = out.object(&answer, |it| match &done[..] {
        [] => Vec::new(),
        [only] => loss(removal, format!("{verb} {}", text(&only["id"])), &it["loss"]),
        all => loss(removal, format!("{verb} {} clients", all.len()), &it["loss"]),
    });
    // This comes first, because a closed pipe would count as success.
    if !failed.is_empty() {
        let line = |it: &&Value| escaped(format!("{}: {}", text(&it["id"]), text(&it["error"])));
        return Err(Error::Refused(Vec::from_iter(failed.iter().map(line)).join("\n")));
    }
    Ok(printed?)
}

/// The ids of the clients that match, and that have what the removal takes away.
async fn find(
    removal: Removal,
    matching: &ClientFlags,
    api: &mut ApiConnection,
) -> Result<Vec<String>, Error> {
    if matching.is_blank() {
        return Err(Error::Refused("a blank search would match every client".into()));
    }
    let mut ids = Vec::new();
    let applies = |it: &&Value| match removal {
        Removal::Disconnect => it["state"] == "online",
        Removal::DropSession => it["state"] != "gone",
    };
    pages(api, "clients", &matching.query(), |items| {
        ids.extend(items.iter().filter(applies).map(|it| text(&it["id"])));
        Ok(())
    })
    .await?;
    api.check_complete()?;
    match ids.len() {
        0 => Err(Error::Refused("there is no such client".into())),
        1..=MAX_REMOVALS => Ok(ids),
        count => Err(Error::Refused(format!(
            "nothing was done, as {count} clients match and the most at once is {MAX_REMOVALS}"
        ))),
    }
}

/// `action` says what is done to whom. The rest holds before it as after it.
fn loss(removal: Removal, action: String, it: &Value) -> Vec<String> {
    let has = |name: &str| it[name].as_u64() > Some(0);
    let size = has("queued").then(|| format!(" ({})", bytes(&it["queued_bytes"])));
    let in_flight = has("in_flight").then(|| format!(" and {} in flight", it["in_flight"]));
    let rest = String::from_iter(size.into_iter().chain(in_flight));
    let mut lines = vec![match removal {
        Removal::Disconnect if rest.is_empty() => format!("{action}."),
        Removal::Disconnect => format!("{action}, losing {} queued messages{rest}.", it["queued"]),
        Removal::DropSession => format!("{action}, with {} queued messages{rest}.", it["queued"]),
    }];
    let groups = list(&it["groups"]);
    lines.extend(groups.iter().map(|it| {
        let (name, filter, size) =
            (text(&it["name"]), text(&it["filter"]), bytes(&it["queued_bytes"]));
        let queued = &it["queued"];
        format!("That ends the group {name} for {filter}, with {queued} queued messages ({size}).")
    }));
    let named: u64 = groups.iter().filter_map(|it| it["queued"].as_u64()).sum();
    let others = it["group_queued"].as_u64().filter(|&all| all > named);
    lines.extend(others.map(|all| format!("It ends more groups, with {} more.", all - named)));
    let closes = removal == Removal::DropSession && has("connections");
    lines.extend(closes.then(|| format!("{} connections are closed.", it["connections"])));
    for (name, sentence) in [
        ("returned", "messages go back to their shared groups."),
        ("kept", "messages stay queued for the next connection."),
        ("wills", "wills are published."),
    ] {
        lines.extend(has(name).then(|| format!("{} {sentence}", it[name])));
    }
    lines
}

pub(super) async fn drop_group(
    (name, filter): (&str, Option<&str>),
    dry_run: bool,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    let (method, verb, [count, size]) = match dry_run {
        true => (Method::GET, "Would drop", ["queued", "queued_bytes"]),
        false => (Method::DELETE, "Dropped", ["dropped", "dropped_bytes"]),
    };
    let answer = api.call(method, "group", &[("name", Some(name)), ("filter", filter)]).await?;
    let size = (answer[count] != 0).then(|| format!(" ({})", bytes(&answer[size])));
    let (count, size) = (&answer[count], size.unwrap_or_default());
    let line = format!("{verb} the {count} queued messages{size} of group {name}.");
    Ok(out.object(&answer, |_| vec![line])?)
}
