//! `culex ctl tokens`.

use hyper::Method;
use serde_json::json;

use super::Error;
use super::connection::ApiConnection;
use super::print::ApiPrinter;
use super::show::{self, Table, text};

#[derive(clap::Subcommand)]
pub(super) enum TokensCommand {
    /// List the tokens
    List,
    /// Make a token, and print it once
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Add {
        /// What to call it
        name: String,
        /// It can change nothing, and publish nothing
        #[arg(long, group = "limit")]
        read_only: bool,
        /// It is only for the messages of these topics
        #[arg(short, long, value_name = "FILTER", group = "limit")]
        topic: Option<String>,
    },
    /// Withdraw a token at once, and end its traces
    Revoke {
        /// Its name
        name: String,
    },
}

const TOKENS: Table = Table {
    heading: &["TOKEN", "MAY", "TOPICS", "MADE"],
    row: |it| {
        let may = if it["read_only"] == true { "read" } else { "read, publish" };
        vec![text(&it["name"]), may.into(), text(&it["filter"]), show::date(&it["created_at"])]
    },
    empty: "There is no token but the admin token.",
};

pub(super) async fn run(
    command: Option<&TokensCommand>,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    match command {
        None | Some(TokensCommand::List) => {
            out.rows(&TOKENS, show::list(&api.get("tokens", &[]).await?["items"]))?;
            out.end_rows(&TOKENS)?;
        }
        Some(TokensCommand::Add { name, read_only, topic }) => {
            let form = json!({ "name": name, "read_only": read_only, "filter": topic });
            let answer = api.post("tokens", &form).await?;
            let printed = out.object(&answer, |it| vec![text(&it["token"])]);
            printed.map_err(|cause| Error::Unseen("Revoke the token, and add it again", cause))?;
            if answer["lasting"] == false {
                out.remark("With no store or admin_token_file, this token ends at a restart.");
            }
        }
        Some(TokensCommand::Revoke { name }) => {
            let answer = api.call(Method::DELETE, "tokens", &[("name", Some(name))]).await?;
            out.object(&answer, |_| vec![format!("Revoked {name}.")])?;
        }
    }
    Ok(())
}
