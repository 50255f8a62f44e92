//! An entry of the keyword table.

use super::draft::{BridgeDraft, Draft, ListenerDraft, Plugin, Security, WebhookDraft};
use super::syntax::ValueExtent;

/// Keywords that share a table in the reference.
pub(super) struct Section {
    #[cfg(test)]
    pub(super) title: &'static str,
    pub(super) keywords: &'static [Keyword],
}

/// One keyword. The four fields after `names` are copied from its [`Form`](super::forms::Form).
pub(super) struct Keyword {
    /// The keyword's name, then any synonyms.
    pub(super) names: &'static [&'static str],
    pub(super) extent: ValueExtent,
    pub(super) expected: &'static str,
    pub(super) adds_up: bool,
    pub(super) secret: bool,
    pub(super) scope: Scope,
    pub(super) tier: Tier,
    /// What the keyword does, or why it is ignored or refused. The text starts with a blank.
    pub(super) doc: &'static str,
    /// The default, in backticks if it is a value that could be written in the file.
    #[cfg(test)]
    pub(super) default: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
    Works,
    /// The keyword has no bearing on security or data, and gets a notice.
    Ignored,
    /// The keyword is a fault, because starting without its effect would be unsafe.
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
    /// The latest listener. Where there is none, the keyword opens Mosquitto's default listener.
    ListenerOrDefault(Setter<ListenerDraft>),
    /// Always opens the default listener.
    DefaultListener(Setter<ListenerDraft>),
    /// Starts a bridge's block.
    NewBridge(Setter<Draft>),
    /// The latest bridge.
    Bridge(Setter<BridgeDraft>),
    /// Starts a webhook's block.
    NewWebhook(Setter<Draft>),
    /// The latest webhook.
    Webhook(Setter<WebhookDraft>),
    /// Starts a plugin's block.
    NewPlugin(Setter<Draft>),
    /// The latest plugin.
    Plugin(Setter<Plugin>),
}

/// Stores a value, or returns `None` if it is not of the keyword's form.
pub(super) type Setter<T> = fn(&mut T, &str) -> Option<()>;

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
