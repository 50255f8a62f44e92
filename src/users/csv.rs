//! A list of users as a spreadsheet saves it, and the list of their passwords.

use std::io;

use ::csv::{QuoteStyle, ReaderBuilder, StringRecord, WriterBuilder};

use super::devices::UserForm;
use crate::lines::{LineError, without_byte_order_mark};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const MAX_COLUMNS: usize = 1000;
/// How many characters of a heading count, and how many unknown headings are repeated.
const MAX_HEADING: usize = 40;
const MAX_IGNORED: usize = 20;

/// Each heading, without its blanks and punctuation.
const HEADINGS: [(&str, Column); 15] = [
    ("username", Column::Name),
    ("user", Column::Name),
    ("name", Column::Name),
    ("device", Column::Name),
    ("password", Column::Password),
    ("kind", Column::Kind),
    ("topic", Column::Filter),
    ("topics", Column::Filter),
    ("filter", Column::Filter),
    ("clientid", Column::ClientId),
    ("description", Column::Description),
    ("groups", Column::Groups),
    ("group", Column::Groups),
    ("roles", Column::Roles),
    ("role", Column::Roles),
];

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    Password,
    Kind,
    Filter,
    ClientId,
    Description,
    Groups,
    Roles,
    Other,
}

/// One user's row.
#[derive(Default)]
pub(super) struct Row {
    pub(super) form: UserForm,
    pub(super) password: Option<String>,
}

/// Gives `each` the line number and the contents of every row that is not empty, until it fails.
/// Returns the headings that were passed over, or a fault in the file as a whole.
pub(super) fn read(
    bytes: &[u8],
    mut each: impl FnMut(usize, Result<Row, String>) -> Result<(), LineError>,
) -> Result<Vec<String>, LineError> {
    // With one kind of line end, a record's line number is the one that an editor shows.
    let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    let (separator, is_declared) = separator(&text);
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator as u8).has_headers(false).flexible(true);
    let mut head = None::<(Vec<_>, _)>;
    for record in builder.from_reader(text.as_bytes()).records().skip(is_declared.into()) {
        let record = record.map_err(|error| fault(1, error.to_string()))?;
        if record.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        // A record's position lies before the blank lines that lead up to it.
        let line = record.position().map_or(1, |at| {
            let blank = text.bytes().skip(at.byte() as usize).take_while(|&byte| byte == b'\n');
            at.line() as usize + blank.count()
        });
        match &head {
            Some((columns, _)) => each(line, row(columns, &record))?,
            None => head = Some(header(&record).map_err(|cause| fault(line, cause))?),
        }
    }
    Ok(head.map(|(_, ignored)| ignored).unwrap_or_default())
}

/// Names with their passwords, under a header that [`read`] takes back.
pub(super) fn write_passwords(rows: &[(&str, &str)]) -> io::Result<String> {
    // Where the separator is another, a spreadsheet would split a bare name, and might run its
    // second half as a formula.
    let may_split = rows.iter().any(|(name, _)| name.contains(SEPARATORS));
    let style = if may_split { QuoteStyle::Always } else { QuoteStyle::Necessary };
    let mut writer = WriterBuilder::new().quote_style(style).from_writer(Vec::new());
    for (name, password) in [("username", "password")].iter().chain(rows) {
        writer.write_record([name, password])?;
    }
    let bytes = writer.into_inner().map_err(|error| error.into_error())?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

fn decode(bytes: &[u8]) -> Result<&str, LineError> {
    let refuse = |at: usize| {
        let cause = "this is not UTF-8 text, but perhaps UTF-16, Windows-1252 or a workbook; save \
                     it as \"CSV UTF-8\"";
        fault(1 + memchr::memchr_iter(b'\n', &bytes[..at]).count(), cause.into())
    };
    let text = std::str::from_utf8(bytes).map_err(|error| refuse(error.valid_up_to()))?;
    text.find('\0').map_or(Ok(without_byte_order_mark(text)), |at| Err(refuse(at)))
}

/// The separator, and whether a first line such as `sep=;` declares it. No heading holds one, so
/// the header shows which it is.
fn separator(text: &str) -> (char, bool) {
    let mut lines = text.lines().map(|line| line.trim_matches([' ', '"']));
    let first = lines.find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let found = SEPARATORS.into_iter().find(|&separator| first.contains(separator));
    (found.unwrap_or(','), first.get(..4).is_some_and(|it| it.eq_ignore_ascii_case("sep=")))
}

/// What each column holds, and the first headings of those that are passed over. A column with no
/// heading must stay empty.
fn header(record: &StringRecord) -> Result<(Vec<Option<Column>>, Vec<String>), String> {
    if record.len() > MAX_COLUMNS {
        return Err(format!("a file can have at most {MAX_COLUMNS} columns"));
    } else if !record.iter().any(|heading| column(heading) == Ok(Column::Name)) {
        return Err("the first row must name the columns, and one must be \"username\"".into());
    }
    let (mut columns, mut ignored) = (Vec::new(), Vec::new());
    for heading in record.iter().map(str::trim) {
        let shown: String = heading.chars().take(MAX_HEADING).collect();
        let kind = match column(heading) {
            _ if heading.is_empty() => None,
            Err(meant) => {
                return Err(format!(
                    "the column \"{shown}\" is not known; is it meant to be {meant}?"
                ));
            }
            Ok(Column::Other) => {
                ignored.extend((ignored.len() < MAX_IGNORED).then_some(shown));
                Some(Column::Other)
            }
            Ok(kind) if columns.contains(&Some(kind)) => {
                return Err(format!("the column \"{shown}\" repeats an earlier one"));
            }
            Ok(kind) => Some(kind),
        };
        columns.push(kind);
    }
    Ok((columns, ignored))
}

/// The error is the heading that this one is a slip away from. To pass over a misspelt password or
/// topic would give each user another than was meant.
fn column(heading: &str) -> Result<Column, &'static str> {
    let letters = heading.chars().take(MAX_HEADING).filter(|c| c.is_alphanumeric());
    let letters = letters.collect::<String>().to_lowercase();
    let distances = HEADINGS.map(|(name, kind)| (strsim::osa_distance(name, &letters), name, kind));
    match distances.into_iter().min_by_key(|&(distance, ..)| distance) {
        Some((0, _, kind)) => Ok(kind),
        Some((1, name, _)) => Err(name),
        _ => Ok(Column::Other),
    }
}

fn row(columns: &[Option<Column>], record: &StringRecord) -> Result<Row, String> {
    let Row { mut form, mut password } = Row::default();
    for (at, raw) in record.iter().enumerate().filter(|(_, raw)| !raw.trim().is_empty()) {
        let (cell, number) = (raw.trim(), at + 1);
        // An open quote would swallow the rows after it, even in a column that is passed over.
        if cell.contains('\n') {
            return Err(format!("cell {number} holds a line break, or its quote is not closed"));
        } else if cell.starts_with('"') && !raw.starts_with('"') {
            return Err(format!("cell {number} has a blank before its opening quote"));
        }
        let names = || {
            let names = cell.split(SEPARATORS).map(str::trim).filter(|name| !name.is_empty());
            names.map(String::from).collect()
        };
        match columns.get(at).copied().flatten() {
            None => return Err(format!("cell {number} is in a column with no heading")),
            Some(Column::Name) => form.name = cell.into(),
            Some(Column::Password) => password = Some(cell.into()),
            Some(Column::Kind) => form.kind = cell.parse()?,
            Some(Column::Filter) => form.filter = Some(cell.into()),
            Some(Column::ClientId) => form.client_id = Some(cell.into()),
            Some(Column::Description) => form.description = Some(cell.into()),
            Some(Column::Groups) => form.groups = names(),
            Some(Column::Roles) => form.roles = names(),
            Some(Column::Other) => {}
        }
    }
    Ok(Row { form, password })
}

fn fault(line: usize, cause: String) -> LineError {
    LineError { line, cause }
}
