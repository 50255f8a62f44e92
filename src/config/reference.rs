//! Keeps `docs/configuration.md`, the keyword table and the real defaults in step.

use std::fmt::Write;
use std::{env, fs};

use super::keyword::{Keyword, Scope, Tier};
use super::{Setup, keywords};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str = "<!-- The rest is made from src/config/keywords/. -->\n";

fn tables() -> String {
    let mut text = String::new();
    for section in keywords::sections() {
        writeln!(text, "\n### {}\n", section.title).unwrap();
        let works = section.keywords[0].tier == Tier::Works;
        text.push_str(if works {
            "| Keyword | Scope | Value | Default | Meaning |\n|---|---|---|---|---|\n"
        } else {
            "| Keyword | Why |\n|---|---|\n"
        });
        for Keyword { names, scope, expected, default, doc, .. } in section.keywords {
            let scope = match scope {
                Scope::Global(_) | Scope::DefaultListener(_) => "global",
                Scope::Security(_) => "security",
                Scope::NewListener(_)
                | Scope::NewBridge(_)
                | Scope::NewWebhook(_)
                | Scope::NewPlugin(_) => "block",
                Scope::Listener(_) | Scope::ListenerOrDefault(_) => "listener",
                Scope::Bridge(_) => "bridge",
                Scope::Webhook(_) => "webhook",
                Scope::Plugin(_) => "plugin",
            };
            let names = names.join("`, `");
            let usage =
                if works { format!(" {scope} | {expected} | {default} |") } else { "".into() };
            writeln!(text, "| `{names}` |{usage}{doc} |").unwrap();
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
    for keyword in keywords::all().filter(|keyword| keyword.default.starts_with('`')) {
        let block = match keyword.scope {
            Scope::Webhook(_) => "webhook a\nwebhook_url https://b\ntopic c",
            _ => "connection a\naddress b\ntopic c",
        };
        let load = |line: &str| {
            Setup::parse(&format!("listener 1883\npersistence true\n{block}\n{line}")).unwrap()
        };
        let line = format!("{} {}", keyword.names[0], keyword.default.trim_matches('`'));
        if line == "persistence false" {
            assert_eq!(Setup::parse(&line), Setup::parse(""));
        } else {
            assert_eq!(load(&line), load(""), "{line}");
        }
    }
}

#[test]
fn no_name_is_listed_twice() {
    let mut seen = std::collections::HashSet::new();
    for Keyword { names, scope, .. } in keywords::all() {
        let is_webhooks = matches!(scope, Scope::Webhook(_));
        names.iter().for_each(|name| assert!(seen.insert((name, is_webhooks)), "{name}"));
    }
}
