//! `culex ctl events` and `culex ctl history`: what has happened in the last day.

use std::time::Duration;

use serde_json::Value;

use super::Error;
use super::connection::ApiConnection;
use super::print::ApiPrinter;
use super::show::{Table, date, list, text};

#[derive(clap::Args)]
pub(super) struct SinceFlag {
    /// Only as far back as this, such as 30m or 8h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
}

const EVENTS: Table = Table {
    heading: &["TIME", "KIND", "EVENT"],
    row: |it| vec![date(&it["at"]), text(&it["kind"]), text(&it["text"])],
    empty: "Nothing has happened in that time.",
};

const MINUTES: Table = Table {
    heading: &["MINUTE", "IN/S", "OUT/S", "DROPPED/S", "ONLINE", "OFFLINE", "QUEUED", ""],
    row: |it| {
        let rate = |name| format!("{:.1}", it[name].as_f64().unwrap_or_default());
        let online = match (&it["fewest_online"], &it["online"]) {
            (fewest, most) if fewest == most => text(most),
            (fewest, most) => format!("{fewest} to {most}"),
        };
        let remark = if it["partial"] == true { "lacks a shard" } else { "" };
        let rest = [online, text(&it["offline"]), text(&it["queued"]), remark.into()];
        [[date(&it["at"]), rate("received"), rate("sent"), rate("dropped")], rest].concat()
    },
    empty: "There are no figures for that time.",
};

impl SinceFlag {
    /// Prints the events in the order of a log, the latest last.
    pub(super) async fn events(
        &self,
        api: &mut ApiConnection,
        out: &mut ApiPrinter,
    ) -> Result<(), Error> {
        let mut events = self.items(api, "events").await?;
        events.reverse();
        out.rows(&EVENTS, &events)?;
        Ok(out.end_rows(&EVENTS)?)
    }

    pub(super) async fn minutes(
        &self,
        api: &mut ApiConnection,
        out: &mut ApiPrinter,
    ) -> Result<(), Error> {
        out.rows(&MINUTES, &self.items(api, "history").await?)?;
        Ok(out.end_rows(&MINUTES)?)
    }

    async fn items(&self, api: &mut ApiConnection, path: &str) -> Result<Vec<Value>, Error> {
        let now = u128::from(crate::clock::unix_millis());
        let since = self.since.map(|time| now.saturating_sub(time.as_millis()).to_string());
        Ok(list(&api.get(path, &[("since", since.as_deref())]).await?["items"]).to_vec())
    }
}
