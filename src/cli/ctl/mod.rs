//! `culex ctl`: the admin API from a terminal.

mod address;
mod connection;
mod error;
mod history;
mod listing;
pub(super) mod print;
mod publish;
mod refused;
mod removal;
pub(super) mod show;
mod tokens;
mod users;
mod webhooks;

use std::process::ExitCode;

use hyper::Method;
use serde_json::json;

use self::connection::ApiConnection;
pub(super) use self::error::Error;
use self::listing::{ClientFlags, list, pages};
use self::print::ApiPrinter;
use crate::broker::ops::Removal;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: CtlCommand,

    #[command(flatten)]
    broker: address::BrokerFlags,

    /// Print JSON: one object, or one a line for a list or a trace
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum CtlCommand {
    /// Show the figures, the largest backlogs, the bridges, the webhooks and any warnings
    Status,
    /// List clients, or show all that is known of one
    Clients {
        /// The client to show
        #[arg(conflicts_with_all = ["search", "username", "state", "group", "sort", "count"])]
        id: Option<String>,
        #[command(flatten)]
        matching: ClientFlags,
        /// Put first the most messages, the most bytes, the longest wait or the longest silence
        #[arg(long, value_parser = ["queued", "queued_bytes", "waiting_since", "last_seen"])]
        sort: Option<String>,
        /// Print only how many match
        #[arg(long, conflicts_with = "sort")]
        count: bool,
    },
    /// List the clients that were not let in, and why
    Refused {
        /// Only those with this in their id, user name or address
        #[arg(short, long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Close the connections of some clients, and say what that has lost
    Kick(removal::RemovalArgs),
    /// End some sessions, with their subscriptions and all that waits for them
    DropSession(removal::RemovalArgs),
    /// List shared groups, or show all that is known of those with one name
    Groups {
        /// The name in `$share/NAME/FILTER`
        name: Option<String>,
    },
    /// Drop all that waits for a shared group. Its members stay in it
    DropGroup {
        /// The name in `$share/NAME/FILTER`
        name: String,
        /// The filter, if several groups have that name
        filter: Option<String>,
        /// Only say what would be lost
        #[arg(short = 'n', long)]
        dry_run: bool,
    },
    /// Publish a message whatever the ACL, and say who has got it
    Publish(publish::PublishArgs),
    /// List retained messages, or delete them
    Retained {
        /// A topic or filter. Without one, all are listed but those under $SYS
        filter: Option<String>,
        /// Delete those that match
        #[arg(long, requires = "filter")]
        delete: bool,
        /// Only count those that match
        #[arg(long, requires = "filter", conflicts_with = "delete")]
        count: bool,
    },
    /// List the last day's suspensions, outages of bridges and webhooks, failovers and reloads
    Events(history::SinceFlag),
    /// Show the last day's figures, by the minute
    History(history::SinceFlag),
    /// Follow the packets of a client, or the messages of a filter
    #[command(group = clap::ArgGroup::new("subject").required(true))]
    Trace {
        /// The client id, which need not be connected yet
        #[arg(short = 'i', long, value_name = "ID", group = "subject")]
        client: Option<String>,
        /// The topic or filter
        #[arg(short, long, value_name = "FILTER", group = "subject")]
        topic: Option<String>,
    },
    /// List, add, import, rotate and revoke users, and manage their groups and roles
    Users {
        #[command(subcommand)]
        command: Option<users::UsersCommand>,
    },
    /// List, make and revoke tokens that are read-only, or limited to some topics
    Tokens {
        #[command(subcommand)]
        command: Option<tokens::TokensCommand>,
    },
    /// List the webhooks, and see, resend or discard what they have set aside
    Webhooks {
        #[command(subcommand)]
        command: Option<webhooks::WebhooksCommand>,
    },
    /// Reread the configuration, and fail if it has a fault or a change needs a restart
    Reload,
    /// Print a link that signs in to the page, once
    Page,
    /// Succeed if the loop answers and the store works. It needs no token
    Health,
}

pub(super) fn run(args: &Args) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match runtime.block_on(act(args)) {
        Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}

async fn act(Args { command, broker, json }: &Args) -> Result<(), Error> {
    let needs_token = !matches!(command, CtlCommand::Health);
    let (mut api, mut out) =
        (ApiConnection::open(broker, needs_token).await?, ApiPrinter::new(*json));
    match command {
        CtlCommand::Status => out.object(&api.get("status", &[]).await?, show::status)?,
        CtlCommand::Clients { id: Some(id), .. } => {
            let mut client = match api.get("client", &[("id", Some(id))]).await {
                Err(Error::Refused(why)) => return Err(refused::explain(&mut api, id, why).await),
                answer => answer?,
            };
            while let Some(after) = client["filters"]["next"].as_u64().map(|it| it.to_string()) {
                let mut more =
                    api.get("client", &[("id", Some(id)), ("after", Some(&after))]).await?;
                let items = [&client, &more].map(|it| show::list(&it["filters"]["items"])).concat();
                client["filters"] =
                    json!({ "items": items, "next": more["filters"]["next"].take() });
            }
            out.object(&client, show::client)?;
        }
        CtlCommand::Clients { matching, count: true, .. } => {
            let query = [&matching.query()[..], &[("count", Some("true")), ("limit", Some("1"))]];
            let total = api.get("clients", &query.concat()).await?["total"].take();
            out.object(&json!({ "total": total }), |_| vec![total.to_string()])?;
        }
        CtlCommand::Clients { matching, sort, .. } => {
            let query = [&matching.query()[..], &[("sort", sort.as_deref())]].concat();
            list(&mut api, "clients", &query, &mut out, &show::CLIENTS).await?;
        }
        CtlCommand::Refused { search } => {
            let query = [("search", search.as_deref())];
            list(&mut api, "refused", &query, &mut out, &refused::TABLE).await?;
        }
        CtlCommand::Kick(args) => {
            removal::run(Removal::Disconnect, args, &mut api, &mut out).await?
        }
        CtlCommand::DropSession(args) => {
            removal::run(Removal::DropSession, args, &mut api, &mut out).await?
        }
        CtlCommand::Publish(args) => publish::run(args, &mut api, &mut out).await?,
        CtlCommand::Groups { name: None } => {
            list(&mut api, "groups", &[], &mut out, &show::GROUPS).await?
        }
        CtlCommand::Groups { name: Some(name) } => {
            let mut found = false;
            pages(&mut api, "groups", &[("name", Some(name))], |groups| {
                found |= !groups.is_empty();
                groups.iter().try_for_each(|group| out.object(group, show::group))
            })
            .await?;
            api.check_complete()?;
            found.then_some(()).ok_or_else(|| Error::Refused("there is no such group".into()))?;
        }
        CtlCommand::DropGroup { name, filter, dry_run } => {
            removal::drop_group((name, filter.as_deref()), *dry_run, &mut api, &mut out).await?
        }
        CtlCommand::Retained { filter, count: true, .. } => {
            out.object(
                &api.get("retained/count", &[("filter", filter.as_deref())]).await?,
                |it| {
                    vec![format!(
                        "{} retained messages, with {}.",
                        it["messages"],
                        show::bytes(&it["bytes"])
                    )]
                },
            )?;
        }
        CtlCommand::Retained { filter, delete: false, .. } => {
            list(&mut api, "retained", &[("filter", filter.as_deref())], &mut out, &show::RETAINED)
                .await?;
        }
        CtlCommand::Retained { filter, delete: true, .. } => {
            let answer =
                api.call(Method::DELETE, "retained", &[("filter", filter.as_deref())]).await?;
            out.object(&answer, |it| {
                let kept = it["kept"]
                    .as_u64()
                    .map(|kept| format!("Kept {kept} that are the broker's own."));
                [format!("Deleted {} retained messages.", it["deleted"])]
                    .into_iter()
                    .chain(kept)
                    .collect()
            })?;
        }
        CtlCommand::Events(since) => since.events(&mut api, &mut out).await?,
        CtlCommand::History(since) => since.minutes(&mut api, &mut out).await?,
        CtlCommand::Trace { client, topic } => {
            let query = [("client", client.as_deref()), ("filter", topic.as_deref())];
            api.follow("trace", &query, |line| out.object(line, |it| vec![show::trace_line(it)]))
                .await?;
        }
        CtlCommand::Users { command } => users::run(command.as_ref(), &mut api, &mut out).await?,
        CtlCommand::Tokens { command } => tokens::run(command.as_ref(), &mut api, &mut out).await?,
        CtlCommand::Webhooks { command } => {
            webhooks::run(command.as_ref(), &mut api, &mut out).await?
        }
        CtlCommand::Reload => {
            let answer = api.call(Method::POST, "reload", &[]).await?;
            let printed = out.object(&answer, show::reload);
            // This comes first, because a closed pipe would count as success.
            if !show::list(&answer["needs_restart"]).is_empty() {
                return Err(Error::NeedsRestart);
            }
            printed?;
        }
        CtlCommand::Page => {
            let answer = api.call(Method::POST, "codes", &[]).await?;
            let url = api.url().map_or_else(|| show::text(&answer["url"]), str::to_owned);
            let link = format!("{url}/#code={}", show::text(&answer["code"]));
            out.object(&json!({ "url": link }), |_| vec![link.clone()])?;
        }
        CtlCommand::Health => {
            api.check_health().await?;
            out.object(&json!({ "healthy": true }), |_| vec!["ok".into()])?;
        }
    }
    api.check_complete()
}
