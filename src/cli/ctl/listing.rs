//! Going through the pages of a listing.

use serde_json::Value;

use super::Error;
use super::connection::{ApiConnection, Query};
use super::print::ApiPrinter;
use super::show;

/// The most items that the API gives at once.
const PAGE: &str = "1000";

/// Which clients a command is about.
#[derive(clap::Args)]
pub(super) struct ClientFlags {
    /// Only those with this in their id, user name or address
    #[arg(short, long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those with exactly this user name
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = ["online", "offline", "gone"])]
    state: Option<String>,
    /// Only the members of the group `$share/NAME/FILTER`
    #[arg(long, value_name = "NAME/FILTER", value_parser = name_and_filter)]
    group: Option<(String, String)>,
}

impl ClientFlags {
    pub(super) fn query(&self) -> [(&'static str, Option<&str>); 5] {
        let (name, filter) = self.group.as_ref().map(|it| (&*it.0, &*it.1)).unzip();
        let (search, state) = (self.search.as_deref(), self.state.as_deref());
        [
            ("search", search),
            ("username", self.username.as_deref()),
            ("state", state),
            ("group", name),
            ("filter", filter),
        ]
    }

    /// Whether the search is one that every client matches, as an unset shell variable would be.
    pub(super) fn is_blank(&self) -> bool {
        self.search.as_ref().is_some_and(|text| text.trim().is_empty())
    }
}

fn name_and_filter(text: &str) -> Result<(String, String), &'static str> {
    let (name, filter) = text.split_once('/').ok_or("it has no / after the group's name")?;
    Ok((name.into(), filter.into()))
}

/// Prints every page of a listing, each as it comes.
pub(super) async fn list(
    api: &mut ApiConnection,
    path: &str,
    query: &Query<'_>,
    out: &mut ApiPrinter,
    table: &show::Table,
) -> Result<(), Error> {
    pages(api, path, query, |items| out.rows(table, items)).await?;
    Ok(out.end_rows(table)?)
}

pub(super) async fn pages(
    api: &mut ApiConnection,
    path: &str,
    query: &Query<'_>,
    mut each: impl FnMut(&[Value]) -> std::io::Result<()>,
) -> Result<(), Error> {
    let mut after = None;
    loop {
        let paging = [("limit", Some(PAGE)), ("after", after.as_deref())];
        let page = api.get(path, &[query, &paging].concat()).await?;
        each(show::list(&page["items"]))?;
        match &page["next"] {
            Value::Null => return Ok(()),
            next => after = Some(show::text(next)),
        }
    }
}
