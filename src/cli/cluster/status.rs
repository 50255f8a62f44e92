//! `culex cluster status`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{EngineFlags, Error};
use crate::cli::ctl::print::ApiPrinter;
use crate::cli::ctl::show::{Table, bytes, field, list, text};
use crate::cluster::nats::Nats;
use crate::cluster::node::Observer;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    engine: EngineFlags,

    /// Print JSON, as GET /api/v1/cluster gives it
    #[arg(long)]
    json: bool,
}

const NODES: Table = Table {
    heading: &["NODE", "ROLE", "READY", "POSITION", "LAG", "VERSION"],
    row: |it| {
        let role = it["role"].as_str().unwrap_or("silent").to_owned();
        let ready = if it["ready"] == true { "yes" } else { "no" }.to_owned();
        let rest = ["position", "lag", "version"].map(|key| text(&it[key]));
        [text(&it["address"]), role, ready].into_iter().chain(rest).collect()
    },
    empty: "No node is running.",
};

impl Args {
    /// Fails if the cluster serves no client.
    pub(super) fn run(&self) -> Result<ExitCode, Error> {
        let nats = Nats::connect(&self.engine.settings()?.0, false)?;
        let status = nats.runtime().block_on(async {
            Ok::<_, Error>(Observer::new(&nats).await?.status(Observer::HEARING).await)
        })?;
        let (mut printer, it) = (ApiPrinter::new(self.json), json!(status));
        printer.object(&it, summary)?;
        if !self.json {
            printer.rows(&NODES, list(&it["nodes"]))?;
            printer.end_rows(&NODES)?;
            let warning = |it: &Value| format!("Warning: {}", text(it));
            printer.object(&it["warnings"], |all| list(all).iter().map(warning).collect())?;
        }
        let serves = status.shards.iter().all(|it| it.owner.is_some())
            && status.nodes.iter().any(|node| node.ready);
        Ok(if serves { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn summary(it: &Value) -> Vec<String> {
    let mut lines = vec![field("Owner", text(&it["owner"])), field("Epoch", text(&it["epoch"]))];
    let engine = &it["engine"];
    if !engine.is_null() {
        let replicas = engine["replicas"].as_u64().unwrap_or(0);
        let current = replicas.saturating_sub(list(&engine["lagging"]).len() as u64);
        lines.extend([
            field("Replicas", format!("{current} of {replicas} current")),
            field("Leader", text(&engine["leader"])),
            field("Journal", bytes(&engine["journal_bytes"])),
            field("Bases", bytes(&engine["bases_bytes"])),
        ]);
    }
    lines.push(String::new());
    lines
}
