//! Keeps `docs/configuration.md`, the keyword table and the real defaults in step.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use super::error::Place;
use super::keyword::{Keyword, Scope};
use super::keywords::SECTIONS;
use super::{Setup, syntax};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str = "<!-- The rest is made from src/config/keywords.rs. -->\n";

fn tables() -> String {
    let mut text = String::new();
    for section in SECTIONS {
        writeln!(text, "\n### {}\n", section.title).unwrap();
        text.push_str("| Keyword | Scope | Value | Default | Meaning |\n|---|---|---|---|---|\n");
        for Keyword { names, scope, expected, default, doc, .. } in section.keywords {
            let scope = match scope {
                Scope::Global(_) => "global",
                Scope::Security(_) => "all listeners",
                Scope::Listener(_) | Scope::ListenerOrDefault(_) => "listener",
            };
            let names = names.join("`, `");
            writeln!(text, "| `{names}` | {scope} | {expected} | {default} |{doc} |").unwrap();
        }
    }
    text
}

#[test]
fn the_page_lists_the_table() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, listed) = page.split_once(MARKER).unwrap();
    if listed != tables() && env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, [prose, MARKER, &tables()].concat()).unwrap();
    } else {
        assert!(listed == tables(), "{PAGE} is stale: run `UPDATE_DOCS=1 cargo test reference`");
    }
}

#[test]
fn writing_a_listed_default_changes_nothing() {
    let load = |line: &str| {
        let file = Place { file: Path::new("test.conf").into(), line: None };
        let lines = syntax::split(&file, &format!("listener 1883\n{line}"));
        let setup = Setup::from_lines(&lines, &[]).unwrap();
        (setup.config, setup.user, setup.log, setup.warnings)
    };
    for keyword in Keyword::all().filter(|keyword| keyword.default.starts_with('`')) {
        let line = format!("{} {}", keyword.names[0], keyword.default.trim_matches('`'));
        assert_eq!(load(&line), load(""), "{line}");
    }
}

#[test]
fn no_name_is_listed_twice() {
    let mut seen = std::collections::HashSet::new();
    for name in Keyword::all().flat_map(|keyword| keyword.names) {
        assert!(seen.insert(name), "{name}");
    }
}
