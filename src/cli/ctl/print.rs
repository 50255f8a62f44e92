//! Standard output. Whatever a client has chosen stays text on it.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use serde_json::Value;

use super::show::Table;
use crate::logging::escaped;

/// A longer cell does not widen its column.
const WIDEST: usize = 48;

pub(in crate::cli) struct ApiPrinter {
    out: BufWriter<Stdout>,
    as_json: bool,
    /// The column widths of the present table, once its heading has been printed.
    widths: Option<Vec<usize>>,
}

impl ApiPrinter {
    pub(in crate::cli) fn new(as_json: bool) -> Self {
        Self { out: BufWriter::new(io::stdout()), as_json, widths: None }
    }

    pub(in crate::cli) fn object(
        &mut self,
        value: &Value,
        lines: impl FnOnce(&Value) -> Vec<String>,
    ) -> io::Result<()> {
        match self.as_json {
            true => self.json(value)?,
            false => {
                lines(value).iter().try_for_each(|line| writeln!(self.out, "{}", escaped(line)))?
            }
        }
        self.out.flush()
    }

    /// Prints a file that `value` holds. Only a terminal gets it escaped, which would change it.
    pub(super) fn file(&mut self, value: &Value, contents: &str) -> io::Result<()> {
        if self.as_json || self.out.get_ref().is_terminal() {
            return self.object(value, |_| contents.lines().map(String::from).collect());
        }
        self.out.write_all(contents.as_bytes())?;
        self.out.flush()
    }

    /// Tells the person at the terminal something that is no part of the output.
    pub(super) fn remark(&self, sentence: &str) {
        _ = writeln!(io::stderr(), "{}", escaped(sentence));
    }

    /// Adds to a table, whose columns are as wide as its first rows need.
    pub(in crate::cli) fn rows(&mut self, table: &Table, items: &[Value]) -> io::Result<()> {
        if self.as_json || items.is_empty() {
            return items.iter().try_for_each(|item| self.json(item));
        }
        let heading = self.widths.is_none().then(|| table.heading.iter().map(escaped).collect());
        let cells = items.iter().map(|item| (table.row)(item).iter().map(escaped).collect());
        let rows: Vec<Vec<String>> = heading.into_iter().chain(cells).collect();
        let widest = |at: usize| rows.iter().map(|row| row[at].chars().count().min(WIDEST)).max();
        let widths =
            self.widths.get_or_insert_with(|| (0..table.heading.len()).flat_map(widest).collect());
        for row in &rows {
            let padded = row.iter().zip(&*widths).map(|(cell, width)| format!("{cell:width$}  "));
            writeln!(self.out, "{}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    pub(in crate::cli) fn end_rows(&mut self, table: &Table) -> io::Result<()> {
        if !self.as_json && self.widths.take().is_none() {
            writeln!(self.out, "{}", table.empty)?;
        }
        self.out.flush()
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// JSON may hold the controls above 0x7E as they are, and a terminal would obey them.
    fn json(&mut self, value: &Value) -> io::Result<()> {
        for c in value.to_string().chars() {
            match c.is_control() {
                true => write!(self.out, "\\u{:04x}", u32::from(c))?,
                false => write!(self.out, "{c}")?,
            }
        }
        writeln!(self.out)
    }
}
