//! ACL filters compiled to a radix tree, so that a check costs by the topic and not by the rules.
//!
//! The tree works on bytes and not on levels, since `%c` and `%u` may stand inside a level. Every
//! client that the rules apply to shares one tree, and the client's names are compared as the walk
//! meets them.

use std::ops::{BitAnd, BitOr, BitOrAssign};

use smallvec::SmallVec;

use crate::topic::TopicFilter;

/// A walk recurses once for each `+`, `%c` and `%u` of a filter, so this bounds its stack.
pub(super) const MAX_PLACEHOLDERS: usize = 256;

/// A set of what rules can say: allow reading, allow writing, and deny.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rulings(u8);

impl Rulings {
    pub(super) const NONE: Self = Self(0);
    pub(super) const READ: Self = Self(1);
    pub(super) const WRITE: Self = Self(2);
    pub(super) const READ_WRITE: Self = Self(3);
    pub(super) const DENY: Self = Self(4);
}

/// A set of filters, each with its access.
#[derive(Clone, Debug)]
pub(super) struct RuleTree {
    /// The first node is the root, whose text is empty.
    nodes: Vec<RuleNode>,
    /// What the filter `#` says.
    everywhere: Rulings,
}

#[derive(Clone, Debug, Default)]
struct RuleNode {
    /// The text that the topic must go on with, after the placeholder if one leads here.
    text: SmallVec<[u8; 16]>,
    /// What the filters that end here say.
    exactly: Rulings,
    /// What the filters that end here with `/#` say.
    and_below: Rulings,
    /// What all the filters at and below this node say. A walk turns back where none of that
    /// matters.
    within: Rulings,
    /// The children that go on with text, by its first byte.
    texts: SmallVec<[(u8, u32); 2]>,
    /// The children that go on with each kind of [`Placeholder`].
    placeholders: SmallVec<[(Placeholder, u32); 2]>,
}

/// A part of a filter that is not fixed text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placeholder {
    Level,
    ClientId,
    Username,
}

/// What stands for a client's id and user name in a filter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RuleSyntax {
    /// Nothing does.
    Topic,
    /// `%c` and `%u` do.
    Pattern,
    /// `%c` and `%u` do where they fill a level.
    WholeLevels,
    /// `${clientid}` and `${username}` do.
    Braces,
}

/// What fills `%c` and `%u`.
#[derive(Clone, Debug, Default)]
pub struct PatternValues {
    pub(super) client_id: Option<PatternValue>,
    pub(super) username: Option<PatternValue>,
}

impl PatternValues {
    /// A client's names. One that could pass for a wildcard fills nothing.
    pub fn of(client_id: &str, username: Option<&str>) -> Self {
        let value = |name: &str| (!name.contains(['+', '#'])).then(|| PatternValue::new(name));
        Self { client_id: value(client_id), username: username.and_then(value) }
    }
}

/// A client's id or username.
#[derive(Clone, Debug)]
pub(super) struct PatternValue {
    text: Box<[u8]>,
    /// Whether a rule can allow access through this name. A name that is empty or holds `/` could
    /// reach into the topics of another client, so only `deny` applies to it.
    can_allow: bool,
}

impl PatternValue {
    pub(super) fn new(text: &str) -> Self {
        Self { text: text.as_bytes().into(), can_allow: !text.is_empty() && !text.contains('/') }
    }
}

/// A filter has more than [`MAX_PLACEHOLDERS`].
pub(super) struct TooManyPlaceholders;

impl RuleTree {
    pub(super) fn insert(
        &mut self,
        filter: TopicFilter<'_>,
        syntax: RuleSyntax,
        access: Rulings,
    ) -> Result<(), TooManyPlaceholders> {
        if filter.as_bytes() == b"#" {
            self.everywhere |= access;
            return Ok(());
        }
        let stem = filter.as_bytes().strip_suffix(b"/#");
        let whole = stem.unwrap_or(filter.as_bytes());
        let starting = |rest| Placeholder::starting(whole, rest, syntax);
        let mut rest = whole;
        let (mut at, mut placeholders) = (0, 0);
        loop {
            self.nodes[at].within |= access;
            let placeholder = starting(rest);
            if let Some((_, after)) = placeholder {
                placeholders += 1;
                rest = after;
            }
            let length = (0..rest.len()).find(|&i| starting(&rest[i..]).is_some());
            let text = &rest[..length.unwrap_or(rest.len())];
            at = match (placeholder, text) {
                _ if placeholders > MAX_PLACEHOLDERS => return Err(TooManyPlaceholders),
                (None, []) => break,
                (placeholder, text) => {
                    self.child(at, placeholder.map(|(placeholder, _)| placeholder), text)
                }
            };
            rest = &rest[self.nodes[at].text.len()..];
        }
        match stem {
            Some(_) => self.nodes[at].and_below |= access,
            None => self.nodes[at].exactly |= access,
        }
        Ok(())
    }

    /// The child through `placeholder` whose text starts `text`. A node is added or split if need
    /// be.
    fn child(&mut self, parent: usize, placeholder: Option<Placeholder>, text: &[u8]) -> usize {
        let new = self.nodes.len();
        let parent = &mut self.nodes[parent];
        let child = match placeholder {
            Some(placeholder) => find_or_link(&mut parent.placeholders, placeholder, new),
            None => find_or_link(&mut parent.texts, text[0], new),
        };
        let Some(node) = self.nodes.get_mut(child) else {
            self.nodes.push(RuleNode { text: text.into(), ..RuleNode::default() });
            return child;
        };
        let shared = node.text.iter().zip(text).take_while(|(a, b)| a == b).count();
        if let Some(&next) = node.text.get(shared) {
            let mut head = RuleNode {
                text: node.text.drain(..shared).collect(),
                within: node.within,
                ..RuleNode::default()
            };
            head.texts.push((next, new as u32));
            let tail = std::mem::replace(node, head);
            self.nodes.push(tail);
        }
        child
    }

    pub(super) fn is_empty(&self) -> bool {
        self.everywhere | self.nodes[0].within == Rulings::NONE
    }

    /// Whether any filter has this placeholder.
    pub(super) fn has(&self, placeholder: Placeholder) -> bool {
        self.nodes
            .iter()
            .flat_map(|node| &node.placeholders)
            .any(|&(other, _)| other == placeholder)
    }

    /// About how much memory the tree takes.
    pub(super) fn footprint(&self) -> usize {
        let texts = self.nodes.iter().map(|node| node.text.len()).sum::<usize>();
        self.nodes.capacity() * size_of::<RuleNode>() + texts
    }

    /// Whether the rules allow or deny `need` on `topic`, if they do either. Denial wins.
    ///
    /// `topic` may also be a filter. A rule then applies if it matches all that the filter does.
    #[inline]
    pub(super) fn decide(
        &self,
        topic: &[u8],
        need: Rulings,
        names: &PatternValues,
    ) -> Option<bool> {
        let is_reserved = topic.starts_with(b"$");
        let mut rulings = if is_reserved { Rulings::NONE } else { self.everywhere };
        // Once access is allowed, only a denial is worth looking for.
        let sought = if rulings & need == need { Rulings::DENY } else { Rulings::DENY | need };
        if self.nodes[0].within & sought != Rulings::NONE {
            rulings |= Walk { nodes: &self.nodes, is_reserved, names }.from(0, topic, sought);
        }
        let rulings = rulings & (need | Rulings::DENY);
        (rulings != Rulings::NONE).then_some(rulings == need)
    }
}

impl Default for RuleTree {
    fn default() -> Self {
        Self { nodes: vec![RuleNode::default()], everywhere: Rulings::NONE }
    }
}

fn find_or_link<K: PartialEq>(links: &mut SmallVec<[(K, u32); 2]>, key: K, new: usize) -> usize {
    if let Some((_, child)) = links.iter().find(|(other, _)| *other == key) {
        return *child as usize;
    }
    links.push((key, new as u32));
    new
}

impl Placeholder {
    /// The placeholder that starts the `rest` of a filter, and what follows it.
    fn starting<'a>(filter: &[u8], rest: &'a [u8], syntax: RuleSyntax) -> Option<(Self, &'a [u8])> {
        let spellings: [&[u8]; 2] = match syntax {
            _ if rest.starts_with(b"+") => return Some((Self::Level, &rest[1..])),
            RuleSyntax::Topic => return None,
            RuleSyntax::Pattern | RuleSyntax::WholeLevels => [b"%c", b"%u"],
            RuleSyntax::Braces => [b"${clientid}", b"${username}"],
        };
        let mut names = [Self::ClientId, Self::Username].into_iter().zip(spellings);
        let (name, after) =
            names.find_map(|(name, text)| Some((name, rest.strip_prefix(text)?)))?;
        let neighbours = [filter[..filter.len() - rest.len()].last(), after.first()];
        let fills_level = neighbours.iter().flatten().all(|&&byte| byte == b'/');
        (fills_level || syntax != RuleSyntax::WholeLevels).then_some((name, after))
    }
}

/// One topic's walk through a tree, which visits no node twice.
struct Walk<'a> {
    nodes: &'a [RuleNode],
    is_reserved: bool,
    names: &'a PatternValues,
}

impl Walk<'_> {
    /// Which of the `sought` rulings come from the filters at and below node `at` that match the
    /// `rest` of the topic.
    fn from(&self, mut at: u32, mut rest: &[u8], sought: Rulings) -> Rulings {
        let mut rulings = Rulings::NONE;
        loop {
            let node = &self.nodes[at as usize];
            if node.within & sought == Rulings::NONE {
                break;
            }
            let Some(after) = strip(rest, &node.text) else { break };
            rest = after;
            for &(placeholder, child) in &node.placeholders {
                // A filter must spell out the `$` of a reserved topic to allow it.
                let hidden = at == 0 && self.is_reserved;
                if let Some((after, can_allow)) = self.cross(placeholder, rest, hidden) {
                    let sought = if can_allow { sought } else { Rulings::DENY };
                    rulings |= self.from(child, after, sought);
                }
            }
            let Some(&next) = rest.first() else {
                rulings |= node.exactly | node.and_below;
                break;
            };
            if next == b'/' {
                rulings |= node.and_below;
            }
            match node.texts.iter().find(|&&(first, _)| first == next) {
                Some(&(_, child)) => at = child,
                None => break,
            }
        }
        rulings & sought
    }

    /// What follows `placeholder` in `rest`, if it matches, and whether the rules beyond it can
    /// allow access.
    fn cross<'t>(
        &self,
        placeholder: Placeholder,
        rest: &'t [u8],
        hidden: bool,
    ) -> Option<(&'t [u8], bool)> {
        let name = match placeholder {
            Placeholder::Level if hidden || rest == b"#" => return None,
            Placeholder::Level => {
                let end = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
                return Some((&rest[end..], true));
            }
            Placeholder::ClientId => self.names.client_id.as_ref()?,
            Placeholder::Username => self.names.username.as_ref()?,
        };
        Some((rest.strip_prefix(&*name.text)?, name.can_allow && !hidden))
    }
}

/// Like `strip_prefix`. Most texts are too short to repay a call to `memcmp`.
#[inline]
fn strip<'t>(topic: &'t [u8], text: &[u8]) -> Option<&'t [u8]> {
    let (head, rest) = topic.split_at_checked(text.len())?;
    head.iter().zip(text).all(|(a, b)| a == b).then_some(rest)
}

impl BitOr for Rulings {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Rulings {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Rulings {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
