//! `culex ctl publish`.

use serde_json::{Value, json};

use super::Error;
use super::connection::ApiConnection;
use super::print::ApiPrinter;
use super::show::{list, text};

#[derive(clap::Args)]
pub(super) struct PublishArgs {
    /// The topic
    topic: String,
    /// The payload
    text: String,
    /// The QoS
    #[arg(short, long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=2))]
    qos: u8,
    /// Retain the message
    #[arg(short, long)]
    retain: bool,
}

pub(super) async fn run(
    PublishArgs { topic, text, qos, retain }: &PublishArgs,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    let message = json!({ "topic": topic, "text": text, "qos": qos, "retain": retain });
    Ok(out.object(&api.post("publish", &message).await?, outcomes)?)
}

fn outcomes(it: &Value) -> Vec<String> {
    let counts = ["sent", "queued", "missed", "forwarded"].map(|name| (name, &it[name]));
    let counts = counts.iter().filter(|(_, count)| count.as_u64() > Some(0));
    let counts = Vec::from_iter(counts.map(|(name, count)| format!("{count} {name}")));
    let first = match it["subscribers"] == 0 {
        true if it["missing"].is_null() => "Published. Nobody is subscribed.".into(),
        true => "Published.".into(),
        false => format!("Published: {}.", counts.join(", ")),
    };
    [first].into_iter().chain(list(&it["recipients"]).iter().map(recipient)).collect()
}

fn recipient(it: &Value) -> String {
    let whom = it["group"].as_str().map_or_else(|| text(&it["client"]), |it| format!("group {it}"));
    let expected = it["expected"]
        .as_str()
        .map(|outcome| format!("  to shard {}, where it is likely to be {outcome}", it["shard"]));
    let gap = if expected.is_some() { ": " } else { "  " };
    let reason = it["reason"].as_str().map(|reason| format!("{gap}{reason}"));
    let rest = String::from_iter(expected.into_iter().chain(reason));
    format!("{:9}  {whom}{rest}", text(&it["outcome"]))
}
