//! The clients that were not let in, in words.

use serde_json::Value;

use super::Error;
use super::connection::ApiConnection;
use super::show::{Table, ago, list, text};
use crate::logging::escaped;

pub(super) const TABLE: Table = Table {
    heading: &["CLIENT", "USER", "ADDRESS", "ATTEMPTS", "LAST", "LET IN", "REASON"],
    row: |it| {
        let plain = ["client", "username", "address", "attempts"];
        let rest = [ago(&it["last_at"]), ago(&it["admitted_at"]), text(&it["reason"])];
        plain.iter().map(|field| text(&it[field])).chain(rest).collect()
    },
    empty: "There is no such refused client.",
};

/// The error for a client that cannot be shown, with its refusals if it has any.
pub(super) async fn explain(api: &mut ApiConnection, client_id: &str, why: String) -> Error {
    let page = api.get("refused", &[("client", Some(client_id))]).await.unwrap_or_default();
    let line = |it: &Value| {
        let (last, address, reason) =
            (ago(&it["last_at"]), text(&it["address"]), text(&it["reason"]));
        let attempt = &it["attempts"];
        format!("\n{}", escaped(format!("Attempt {attempt}, {last}, from {address}: {reason}.")))
    };
    Error::Refused(match list(&page["items"]) {
        [] => why,
        all => format!("that client has been refused.{}", String::from_iter(all.iter().map(line))),
    })
}
