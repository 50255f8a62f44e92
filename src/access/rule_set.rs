//! Rules of which the first that matches decides, as roles and tokens have them.
//!
//! Neighbouring rules with the same effect share one [`RuleTree`]. So a check costs by how often
//! the rules change between allowing and denying, and not by how many they are.

use std::collections::BTreeSet;

use super::rule_tree::{PatternValues, RuleSyntax, RuleTree, Rulings, TooManyPlaceholders};
use crate::codec::QoS;
use crate::topic::{TopicFilter, TopicName};

/// What a client asks to do.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// To publish.
    Write(TopicName<'a>, PublishFlags),
    /// To be sent a message.
    Read(TopicName<'a>),
    /// To subscribe at this QoS.
    Subscribe(TopicFilter<'a>, QoS),
    /// To unsubscribe.
    Unsubscribe(TopicFilter<'a>),
}

impl<'a> Operation<'a> {
    /// Whether the topic or the filter is under `$CONTROL`, which only a rule that names it allows.
    #[inline]
    pub fn is_control(self) -> bool {
        self.subject().starts_with(b"$CONTROL")
    }

    #[inline]
    fn subject(self) -> &'a [u8] {
        match self {
            Self::Write(topic, _) | Self::Read(topic) => topic.as_bytes(),
            Self::Subscribe(filter, _) | Self::Unsubscribe(filter) => filter.as_bytes(),
        }
    }
}

/// What a rule may ask of a publish besides its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishFlags {
    /// The QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
}

/// The rules of one role or one login.
#[derive(Clone, Debug, Default)]
pub(super) struct RuleSet {
    pub(super) write: RuleList,
    pub(super) read: RuleList,
    pub(super) subscribe: RuleList,
    pub(super) unsubscribe: RuleList,
    /// The topics that `subscribe` lets a client have, for a role that has no rule to `read` them.
    pub(super) subscribable: RuleList,
    /// Whether every subscription with a wildcard is denied, whatever the rules say.
    pub(super) denies_wildcards: bool,
}

impl RuleSet {
    /// `None` if no rule matches.
    #[inline]
    pub(super) fn decide(&self, operation: Operation<'_>, names: &PatternValues) -> Option<bool> {
        let subject = operation.subject();
        let has_wildcard = || memchr::memchr2(b'+', b'#', subject).is_some();
        let (list, qos, retain) = match operation {
            Operation::Write(_, flags) => (&self.write, flags.qos, flags.retain),
            Operation::Read(_) => (&self.read, QoS::AtMostOnce, false),
            Operation::Subscribe(..) if self.denies_wildcards && has_wildcard() => {
                return Some(false);
            }
            Operation::Subscribe(_, qos) => (&self.subscribe, qos, false),
            Operation::Unsubscribe(_) => (&self.unsubscribe, QoS::AtMostOnce, false),
        };
        list.decide(subject, qos, retain, names)
    }

    /// Whether the rules for subscribing allow or deny the filters that match a topic.
    #[inline]
    pub(super) fn is_subscribable(
        &self,
        topic: TopicName<'_>,
        names: &PatternValues,
    ) -> Option<bool> {
        self.subscribable.decide(topic.as_bytes(), QoS::AtMostOnce, false, names)
    }

    /// The most trees that one check walks.
    pub(super) fn most_groups(&self) -> usize {
        self.lists().map(|list| list.0.len()).max().unwrap_or(0)
    }

    /// About how much memory the rules take.
    pub(super) fn footprint(&self) -> usize {
        let size = |group: &RuleGroup| {
            let literals = group.literals.iter().map(|it| it.len() + 48).sum::<usize>();
            size_of::<RuleGroup>() + group.patterns.footprint() + literals
        };
        size_of::<Self>() + self.lists().flat_map(|list| &list.0).map(size).sum::<usize>()
    }

    fn lists(&self) -> impl Iterator<Item = &RuleList> {
        [&self.write, &self.read, &self.subscribe, &self.unsubscribe, &self.subscribable]
            .into_iter()
    }
}

/// What a rule does when its topic matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Effect {
    pub(super) allows: bool,
    /// Whether the rule applies at each QoS.
    pub(super) qos: [bool; 3],
    /// The only RETAIN flag that the rule applies to.
    pub(super) retain: Option<bool>,
}

impl Effect {
    pub(super) fn always(allows: bool) -> Self {
        Self { allows, qos: [true; 3], retain: None }
    }

    #[inline]
    fn applies_to(self, qos: QoS, retain: bool) -> bool {
        self.qos[qos as usize] && self.retain.is_none_or(|wanted| wanted == retain)
    }
}

/// The rules for one kind of [`Operation`], in order.
#[derive(Clone, Debug, Default)]
pub(super) struct RuleList(Vec<RuleGroup>);

#[derive(Clone, Debug)]
struct RuleGroup {
    effect: Effect,
    patterns: RuleTree,
    literals: BTreeSet<Box<[u8]>>,
}

impl RuleList {
    #[inline]
    fn decide(
        &self,
        subject: &[u8],
        qos: QoS,
        retain: bool,
        names: &PatternValues,
    ) -> Option<bool> {
        let mut groups = self.0.iter().filter(|group| group.effect.applies_to(qos, retain));
        groups.find_map(|group| match group.literals.contains(subject) {
            true => Some(group.effect.allows),
            false => group.patterns.decide(subject, Rulings::READ, names),
        })
    }

    /// Adds a rule for all that `filter` matches.
    pub(super) fn push_pattern(
        &mut self,
        filter: TopicFilter<'_>,
        syntax: RuleSyntax,
        effect: Effect,
    ) -> Result<(), TooManyPlaceholders> {
        let rulings = if effect.allows { Rulings::READ } else { Rulings::DENY };
        self.last_with(effect).patterns.insert(filter, syntax, rulings)
    }

    /// Adds a rule for exactly this text.
    pub(super) fn push_literal(&mut self, filter: TopicFilter<'_>, effect: Effect) {
        self.last_with(effect).literals.insert(filter.as_bytes().into());
    }

    fn last_with(&mut self, effect: Effect) -> &mut RuleGroup {
        if self.0.last().is_none_or(|group| group.effect != effect) {
            let (patterns, literals) = Default::default();
            self.0.reserve_exact(1);
            self.0.push(RuleGroup { effect, patterns, literals });
        }
        self.0.last_mut().expect("the list has just been given a group")
    }
}
