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

const SHARDS: Table = Table {
    heading: &["SHARD", "OWNER", "STANDBY", "EPOCH", "POSITION", "NATS LEADER"],
    row: |it| {
        let keys = ["shard", "owner", "standby", "epoch", "position", "leader"];
        keys.map(|key| text(&it[key])).into()
    },
    empty: "",
};

const NODES: Table = Table {
    heading: &["NODE", "STATE", "READY", "SHARDS", "LAG", "VERSION"],
    row: |it| {
        let ready = if it["ready"] == true { "yes" } else { "no" }.to_owned();
        let owned = list(&it["owns"]).len().to_string();
        let field = |key| text(&it[key]);
        vec![field("address"), field("state"), ready, owned, field("lag"), field("version")]
    },
    empty: "No node is running.",
};

impl Args {
    /// Fails if the clients of any shard cannot be served.
    pub(super) fn run(&self) -> Result<ExitCode, Error> {
        let nats = Nats::connect(&self.engine.settings()?.0, false)?;
        let status = nats.runtime().block_on(async {
            Ok::<_, Error>(Observer::new(&nats).await?.status(Observer::HEARING).await)
        })?;
        let (mut printer, it) = (ApiPrinter::new(self.json), json!(status));
        printer.object(&it, summary)?;
        if !self.json {
            printer.rows(&SHARDS, list(&it["shards"]))?;
            printer.end_rows(&SHARDS)?;
            printer.object(&it, |_| vec![String::new()])?;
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
    let engine = &it["engine"];
    let Some(replicas) = engine["replicas"].as_u64() else { return Vec::new() };
    let current = replicas.saturating_sub(list(&engine["lagging"]).len() as u64);
    vec![
        field("Replicas", format!("{current} of {replicas} current")),
        field("Journals", bytes(&engine["journal_bytes"])),
        field("Bases", bytes(&engine["bases_bytes"])),
        String::new(),
    ]
}
