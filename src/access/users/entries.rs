//! A user, a group and a role, as Mosquitto's dynamic security has them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use arcstr::ArcStr;

use crate::access::PasswordHash;
use crate::access::rule_set::{Effect, RuleList, RuleSet};
use crate::access::rule_tree::{MAX_PLACEHOLDERS, RuleSyntax};
use crate::topic::TopicFilter;

/// Someone who may log in. Mosquitto calls this a client.
#[derive(Clone, Debug, Default)]
pub struct User {
    /// Without one, the user can log in only by another source.
    pub password: Option<Arc<PasswordHash>>,
    /// The password before the last rotation.
    pub old_password: Option<OldPassword>,
    /// The only client id that the user may have.
    pub client_id: Option<String>,
    /// Whether the user is shut out.
    pub disabled: bool,
    /// What the operator has noted.
    pub description: Description,
    /// The user's own roles, which decide before those of its groups.
    pub roles: Ranking,
    /// The user's groups.
    pub groups: Ranking,
}

/// A password that still works for a while after a new one was set.
#[derive(Clone, Debug)]
pub struct OldPassword {
    /// The hash.
    pub hash: Arc<PasswordHash>,
    /// When it stops working, in Unix seconds.
    pub until: u64,
}

/// Users who share roles. Each member names the group.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// What the operator has noted.
    pub description: Description,
    /// The group's roles.
    pub roles: Ranking,
}

/// Text that decides nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// Mosquitto's `textname`.
    pub name: Option<String>,
    /// Mosquitto's `textdescription`.
    pub text: Option<String>,
}

/// The names of roles or of groups, by falling priority and then by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranking(Vec<(Reverse<i32>, ArcStr)>);

impl Ranking {
    /// The priority of a name for which none was given.
    pub const DEFAULT_PRIORITY: i32 = -1;

    /// Returns false, and changes nothing, if the name is there already.
    pub fn insert(&mut self, name: &str, priority: i32) -> bool {
        let is_new = !self.contains(name);
        if is_new {
            let entry = (Reverse(priority), name.into());
            self.0.reserve_exact(1);
            self.0.insert(self.0.partition_point(|other| *other < entry), entry);
        }
        is_new
    }

    /// Removes a name, if it is there.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(_, other)| other != name);
    }

    /// Whether the name is there.
    pub fn contains(&self, name: &str) -> bool {
        self.names().any(|other| other == name)
    }

    /// The names in order.
    pub fn names(&self) -> impl Iterator<Item = &ArcStr> {
        self.iter().map(|(name, _)| name)
    }

    /// The names in order, with their priorities.
    pub fn iter(&self) -> impl Iterator<Item = (&ArcStr, i32)> {
        self.0.iter().map(|(Reverse(priority), name)| (name, *priority))
    }
}

/// Of several entries with one name, the first counts.
impl<'a> FromIterator<(&'a str, i32)> for Ranking {
    fn from_iter<I: IntoIterator<Item = (&'a str, i32)>>(entries: I) -> Self {
        let mut seen = BTreeSet::new();
        let entries = entries.into_iter().filter(|&(name, _)| seen.insert(name));
        let mut all: Vec<_> = entries.map(|(name, rank)| (Reverse(rank), name.into())).collect();
        all.sort_unstable();
        all.shrink_to_fit();
        Self(all)
    }
}

/// A list of rules that users and groups can be given.
#[derive(Clone, Debug)]
pub struct Role {
    /// What the operator has noted.
    pub description: Description,
    /// Whether a subscription may have wildcards.
    pub allows_wildcards: bool,
    /// By kind, then by falling priority, then oldest first.
    rules: Vec<RoleRule>,
}

/// One rule of a role. Mosquitto calls this an ACL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoleRule {
    kind: RuleKind,
    filter: ArcStr,
    priority: i32,
    allows: bool,
}

/// What a [`RoleRule`] is about. A literal rule decides before any pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are Mosquitto's")]
pub enum RuleKind {
    PublishClientSend,
    PublishClientReceive,
    SubscribeLiteral,
    SubscribePattern,
    UnsubscribeLiteral,
    UnsubscribePattern,
}

impl RoleRule {
    /// `None` unless `filter` is a valid one. A level of it may be `%c` or `%u`.
    pub fn new(kind: RuleKind, filter: &str, priority: i32, allows: bool) -> Option<Self> {
        TopicFilter::new(filter.as_bytes()).ok()?;
        let placeholders = filter.split('/').filter(|level| ["+", "%c", "%u"].contains(level));
        (placeholders.count() <= MAX_PLACEHOLDERS).then(|| Self {
            kind,
            filter: filter.into(),
            priority,
            allows,
        })
    }

    /// What the rule is about.
    pub fn kind(&self) -> RuleKind {
        self.kind
    }

    /// The topics that the rule is about.
    pub fn filter(&self) -> &str {
        &self.filter
    }

    /// Of two rules of one kind, that with the higher priority decides first.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Whether the rule allows, or denies.
    pub fn allows(&self) -> bool {
        self.allows
    }

    fn order(&self) -> (RuleKind, Reverse<i32>) {
        (self.kind, Reverse(self.priority))
    }

    /// The topics that the rule lets a client subscribe to or keeps it from, and how they are
    /// written. To deny one literal filter, or a shared one, leaves other ways to the same topics.
    fn subscribable(&self) -> Option<(&str, RuleSyntax)> {
        let syntax = match self.kind {
            RuleKind::SubscribePattern => RuleSyntax::WholeLevels,
            RuleKind::SubscribeLiteral if self.allows => RuleSyntax::Topic,
            _ => return None,
        };
        let filter = match self.filter.strip_prefix("$share/") {
            None => &self.filter,
            Some(_) if !self.allows => return None,
            Some("#") => "#",
            Some(rest) => rest.split_once('/').filter(|(_, filter)| !filter.is_empty())?.1,
        };
        Some((filter, syntax))
    }
}

impl Default for Role {
    fn default() -> Self {
        Self { description: Description::default(), allows_wildcards: true, rules: Vec::new() }
    }
}

impl Role {
    /// The rules in the order in which they decide.
    pub fn rules(&self) -> &[RoleRule] {
        &self.rules
    }

    /// Replaces the rules. Of several with one kind and one filter, the first counts.
    pub fn set_rules(&mut self, rules: impl IntoIterator<Item = RoleRule>) {
        let mut seen = BTreeSet::new();
        let is_first = |rule: &RoleRule| seen.insert((rule.kind, rule.filter.clone()));
        self.rules = rules.into_iter().filter(is_first).collect();
        self.rules.sort_by_key(RoleRule::order);
    }

    /// Returns false, and changes nothing, if there is a rule of that kind for that filter.
    pub fn add_rule(&mut self, rule: RoleRule) -> bool {
        let is_new = !self.rules.iter().any(|it| it.kind == rule.kind && it.filter == rule.filter);
        if is_new {
            self.rules.insert(self.rules.partition_point(|it| it.order() <= rule.order()), rule);
        }
        is_new
    }

    /// Returns whether there was such a rule.
    pub fn remove_rule(&mut self, kind: RuleKind, filter: &str) -> bool {
        let found = self.rules.iter().position(|it| it.kind == kind && it.filter == filter);
        found.map(|at| self.rules.remove(at)).is_some()
    }

    pub(super) fn compile(&self) -> RuleSet {
        let mut set = RuleSet { denies_wildcards: !self.allows_wildcards, ..RuleSet::default() };
        for rule in &self.rules {
            let effect = Effect::always(rule.allows);
            let push_pattern = |list: &mut RuleList, filter: &str, syntax| {
                let pushed =
                    list.push_pattern(TopicFilter::from_checked(filter.as_bytes()), syntax, effect);
                debug_assert!(pushed.is_ok(), "a rule's placeholders are counted when it is made");
            };
            let (list, is_literal) = match rule.kind {
                RuleKind::PublishClientSend => (&mut set.write, false),
                RuleKind::PublishClientReceive => (&mut set.read, false),
                RuleKind::SubscribeLiteral => (&mut set.subscribe, true),
                RuleKind::SubscribePattern => (&mut set.subscribe, false),
                RuleKind::UnsubscribeLiteral => (&mut set.unsubscribe, true),
                RuleKind::UnsubscribePattern => (&mut set.unsubscribe, false),
            };
            match is_literal {
                true => {
                    list.push_literal(TopicFilter::from_checked(rule.filter.as_bytes()), effect)
                }
                false => push_pattern(list, &rule.filter, RuleSyntax::WholeLevels),
            }
            if let Some((filter, syntax)) = rule.subscribable() {
                push_pattern(&mut set.subscribable, filter, syntax);
            }
        }
        set
    }
}

/// What a known user or an anonymous client may do where no role decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DefaultAccess {
    /// To publish.
    pub send: bool,
    /// To be sent a message, if the roles or the defaults allow subscribing to it.
    pub receive: bool,
    /// To subscribe.
    pub subscribe: bool,
    /// To unsubscribe.
    pub unsubscribe: bool,
}
