//! The API's answers in words.

use serde_json::Value;

use crate::admin::span;
use crate::logging::local_time;

/// How many characters of a payload a line shows.
const PREVIEW: usize = 100;

pub(in crate::cli) struct Table {
    pub(in crate::cli) heading: &'static [&'static str],
    pub(in crate::cli) row: fn(&Value) -> Vec<String>,
    pub(in crate::cli) empty: &'static str,
}

pub(super) const CLIENTS: Table = Table {
    heading: &[
        "CLIENT",
        "STATE",
        "USER",
        "ADDRESS",
        "MQTT",
        "SUBS",
        "QUEUED",
        "SIZE",
        "OLDEST",
        "MISSED",
        "SEEN",
        "LAST DISCONNECT",
    ],
    row: |it| {
        let plain = ["id", "state", "username", "address", "version", "subscriptions", "queued"];
        let rest = [
            bytes(&it["queued_bytes"]),
            ago(&it["waiting_since"]),
            missed(it),
            ago(&it["last_seen"]),
            text(&it["last_disconnect"]["reason"]),
        ];
        plain.iter().map(|field| text(&it[field])).chain(rest).collect()
    },
    empty: "There is no such client.",
};

pub(super) const GROUPS: Table = Table {
    heading: &["GROUP", "FILTER", "MEMBERS", "ONLINE", "QUEUED", "SIZE", "OLDEST", "MISSED"],
    row: |it| {
        let plain = ["name", "filter", "members", "online", "queued"];
        plain
            .iter()
            .map(|field| text(&it[field]))
            .chain([bytes(&it["queued_bytes"]), ago(&it["waiting_since"]), missed(it)])
            .collect()
    },
    empty: "There is no shared group.",
};

pub(super) const RETAINED: Table = Table {
    heading: &["TOPIC", "QOS", "RETAINED", "BYTES", "PAYLOAD"],
    row: |it| {
        vec![
            text(&it["topic"]),
            text(&it["qos"]),
            date(&it["retained_at"]),
            text(&it["payload"]["size"]),
            payload(&it["payload"]),
        ]
    },
    empty: "There is no such retained message.",
};

pub(in crate::cli) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

pub(in crate::cli) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn status(it: &Value) -> Vec<String> {
    let totals = &it["totals"];
    let mut lines = vec![
        field(
            "Broker",
            format!("culex {}, started {}", text(&it["version"]), ago(&it["started_at"])),
        ),
        field("Store", store(it)),
        field("Clients", format!("{} online, {} offline", it["online"], it["offline"])),
        field(
            "Logins",
            format!("{} let in, {} refused", totals["logins"], totals["refused_logins"]),
        ),
        field("Subscriptions", &it["subscriptions"]),
        field(
            "Messages",
            ["received", "sent", "refused", "dropped"]
                .map(|what| format!("{} {what}", totals[what]))
                .join(", "),
        ),
        field("Kept", format!("{} retained, {} queued", it["retained"], it["queued"])),
    ];
    let refused = Some(&it["refused_clients"]).filter(|count| count.as_u64() > Some(0));
    lines.extend(
        refused.map(|count| {
            field("Refused clients", format!("{count}; `culex ctl refused` says why"))
        }),
    );
    lines.extend(it["node"].as_str().map(|node| field("Cluster", format!("seen from {node}"))));
    lines.extend(
        it["waiting_since"].is_u64().then(|| field("Oldest queued", ago(&it["waiting_since"]))),
    );
    let counts = [&it["large_backlogs"], &it["suspended_backlogs"]];
    if let [large, suspended] = counts
        && counts.iter().any(|count| count.as_u64() > Some(0))
    {
        lines.push(field(
            "Backlogs",
            format!("{large} past half of their share, {suspended} suspended"),
        ));
    }
    let drops = it["dropped"].as_object().into_iter().flatten().filter(|(_, count)| *count != 0);
    lines.extend(drops.map(|(why, count)| field("Dropped", format!("{count} {why}"))));
    lines.extend(list(&it["budgets"]).iter().map(|it| {
        field(&text(&it["name"]), format!("{} of {}", bytes(&it["used"]), bytes(&it["limit"])))
    }));
    let is_calm = |it: &&Value| it["suspended"] != true && it["share"]["is_large"] != true;
    let backlogs = list(&it["strained"]).iter().chain(list(&it["largest"]).iter().filter(is_calm));
    lines.extend(backlogs.map(|it| {
        let (name, from) = (text(&it["name"]), &it["shard"]);
        let (whom, unit) = match it["to_shard"].as_u64() {
            Some(to) => (format!("shard {to}, from shard {from}"), "blocks"),
            None if it["is_group"] != true => (name, "messages"),
            None if from.is_null() => (format!("group {name}"), "messages"),
            None => (format!("group {name}, on shard {from}"), "messages"),
        };
        let oldest = ago(&it["waiting_since"]);
        let size = if is_calm(&it) { bytes(&it["bytes"]) } else { share(it) };
        let missed = it["missed"]["messages"].as_u64().map(|count| format!(", {count} missed"));
        let (messages, missed) = (&it["messages"], missed.unwrap_or_default());
        field(
            "Backlog",
            format!("{whom}: {messages} {unit}, {size}, the oldest from {oldest}{missed}"),
        )
    }));
    lines.extend(list(&it["bridges"]).iter().map(|it| {
        let state = if it["connected"] == true { "connected" } else { "not connected" };
        let (name, address) = (text(&it["name"]), text(&it["address"]));
        let state = match it["configured"] == false {
            true => "not configured".into(),
            false => format!("{state} to {address}"),
        };
        field("Bridge", format!("{name}: {state}, {} queued", it["queued"]))
    }));
    lines.extend(list(&it["webhooks"]).iter().map(|it| {
        let (name, state) = (text(&it["name"]), webhook_state(it));
        field(
            "Webhook",
            format!("{name}: {state}, {} queued, {} set aside", it["queued"], it["rejected"]),
        )
    }));
    let failures = Some(&totals["failed_handshakes"]).filter(|count| count.as_u64() > Some(0));
    lines.extend(failures.map(|count| field("TLS", format!("{count} failed handshakes"))));
    lines.extend(list(&it["certificates"]).iter().map(|it| {
        let [user, kind, subject] = ["used_by", "kind", "subject"].map(|name| text(&it[name]));
        let node = it["node"].as_str().map(|node| format!(" of {node}")).unwrap_or_default();
        field("Expiry", format!("{user}{node}: {kind} {subject}, {}", when(&it["expires_at"])))
    }));
    lines.extend(list(&it["warnings"]).iter().map(|it| field("Warning", text(&it["text"]))));
    lines
}

/// How a webhook is doing, in a few words.
pub(super) fn webhook_state(it: &Value) -> String {
    match it["error"].as_str() {
        _ if it["configured"] == false => "not configured".into(),
        Some(error) => format!("failing: {error}"),
        None => "working".into(),
    }
}

pub(super) fn reload(it: &Value) -> Vec<String> {
    let left = list(&it["needs_restart"]);
    let first = if left.is_empty() { "Reloaded." } else { "Reloaded only in part." };
    [first.into()].into_iter().chain(left.iter().map(text)).collect()
}

pub(super) fn client(it: &Value) -> Vec<String> {
    let (last, will) = (&it["last_disconnect"], &it["will"]);
    let expiry = match it["session_expiry"].as_u64() {
        Some(0) => "with the connection".into(),
        Some(0xFFFF_FFFF) => "never".into(),
        other => other.map_or("-".into(), |seconds| format!("{seconds} s after the connection")),
    };
    let mut lines = vec![
        field("Client", text(&it["id"])),
        field("State", text(&it["state"])),
        field("User", text(&it["username"])),
        field("Address", text(&it["address"])),
        field(if it["version"] == "STOMP" { "Protocol" } else { "MQTT" }, text(&it["version"])),
        field("Connected", ago(&it["connected_at"])),
        field("Last seen", ago(&it["last_seen"])),
        field("Keep-alive", it["keep_alive"].as_u64().map_or("-".into(), |it| format!("{it} s"))),
        field("Session ends", expiry),
        field(
            "Messages",
            format!("{} queued, {} in flight, {} held", it["queued"], it["in_flight"], it["held"]),
        ),
        field(
            "Disconnects",
            format!("{}, of which {} were takeovers", it["disconnects"], it["takeovers"]),
        ),
    ];
    lines.extend(it["shard"].as_u64().map(|shard| field("Shard", shard)));
    lines.extend(backlog(it));
    lines.extend(losses(it));
    lines.extend(last.is_object().then(|| field("Last disconnect", incident(last))));
    lines.extend(list(&it["refusals"]).iter().map(|it| field("Refused", incident(it))));
    lines.extend(will.is_object().then(|| field("Will", message(will))));
    let filters = list(&it["filters"]["items"]).iter();
    lines.extend(filters.map(|it| {
        let group = Some(&it["group"]).filter(|group| group.is_object());
        let group = group.map(|it| {
            format!("; its group has {} queued, and has missed {}", it["queued"], missed(it))
        });
        field(
            "Subscription",
            format!("{} at QoS {}{}", text(&it["filter"]), it["qos"], group.unwrap_or_default()),
        )
    }));
    lines
}

pub(super) fn group(it: &Value) -> Vec<String> {
    let mut lines = vec![
        field("Group", text(&it["name"])),
        field("Filter", text(&it["filter"])),
        field("Members", format!("{}, with {} online", it["members"], it["online"])),
        field("Messages", format!("{} queued", it["queued"])),
    ];
    lines.extend(backlog(it));
    lines.extend(losses(it));
    let named = list(&it["member_ids"]);
    lines.extend(named.iter().map(|id| field("Member", text(id))));
    let has_more = it["members"].as_u64() > Some(named.len() as u64);
    lines.extend(has_more.then(|| field("", "`culex ctl clients --group NAME/FILTER` lists all")));
    lines
}

/// The size and the age of a session's or a group's backlog, if it has one.
fn backlog(it: &Value) -> Option<String> {
    let (size, oldest) = (bytes(&it["queued_bytes"]), ago(&it["waiting_since"]));
    it["waiting_since"]
        .is_u64()
        .then(|| field("Backlog", format!("{size}, the oldest from {oldest}")))
}

fn store(status: &Value) -> String {
    let (state, disk) = (text(&status["store"]), &status["disk"]);
    match disk.is_object() {
        true => {
            format!("{state}, {}, with {} to spare", bytes(&disk["size"]), bytes(&disk["spare"]))
        }
        false => state,
    }
}

/// How a session or a group stands toward its share, and what it has missed.
fn losses(it: &Value) -> Vec<String> {
    let mut lines =
        Vec::from_iter((it["share"]["used"].as_u64() > Some(0)).then(|| field("Share", share(it))));
    let missed = &it["missed"];
    if let Some(reasons) = missed["reasons"].as_object() {
        let (first, last) = (date(&missed["first"]), date(&missed["last"]));
        lines.push(field(
            "Missed",
            format!("{} messages, from {first} to {last}", missed["messages"]),
        ));
        lines.extend(reasons.iter().map(|(why, count)| field("", format!("{count} {why}"))));
    }
    lines
}

fn share(holder: &Value) -> String {
    let it = &holder["share"];
    let room = if it["on_disk"] == true { "on disk" } else { "in memory" };
    let outlook = match it["full_at"].as_u64() {
        _ if holder["suspended"] == true => ", suspended".into(),
        Some(at) if at <= crate::clock::unix_millis() => ", full".into(),
        Some(_) => format!(", full {}", when(&it["full_at"])),
        None => String::new(),
    };
    format!("{} of {} {room}{outlook}", bytes(&it["used"]), bytes(&it["limit"]))
}

/// A cell for a session or a group.
fn missed(it: &Value) -> String {
    let count = it["missed"]["messages"].as_u64().unwrap_or(0);
    format!("{count}{}", if it["suspended"] == true { " (suspended)" } else { "" })
}

pub(super) fn trace_line(it: &Value) -> String {
    let (millis, event) = (it["at"].as_u64().unwrap_or(0), text(&it["event"]));
    let whom = it["client"].as_str().map(str::to_owned);
    let whom = whom.or(it["group"].as_str().map(|name| format!("group {name}")));
    let parts = [
        it["shard"].as_u64().map(|shard| format!("shard {shard}")),
        whom,
        it["packet"].as_str().map(str::to_owned),
        it["message"].is_object().then(|| message(&it["message"])),
        it["publisher"].as_str().map(|name| format!("from {name}")),
        it["message"]["properties"].as_str().map(str::to_owned),
        it["detail"].as_str().map(str::to_owned),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
    let time = local_time(c"%H:%M:%S", millis / 1000).unwrap_or_default();
    format!("{time}.{:03}  {event:9}  {}", millis % 1000, parts.join("  ")).trim_end().into()
}

pub(in crate::cli) fn field(name: &str, value: impl std::fmt::Display) -> String {
    format!("{name:17}{value}")
}

fn incident(it: &Value) -> String {
    format!("{}, from {}: {}", ago(&it["at"]), text(&it["address"]), text(&it["reason"]))
}

fn message(it: &Value) -> String {
    let retain = if it["retain"] == true { ", retained" } else { "" };
    format!("{} (QoS {}{retain}) {}", text(&it["topic"]), it["qos"], payload(&it["payload"]))
}

pub(super) fn payload(it: &Value) -> String {
    let Some(text) = it["text"].as_str() else {
        return format!("({} bytes, not text)", it["size"]);
    };
    let start: String = text.chars().take(PREVIEW).collect();
    if it["size"] == start.len() { start } else { start + "…" }
}

pub(super) fn ago(at: &Value) -> String {
    let since = |at| crate::clock::unix_millis().saturating_sub(at);
    at.as_u64().map_or("-".into(), |at| format!("{} ago", span(since(at))))
}

pub(super) fn date(at: &Value) -> String {
    at.as_u64().and_then(|at| local_time(c"%Y-%m-%d %H:%M:%S", at / 1000)).unwrap_or("-".into())
}

/// A time that may be in the future.
fn when(at: &Value) -> String {
    let left = at.as_u64().and_then(|at| at.checked_sub(crate::clock::unix_millis()));
    left.map_or_else(|| ago(at), |left| format!("in {}", span(left)))
}

pub(in crate::cli) fn bytes(count: &Value) -> String {
    match count.as_u64().unwrap_or(0) {
        count @ ..10_240 => format!("{count} B"),
        count @ ..10_485_760 => format!("{} KiB", count >> 10),
        count => format!("{} MiB", count >> 20),
    }
}
