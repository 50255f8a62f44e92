//! The permissions that come with a login, and their two forms in JSON, which are EMQX's.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rule_set::{Effect, Operation, RuleList, RuleSet};
use super::rule_tree::{MAX_PLACEHOLDERS, PatternValues, RuleSyntax};
use crate::codec::QoS;
use crate::topic::TopicFilter;

const MAX_RULES: usize = 1000;
/// How often the rules for one action may change their effect. A check walks a tree for each.
const MAX_GROUPS: usize = 100;
/// The rules are stored with their session, each time that it connects or leaves.
const MAX_BYTES: usize = 256 * 1024;
/// The stored form of [`TopicRules::everything`], which is no list of rules.
const EVERYTHING: &str = "\"all\"";

/// What one client may publish and subscribe to. The first rule that matches decides, and what
/// none matches is denied. A client is sent only messages that it could subscribe to.
///
/// ```
/// use culex::login::{Action, Rule, TopicRules};
///
/// let rules = TopicRules::new([
///     Rule::deny(Action::Publish, "devices/${username}/config"),
///     Rule::allow(Action::All, "devices/${username}/#"),
/// ])?;
/// # Ok::<(), culex::login::RuleError>(())
/// ```
#[derive(Clone, Debug)]
pub struct TopicRules {
    /// `None` allows everything.
    compiled: Option<RuleSet>,
    json: Box<str>,
}

/// One rule of [`TopicRules`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    permission: Permission,
    action: Action,
    topic: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    qos: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retain: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Permission {
    Allow,
    Deny,
}

/// What a [`Rule`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Publishing, which includes a will.
    #[serde(alias = "pub")]
    Publish,
    /// Subscribing, and being sent messages.
    #[serde(alias = "sub")]
    Subscribe,
    /// Both.
    #[serde(alias = "pubsub")]
    All,
}

/// Why rules cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RuleError(String);

/// The older form in JSON, which can only allow.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllowLists {
    r#pub: Vec<String>,
    sub: Vec<String>,
    all: Vec<String>,
}

impl Rule {
    /// Allows an action on the topics that a filter matches. In the filter, `${clientid}` and
    /// `${username}` stand for the client's names. After `eq ` the rest is taken literally.
    pub fn allow(action: Action, filter: impl Into<String>) -> Self {
        Self {
            permission: Permission::Allow,
            action,
            topic: filter.into(),
            qos: None,
            retain: None,
        }
    }

    /// The opposite of [`allow`](Self::allow).
    pub fn deny(action: Action, filter: impl Into<String>) -> Self {
        Self { permission: Permission::Deny, ..Self::allow(action, filter) }
    }

    /// The same rule, for these levels of QoS only.
    #[must_use]
    pub fn at_qos(self, levels: impl IntoIterator<Item = QoS>) -> Self {
        Self { qos: Some(levels.into_iter().map(|qos| qos as u8).collect()), ..self }
    }

    /// The same rule, only for publishes with this RETAIN flag.
    #[must_use]
    pub fn with_retain(self, retain: bool) -> Self {
        Self { retain: Some(retain), ..self }
    }

    fn effect(&self) -> Result<Effect, String> {
        if self.qos.iter().flatten().any(|&level| level > 2) {
            return Err("a QoS is above 2".into());
        }
        let qos = [0, 1, 2].map(|level| self.qos.as_ref().is_none_or(|it| it.contains(&level)));
        Ok(Effect { allows: self.permission == Permission::Allow, qos, retain: self.retain })
    }

    fn add_to(&self, rules: &mut RuleSet) -> Result<(), String> {
        let (effect, literal) = (self.effect()?, self.topic.strip_prefix("eq "));
        let text = literal.unwrap_or(&self.topic);
        let filter = TopicFilter::new(text.as_bytes()).map_err(|error| error.to_string())?;
        let is_known = |rest: &str| rest.starts_with("clientid}") || rest.starts_with("username}");
        if literal.is_none() && !text.split("${").skip(1).all(is_known) {
            return Err("the only placeholders are ${clientid} and ${username}".into());
        }
        let syntax = if literal.is_some() { RuleSyntax::Topic } else { RuleSyntax::Braces };
        let push = |list: &mut RuleList, is_literal: bool, effect| match is_literal {
            true => {
                list.push_literal(filter, effect);
                Ok(())
            }
            false => list.push_pattern(filter, syntax, effect).map_err(|_| {
                format!("the filter has more than {MAX_PLACEHOLDERS} wildcards and placeholders")
            }),
        };
        if self.action != Action::Subscribe {
            push(&mut rules.write, literal.is_some(), effect)?;
        }
        if self.action != Action::Publish {
            push(&mut rules.subscribe, literal.is_some(), Effect { retain: None, ..effect })?;
            // A message is sent if some subscription to it could be allowed. So to deny one filter,
            // or one QoS, withholds nothing that another may bring.
            if effect.allows && effect.qos != [false; 3] {
                push(&mut rules.read, false, Effect::always(true))?;
            } else if effect.qos == [true; 3] {
                push(&mut rules.read, literal.is_some(), Effect::always(false))?;
            }
        }
        Ok(())
    }
}

impl TopicRules {
    /// Compiles up to 1,000 rules.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Result<Self, RuleError> {
        let rules: Vec<_> = rules.into_iter().take(MAX_RULES + 1).collect();
        let json = serde_json::to_string(&rules).map_err(RuleError::of)?;
        if rules.len() > MAX_RULES || json.len() > MAX_BYTES {
            return Err(RuleError(format!("the limit is {MAX_RULES} rules, of {MAX_BYTES} bytes")));
        }
        let mut compiled = RuleSet::default();
        for (rule, number) in rules.iter().zip(1..) {
            rule.add_to(&mut compiled).map_err(|why| RuleError(format!("rule {number}: {why}")))?;
        }
        if compiled.most_groups() > MAX_GROUPS {
            return Err(RuleError(format!(
                "neighbouring rules differ in permission, QoS or retain over {MAX_GROUPS} times"
            )));
        }
        Ok(Self { compiled: Some(compiled), json: json.into() })
    }

    /// A superuser's rules, which allow every topic but the broker's own.
    pub fn everything() -> Self {
        Self { compiled: None, json: EVERYTHING.into() }
    }

    /// Reads an `acl` in either of EMQX's forms: a list of rules, or an object with the lists
    /// `pub`, `sub` and `all`. A field that is not understood is an error, since it may have been
    /// meant to narrow a rule.
    pub fn from_json(acl: &Value) -> Result<Self, RuleError> {
        if acl.is_array() {
            return Self::new(Vec::<Rule>::deserialize(acl).map_err(RuleError::of)?);
        }
        let AllowLists { r#pub, sub, all } = AllowLists::deserialize(acl).map_err(RuleError::of)?;
        let lists = [(Action::Publish, r#pub), (Action::Subscribe, sub), (Action::All, all)];
        Self::new(lists.into_iter().flat_map(|(action, filters)| {
            filters.into_iter().map(move |filter| Rule::allow(action, filter))
        }))
    }

    /// The rules as a store has them.
    pub(crate) fn to_stored(&self) -> &[u8] {
        self.json.as_bytes()
    }

    /// Takes back what [`to_stored`](Self::to_stored) gave. Rules that cannot be read allow nothing.
    pub(crate) fn from_stored(json: &[u8]) -> Self {
        if json == EVERYTHING.as_bytes() {
            return Self::everything();
        }
        let rules =
            serde_json::from_slice::<Vec<Rule>>(json).ok().and_then(|it| Self::new(it).ok());
        rules.unwrap_or_else(|| Self { compiled: Some(RuleSet::default()), json: "[]".into() })
    }

    /// Whether the client with these names may do something.
    #[doc(hidden)]
    #[inline]
    pub fn allows(&self, operation: Operation<'_>, names: &PatternValues) -> bool {
        match (&self.compiled, operation) {
            (_, Operation::Unsubscribe(_)) => true,
            (Some(rules), _) => rules.decide(operation, names).unwrap_or(false),
            (None, _) => !operation.is_control(),
        }
    }

    /// About how much memory the rules take.
    pub(crate) fn footprint(&self) -> usize {
        self.json.len() + self.compiled.as_ref().map_or(0, RuleSet::footprint)
    }
}

impl PartialEq for TopicRules {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Eq for TopicRules {}

impl RuleError {
    fn of(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}
