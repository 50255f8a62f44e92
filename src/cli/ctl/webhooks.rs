//! `culex ctl webhooks`.

use hyper::Method;

use super::Error;
use super::connection::ApiConnection;
use super::print::ApiPrinter;
use super::show::{self, Table, text};

#[derive(clap::Subcommand)]
pub(super) enum WebhooksCommand {
    /// List the webhooks
    List,
    /// List the oldest messages that are set aside, and why
    Rejected {
        /// The webhook's name
        name: String,
    },
    /// Put the messages that are set aside back at the end of the queue
    Resend(Messages),
    /// Drop the messages that are set aside
    Discard(Messages),
    /// Make the next attempt now
    Retry {
        /// The webhook's name
        name: String,
    },
    /// Set aside the oldest message, for which the service keeps failing
    Skip {
        /// The webhook's name
        name: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Messages {
    /// The webhook's name
    name: String,
    /// Only the message with this id
    id: Option<String>,
}

const WEBHOOKS: Table = Table {
    heading: &["WEBHOOK", "URL", "QUEUED", "SET ASIDE", "DELIVERED", "MISSED", "STATE"],
    row: |it| {
        let cells = ["name", "url", "queued", "rejected", "delivered", "missed"];
        cells.iter().map(|name| text(&it[name])).chain([show::webhook_state(it)]).collect()
    },
    empty: "There is no webhook.",
};

const REJECTED: Table = Table {
    heading: &["ID", "TIME", "TOPIC", "REASON", "PAYLOAD"],
    row: |it| {
        let [id, topic, reason] = ["id", "topic", "reason"].map(|name| text(&it[name]));
        vec![id, show::date(&it["at"]), topic, reason, show::payload(&it["payload"])]
    },
    empty: "No message is set aside.",
};

pub(super) async fn run(
    command: Option<&WebhooksCommand>,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    match command {
        None | Some(WebhooksCommand::List) => {
            super::listing::list(api, "webhooks", &[], out, &WEBHOOKS).await?;
        }
        Some(WebhooksCommand::Rejected { name }) => {
            let query = [("name", Some(&**name)), ("limit", Some("1000"))];
            let answer = api.get("webhook/rejected", &query).await?;
            let (items, total) = (show::list(&answer["items"]), &answer["total"]);
            out.rows(&REJECTED, items)?;
            if *total == items.len() {
                out.end_rows(&REJECTED)?;
            } else {
                out.flush()?;
                out.remark(&format!("These are the oldest {} of {total}.", items.len()));
            }
        }
        Some(WebhooksCommand::Resend(messages)) => {
            let answer = api.call(Method::POST, "webhook/resend", &messages.query()).await?;
            out.object(&answer, |it| vec![format!("Resending {} messages.", it["resending"])])?;
        }
        Some(WebhooksCommand::Discard(messages)) => {
            let answer = api.call(Method::DELETE, "webhook/rejected", &messages.query()).await?;
            out.object(&answer, |it| vec![format!("Discarded {} messages.", it["discarded"])])?;
        }
        Some(WebhooksCommand::Retry { name }) => {
            let answer = api.call(Method::POST, "webhook/retry", &[("name", Some(name))]).await?;
            out.object(&answer, |_| vec![format!("Webhook {name} does not wait any longer.")])?;
        }
        Some(WebhooksCommand::Skip { name }) => {
            let answer = api.call(Method::POST, "webhook/skip", &[("name", Some(name))]).await?;
            out.object(&answer, |it| {
                let (id, topic) = (text(&it["id"]), text(&it["topic"]));
                vec![match it["dropped"] == true {
                    true => format!("Dropped {id}, on {topic}, with no room to set it aside."),
                    false => format!("Set aside {id}, on {topic}."),
                }]
            })?;
        }
    }
    Ok(())
}

impl Messages {
    fn query(&self) -> [(&'static str, Option<&str>); 2] {
        [("name", Some(&self.name)), ("id", self.id.as_deref())]
    }
}
