//! The fields that the file and the commands have in common. The words of each fault are
//! Mosquitto's, since its tools show them and scripts compare them.

use serde_json::Value;

use crate::access::users::{DefaultAccess, Description, Ranking, RoleRule, RuleKind};
use crate::text;

const MAX_PRIORITY: i64 = 100_000;

pub(super) const RULE_KINDS: [(&str, RuleKind); 6] = [
    ("publishClientSend", RuleKind::PublishClientSend),
    ("publishClientReceive", RuleKind::PublishClientReceive),
    ("subscribeLiteral", RuleKind::SubscribeLiteral),
    ("subscribePattern", RuleKind::SubscribePattern),
    ("unsubscribeLiteral", RuleKind::UnsubscribeLiteral),
    ("unsubscribePattern", RuleKind::UnsubscribePattern),
];

/// What Mosquitto calls a kind of rule.
#[cfg(feature = "admin")]
pub(crate) fn rule_kind_name(kind: RuleKind) -> &'static str {
    RULE_KINDS.iter().find(|(_, other)| *other == kind).map_or("", |(name, _)| name)
}

/// Each kind of default access, with its name.
pub(super) fn default_kinds(defaults: &mut DefaultAccess) -> [(&'static str, &mut bool); 4] {
    let DefaultAccess { send, receive, subscribe, unsubscribe } = defaults;
    [
        ("publishClientSend", send),
        ("publishClientReceive", receive),
        ("subscribe", subscribe),
        ("unsubscribe", unsubscribe),
    ]
}

/// What is wrong with a command, or with an entry of the file.
pub(super) type Fault = String;

/// The kinds of name.
#[derive(Clone, Copy)]
pub(super) enum Named {
    User,
    Group,
    Role,
}

impl Named {
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::User => "username",
            Self::Group => "groupname",
            Self::Role => "rolename",
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::User => "Username",
            Self::Group => "Group name",
            Self::Role => "Role name",
        }
    }
}

/// A JSON object. Its keys are read without regard to case, which Mosquitto's own files rely on.
/// A field that is `null` counts as missing.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a Value);

impl<'a> Fields<'a> {
    pub(super) fn get(self, key: &str) -> Option<&'a Value> {
        let mut fields = self.0.as_object()?.iter();
        let found = fields.find(|(other, _)| other.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value).filter(|value| !value.is_null())
    }

    pub(super) fn text(self, key: &str) -> Result<&'a str, Fault> {
        self.get(key).and_then(Value::as_str).ok_or_else(|| format!("Invalid/missing {key}"))
    }

    pub(super) fn optional_text(self, key: &str) -> Result<Option<&'a str>, Fault> {
        self.get(key).map(|_| self.text(key)).transpose()
    }

    pub(super) fn flag(self, key: &str) -> Result<Option<bool>, Fault> {
        self.get(key).map(|it| it.as_bool().ok_or_else(|| format!("Invalid {key}"))).transpose()
    }

    pub(super) fn integer(self, key: &str) -> Option<i64> {
        self.get(key)?.as_f64().map(|number| number as i64)
    }

    /// The objects of a list, or `None` if there is no such field.
    pub(super) fn list(self, key: &str) -> Result<Option<impl Iterator<Item = Self>>, Fault> {
        let items =
            |value: &'a Value| value.as_array().ok_or_else(|| format!("'{key}' not an array"));
        Ok(self.get(key).map(items).transpose()?.map(|items| items.iter().map(Self)))
    }

    pub(super) fn name(self, kind: Named) -> Result<&'a str, Fault> {
        let name = self.text(kind.key())?;
        let is_valid = name.is_empty() || text::is_name(name);
        is_valid.then_some(name).ok_or_else(|| format!("{} not valid UTF-8", kind.title()))
    }

    /// A name for something that is being made.
    pub(super) fn new_name(self, kind: Named) -> Result<&'a str, Fault> {
        Some(self.name(kind)?)
            .filter(|it| !it.is_empty())
            .ok_or_else(|| format!("Empty {}", kind.key()))
    }

    /// The client id, where an empty one stands for none.
    pub(super) fn client_id(self, label: &str) -> Result<Option<String>, Fault> {
        let id = self.optional_text("clientid").map_err(|_| format!("Invalid/missing {label}"))?;
        match id.filter(|id| !id.is_empty()) {
            Some(id) if !text::is_name(id) => Err("Client ID not valid UTF-8".into()),
            id => Ok(id.map(Into::into)),
        }
    }

    /// Replaces the parts of a description that are given.
    pub(super) fn describe(self, description: &mut Description) -> Result<(), Fault> {
        let Description { name, text } = description;
        for (key, part) in [("textname", name), ("textdescription", text)] {
            *part = self.optional_text(key)?.map(Into::into).or(part.take());
        }
        Ok(())
    }

    /// The priority of a role or a group.
    pub(super) fn rank(self) -> i32 {
        self.priority().unwrap_or(Ranking::DEFAULT_PRIORITY)
    }

    fn priority(self) -> Option<i32> {
        self.integer("priority").map(|it| it.clamp(-MAX_PRIORITY, MAX_PRIORITY) as i32)
    }

    /// A list of names with priorities, or `None` if there is no such field.
    pub(super) fn ranking(self, key: &str, kind: Named) -> Result<Option<Ranking>, Fault> {
        let Some(items) = self.list(key)? else { return Ok(None) };
        let invalid = |_| format!("'{key}' contains an object with an invalid '{}'", kind.key());
        let entries = items.map(|item| Ok((item.name(kind).map_err(invalid)?, item.rank())));
        entries.collect::<Result<_, _>>().map(Some)
    }

    /// The rule that these fields make up.
    pub(super) fn rule(self) -> Result<RoleRule, Fault> {
        let wanted = self.text("acltype")?;
        let kind = RULE_KINDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let (&(_, kind), topic) = (kind.ok_or("Unknown acltype")?, self.text("topic")?);
        if !text::is_valid(topic.as_bytes()) {
            return Err("Topic not valid UTF-8".into());
        }
        let (priority, allows) =
            (self.priority().unwrap_or(0), self.flag("allow")?.unwrap_or(false));
        RoleRule::new(kind, topic, priority, allows).ok_or_else(|| "Invalid ACL topic".into())
    }

    /// The rules under `acls`, or `None` if there is no such field.
    pub(super) fn rules(self) -> Result<Option<Vec<RoleRule>>, Fault> {
        self.list("acls")?.map(|items| items.map(Self::rule).collect()).transpose()
    }
}
