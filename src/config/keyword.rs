//! An entry of the keyword table, and how to find one.

use super::bridge::BridgeDraft;
use super::draft::Draft;
use super::error::quote;
use super::keywords;
use super::listener::ListenerDraft;
use super::plugin::Plugin;
use super::security::Security;
use super::syntax::Extent;

/// Keywords that share a table in the reference.
pub(super) struct Section {
    #[cfg(test)]
    pub(super) title: &'static str,
    pub(super) keywords: &'static [Keyword],
}

/// Its first fields after `names` are those of its [`Form`](super::forms::Form).
pub(super) struct Keyword {
    /// Its name, then any synonyms.
    pub(super) names: &'static [&'static str],
    pub(super) extent: Extent,
    pub(super) expected: &'static str,
    pub(super) adds_up: bool,
    pub(super) secret: bool,
    pub(super) scope: Scope,
    pub(super) tier: Tier,
    /// What it does, or why it is ignored or refused. It starts with a blank.
    pub(super) doc: &'static str,
    /// In backticks if it is a value that could be written in the file.
    #[cfg(test)]
    pub(super) default: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
    Works,
    /// It has no bearing on security or data, and gets a notice.
    Ignored,
    /// To start without it would be unsafe.
    Refused,
}

/// What a keyword applies to, with the function that applies it. "Latest" is within one file.
pub(super) enum Scope {
    /// The whole broker.
    Global(Setter<Draft>),
    /// Who may do what: on every listener, or with `per_listener_settings` on the latest.
    Security(Setter<Security>),
    /// Starts a listener's block.
    NewListener(Setter<Draft>),
    /// The latest listener.
    Listener(Setter<ListenerDraft>),
    /// The latest listener. Where there is none, it opens Mosquitto's default listener.
    ListenerOrDefault(Setter<ListenerDraft>),
    /// Always opens the default listener.
    DefaultListener(Setter<ListenerDraft>),
    /// Starts a bridge's block.
    NewBridge(Setter<Draft>),
    /// The latest bridge.
    Bridge(Setter<BridgeDraft>),
    /// Starts a plugin's block.
    NewPlugin(Setter<Draft>),
    /// The latest plugin.
    Plugin(Setter<Plugin>),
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
        keywords::sections().flat_map(|section| section.keywords)
    }
}

/// The nearest name, if at most a quarter of it is mistyped.
pub(super) fn closest(typed: &str) -> Option<&'static str> {
    let typed = typed.to_lowercase();
    let names = Keyword::all().flat_map(|keyword| keyword.names);
    names
        .filter(|name| name.len().abs_diff(typed.len()) <= name.len() / 4)
        .map(|&name| (strsim::osa_distance(&typed, name), name))
        .filter(|&(distance, name)| distance <= name.len() / 4)
        .min()
        .map(|(_, name)| name)
}

/// Builds sections, each a [`Tier`], a title, and entries that read:
///
/// ```text
/// /// What it does, for the reference.
/// Scope name | synonym: FORM = "default", |target, value| statement;
/// ```
///
/// An entry with no statement has its value checked and dropped.
macro_rules! sections {
    ($($tier:ident $title:literal {$(
        $(#[doc = $doc:literal])+
        $scope:ident $($name:ident $(.$minor:literal)?)|+: $form:ident = $default:literal
        $(, |$target:pat_param, $value:pat_param| $store:expr)?;
    )+})+) => {
        &[$(Section {
            #[cfg(test)]
            title: $title,
            keywords: &[$($crate::config::keyword::Keyword {
                names: &[$(concat!(stringify!($name) $(, ".", $minor)?)),+],
                extent: $form.extent,
                expected: $form.expected,
                adds_up: $form.adds_up,
                secret: $form.secret,
                scope: $crate::config::keyword::Scope::$scope(|_target, text| {
                    ($form.parse)(text).map(|_value| {$(
                        let ($target, $value) = (_target, _value);
                        $store
                    )?})
                }),
                tier: $crate::config::keyword::Tier::$tier,
                doc: concat!($($doc),+),
                #[cfg(test)]
                default: $default,
            }),+],
        }),+]
    };
}
pub(super) use sections;
