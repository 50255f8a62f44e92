//! An entry of the keyword table, and how to find one.

use super::draft::{Draft, ListenerDraft, Security};
use super::error::quote;
use super::keywords::SECTIONS;
use super::syntax::Extent;

/// Keywords that share a table in the reference.
pub(super) struct Section {
    #[cfg(test)]
    pub(super) title: &'static str,
    pub(super) keywords: &'static [Keyword],
}

pub(super) struct Keyword {
    /// Its name, then any synonyms.
    pub(super) names: &'static [&'static str],
    pub(super) extent: Extent,
    pub(super) expected: &'static str,
    pub(super) scope: Scope,
    /// In backticks if it is a value that could be written in the file.
    #[cfg(test)]
    pub(super) default: &'static str,
    #[cfg(test)]
    pub(super) doc: &'static str,
}

/// What a keyword applies to, with the function that applies it.
pub(super) enum Scope {
    /// The whole broker.
    Global(Setter<Draft>),
    /// Who may do what, on every listener.
    Security(Setter<Security>),
    /// The latest listener.
    Listener(Setter<ListenerDraft>),
    /// The latest listener. Above the first, Mosquitto's default listener.
    ListenerOrDefault(Setter<ListenerDraft>),
}

/// Stores a value, or returns `None` if it is not of the keyword's form.
pub(super) type Setter<T> = fn(&mut T, &str) -> Option<()>;

impl Keyword {
    /// The keyword of that name, or a message that suggests the one that was meant.
    pub(super) fn find(name: &str) -> Result<&'static Self, String> {
        if let Some(keyword) = Self::all().find(|keyword| keyword.names.contains(&name)) {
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

    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        SECTIONS.iter().flat_map(|section| section.keywords)
    }
}

/// The nearest name, if at most a quarter of it is mistyped.
fn closest(typed: &str) -> Option<&'static str> {
    let typed = typed.to_lowercase();
    let names = Keyword::all().flat_map(|keyword| keyword.names);
    names
        .filter(|name| name.len().abs_diff(typed.len()) <= name.len() / 4)
        .map(|&name| (strsim::osa_distance(&typed, name), name))
        .filter(|&(distance, name)| distance <= name.len() / 4)
        .min()
        .map(|(_, name)| name)
}

/// Builds the table from sections of entries, each of which reads:
///
/// ```text
/// /// What it does, for the reference.
/// Scope name | synonym: FORM = "default", |target, value| statement;
/// ```
macro_rules! sections {
    ($($title:literal {$(
        $(#[doc = $doc:literal])+
        $scope:ident $($name:ident)|+: $form:ident = $default:literal,
        |$target:pat_param, $value:pat_param| $store:expr;
    )+})+) => {
        &[$(Section {
            #[cfg(test)]
            title: $title,
            keywords: &[$(Keyword {
                names: &[$(stringify!($name)),+],
                extent: forms::$form.extent,
                expected: forms::$form.expected,
                scope: Scope::$scope(|$target, text| (forms::$form.parse)(text).map(|$value| $store)),
                #[cfg(test)]
                default: $default,
                #[cfg(test)]
                doc: concat!($($doc),+),
            }),+],
        }),+]
    };
}
pub(super) use sections;
