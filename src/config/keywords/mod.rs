//! Every keyword. The reference in `docs/configuration.md` is made from these tables.

mod access;
mod bridges;
mod broker;
mod cluster;
mod listeners;
mod logins;
mod process;
mod unsupported;
mod webhooks;

use super::error::quote;
use super::keyword::{Keyword, Scope, Section};

pub(super) fn sections() -> impl Iterator<Item = &'static Section> {
    let tables = [
        listeners::SECTIONS,
        access::SECTIONS,
        logins::SECTIONS,
        process::SECTIONS,
        broker::SECTIONS,
        bridges::SECTIONS,
        webhooks::SECTIONS,
        cluster::SECTIONS,
        unsupported::SECTIONS,
    ];
    tables.into_iter().flatten()
}

/// The keyword of that name, or a message that suggests the one that was meant. Bridges and
/// webhooks each have a `topic`.
pub(super) fn find(name: &str, in_webhook: bool) -> Result<&'static Keyword, String> {
    let named = all().filter(|keyword| keyword.names.contains(&name));
    let is_misplaced = |it: &&Keyword| matches!(it.scope, Scope::Webhook(_)) != in_webhook;
    if let Some(keyword) = named.min_by_key(is_misplaced) {
        return Ok(keyword);
    }
    if name.starts_with(';') || name.starts_with("//") {
        return Err("a comment starts with `#`".into());
    }
    // What follows `=` may be a password, and stays out of the message.
    let stem = name.split(['=', ':']).next().unwrap_or(name);
    Err(match closest(stem) {
        Some(meant) if meant == stem => {
            format!("write `{meant} VALUE`, with only a blank between the two")
        }
        Some(meant) => format!("unknown keyword {}; did you mean `{meant}`?", quote(stem)),
        None => format!("unknown keyword {}", quote(stem)),
    })
}

pub(super) fn all() -> impl Iterator<Item = &'static Keyword> {
    sections().flat_map(|section| section.keywords)
}

/// The nearest name, if at most a quarter of it is mistyped.
pub(super) fn closest(typed: &str) -> Option<&'static str> {
    let typed = typed.to_lowercase();
    let names = all().flat_map(|keyword| keyword.names);
    names
        .filter(|name| name.len().abs_diff(typed.len()) <= name.len() / 4)
        .map(|&name| (strsim::osa_distance(&typed, name), name))
        .filter(|&(distance, name)| distance <= name.len() / 4)
        .min()
        .map(|(_, name)| name)
}
