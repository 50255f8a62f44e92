//! An ACL file, and what it lets one client read and write.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::directive::Directive;
use super::rule_tree::{
    MAX_PLACEHOLDERS, PatternValue, PatternValues, Placeholder, RuleSyntax, RuleTree, Rulings,
};
use crate::lines::{self, LineError};
use crate::topic::TopicName;

/// The compiled rules of an ACL file.
#[derive(Clone)]
pub struct Acl {
    /// The `topic` lines above the first `user`, which are for clients with no username.
    anonymous: Arc<RuleTree>,
    users: HashMap<Box<[u8]>, Arc<RuleTree>>,
    patterns: Arc<RuleTree>,
    /// Whether any pattern has `%c`, and whether any has `%u`. A name that no pattern uses is not
    /// kept for each client.
    uses_client_id: bool,
    uses_username: bool,
}

impl Acl {
    /// Reads a file, and gives warnings with it. Any line that is not understood refuses the file,
    /// since it may have been meant to deny.
    pub fn parse(bytes: &[u8]) -> Result<(Self, Vec<LineError>), Vec<LineError>> {
        let (mut warnings, mut errors) = (Vec::new(), Vec::new());
        let (mut anonymous, mut patterns) = (RuleTree::default(), RuleTree::default());
        let mut users = HashMap::<_, RuleTree>::new();
        let mut block = &mut anonymous;

        for line in lines::split(bytes).map_err(|fault| vec![fault])? {
            let Some(content) = line.content() else { continue };
            match Directive::parse(content, |cause| warnings.push(line.fault(cause))) {
                Ok(Directive::User(name)) => block = users.entry(name).or_default(),
                Ok(Directive::Rule { syntax, access, filter }) => {
                    let tree = match syntax {
                        RuleSyntax::Topic => &mut *block,
                        _ => &mut patterns,
                    };
                    if tree.insert(filter, syntax, access).is_err() {
                        let cause = format!(
                            "a filter may hold +, %c and %u at most {MAX_PLACEHOLDERS} times"
                        );
                        errors.push(line.fault(cause));
                    }
                }
                Ok(Directive::Void) => {}
                Err(cause) => errors.push(line.fault(cause)),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }

        let acl = Self {
            anonymous: anonymous.into(),
            users: users.into_iter().map(|(name, tree)| (name.into(), tree.into())).collect(),
            uses_client_id: patterns.has(Placeholder::ClientId),
            uses_username: patterns.has(Placeholder::Username),
            patterns: patterns.into(),
        };
        Ok((acl, warnings))
    }

    /// What a client may do. The result shares the rules, and holds at most one copy of each name.
    pub fn permissions(&self, client_id: &str, username: Option<&str>) -> Permissions {
        let own = match username {
            Some(name) => self.users.get(name.as_bytes()),
            None => Some(&self.anonymous),
        };
        // Mosquitto gives no pattern to a client whose names could pass for wildcards.
        let is_wild = |name: &str| name.contains(['+', '#']);
        let gets_patterns =
            !self.patterns.is_empty() && !is_wild(client_id) && !username.is_some_and(is_wild);
        let patterns = gets_patterns.then(|| {
            let names = PatternValues {
                client_id: self.uses_client_id.then(|| PatternValue::new(client_id)),
                username: username.filter(|_| self.uses_username).map(PatternValue::new),
            };
            Box::new(Patterns { rules: self.patterns.clone(), names })
        });
        Permissions { own: own.cloned(), patterns }
    }
}

impl fmt::Debug for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acl").field("users", &self.users.len()).finish_non_exhaustive()
    }
}

/// The rules for one client. The default allows nothing.
///
/// The client's own `topic` lines decide first, so one that allows beats a `pattern deny`. Then
/// patterns decide. Within each kind `deny` wins, and what no rule allows is denied.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    own: Option<Arc<RuleTree>>,
    patterns: Option<Box<Patterns>>,
}

#[derive(Clone, Debug)]
struct Patterns {
    rules: Arc<RuleTree>,
    names: PatternValues,
}

impl Permissions {
    /// Whether a message on `topic` may be delivered to the client.
    #[inline]
    pub fn may_read(&self, topic: TopicName<'_>) -> bool {
        self.allows(topic, Rulings::READ)
    }

    /// Whether the client may publish to `topic`.
    #[inline]
    pub fn may_write(&self, topic: TopicName<'_>) -> bool {
        self.allows(topic, Rulings::WRITE)
    }

    fn allows(&self, topic: TopicName<'_>, need: Rulings) -> bool {
        const NO_NAMES: &PatternValues = &PatternValues { client_id: None, username: None };
        let topic = topic.as_bytes();
        let by_own = self.own.as_ref().and_then(|rules| rules.decide(topic, need, NO_NAMES));
        let by_pattern = || {
            let Patterns { rules, names } = self.patterns.as_deref()?;
            rules.decide(topic, need, names)
        };
        by_own.or_else(by_pattern).unwrap_or(false)
    }
}
