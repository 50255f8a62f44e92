//! Going through the pages of a listing.

use serde_json::Value;

use super::Error;
use super::connection::{ApiConnection, Query};
use super::print::ApiPrinter;
use super::show;

/// The most items that the API gives at once.
const PAGE: &str = "1000";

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
