//! Users, groups and roles in words.

use serde_json::Value;

use crate::cli::ctl::show::{Table, date, field, list, text};

pub(super) const USERS: Table = Table {
    heading: &["USER", "STATE", "TOPICS", "OLD PASSWORD UNTIL", "DESCRIPTION"],
    row: |it| {
        let (name, until) = (text(&it["name"]), date(&it["old_password_until"]));
        vec![name, state(it).into(), text(&it["filter"]), until, text(&it["description"])]
    },
    empty: "There is no such user.",
};

pub(super) const GROUPS: Table = Table {
    heading: &["GROUP", "USERS", "ROLES"],
    row: |it| vec![text(&it["name"]), text(&it["users"]), joined(&it["roles"])],
    empty: "There is no group of users.",
};

pub(super) fn user(it: &Value) -> Vec<String> {
    let mut lines = vec![
        field("User", text(&it["name"])),
        field("State", state(it)),
        field("Description", text(&it["description"])),
        field("Client id", it["client_id"].as_str().unwrap_or("any")),
        field("Password", if it["has_password"] == true { "set" } else { "none" }),
    ];
    lines.extend(overlap(it));
    lines.extend([
        field("Topics", text(&it["filter"])),
        field("Roles", joined(&it["roles"])),
        field("Groups", joined(&it["groups"])),
        field("Connected from", joined(&it["connections"])),
    ]);
    lines
}

pub(super) fn credentials(it: &Value) -> Vec<String> {
    let mut lines =
        vec![field("User", text(&it["name"])), field("Password", text(&it["password"]))];
    lines.extend(it["filter"].as_str().map(|filter| field("Topics", filter)));
    lines.extend(overlap(it));
    lines.push(String::new());
    lines.push("The password cannot be shown again.".into());
    match it["command"].as_str() {
        Some(command) => lines.extend(["Try it:".into(), format!("  {command}")]),
        None => lines.push("No listener that has these users takes a password directly.".into()),
    }
    lines
}

/// A role's name, and a line for each run of rules that are of one kind and have one effect.
pub(super) fn role(it: &Value) -> Vec<String> {
    let runs =
        list(&it["rules"]).chunk_by(|a, b| a["kind"] == b["kind"] && a["allow"] == b["allow"]);
    let line = |rules: &[Value]| {
        let effect = if rules[0]["allow"] == true { "allow" } else { "deny" };
        let filters: Vec<_> = rules.iter().map(|rule| text(&rule["filter"])).collect();
        format!("  {effect:7}{:22}{}", text(&rules[0]["kind"]), filters.join("  "))
    };
    [text(&it["name"])].into_iter().chain(runs.map(line)).collect()
}

fn overlap(it: &Value) -> Option<String> {
    let until = &it["old_password_until"];
    until.is_u64().then(|| field("Old password", format!("works until {}", date(until))))
}

fn state(it: &Value) -> &'static str {
    match list(&it["connections"]) {
        _ if it["disabled"] == true => "disabled",
        [] => "offline",
        _ => "online",
    }
}

fn joined(names: &Value) -> String {
    match list(names) {
        [] => "-".into(),
        names => names.iter().map(text).collect::<Vec<_>>().join(", "),
    }
}
