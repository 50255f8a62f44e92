//! Many names, matched against one filter by a walk that can be paused.

use std::hash::BuildHasher;

use super::edges::Edges;
use super::level::{Label, Level, Levels};
use super::nodes::{HashedLevel, Node, Nodes};
use super::{TopicFilter, TopicName};
use crate::arena::{Arena, Id};

type NodeId = Id<Node<NameLinks>>;

/// A map from names to values whose matches for a filter are read one step at a time.
///
/// Every node but the root has a value, a child or a paused [`Cursor`]: others are pruned at
/// once. Siblings are walked oldest first, which tells a client nothing about the hash function.
///
/// A value gives its own name as bytes.
pub struct NameTree<T> {
    nodes: Nodes<NameLinks>,
    values: Arena<T>,
    /// The values by the hash of their whole names. Replacing a value then costs one look-up, and
    /// not one for each level.
    by_name: Edges<Id<T>>,
    hasher: foldhash::fast::RandomState,
}

#[derive(Default)]
struct NameLinks {
    first_child: Option<NodeId>,
    next: Option<NodeId>,
    /// The previous sibling. For the first child, this is the last child.
    previous: Option<NodeId>,
    value: Option<Id<()>>,
    cursors: u32,
}

/// A position in the walk over one filter's matches. Every cursor must end in [`NameTree::close`].
///
/// The tree may change between steps. A name that stays in it throughout is found exactly once.
#[derive(Debug)]
pub struct Cursor {
    levels: Box<[Label]>,
    node: NodeId,
    /// How many levels `node` is below the root.
    depth: usize,
    /// Whether the value at `node` has been dealt with.
    passed: bool,
}

/// Where [`NameTree::seek`] stopped.
#[derive(Debug, PartialEq, Eq)]
pub enum Step<T> {
    /// At a match, where the cursor stays until [`Cursor::pass`].
    Found(T),
    /// At the end of the steps allowed.
    Paused,
    /// After the last match.
    Done,
}

impl<T> Step<T> {
    /// The same step, with what was found changed.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Found(found) => Step::Found(change(found)),
            Self::Paused => Step::Paused,
            Self::Done => Step::Done,
        }
    }
}

impl<T: AsRef<[u8]>> NameTree<T> {
    const ROOT: NodeId = Nodes::<NameLinks>::ROOT;

    /// The value for a name.
    pub fn get(&self, name: TopicName<'_>) -> Option<&T> {
        self.find_value(name).1.map(|id| &self.values[id])
    }

    /// The hash of a name, and its value if it has one.
    #[inline]
    fn find_value(&self, name: TopicName<'_>) -> (u32, Option<Id<T>>) {
        let hash = self.hasher.hash_one(name.as_bytes()) as u32;
        (hash, self.by_name.find(hash, |id| self.values[id].as_ref() == name.as_bytes()))
    }

    fn find(&self, name: TopicName<'_>) -> Option<NodeId> {
        Levels::of(name.as_bytes())
            .try_fold(Self::ROOT, |node, level| self.nodes.child(node, self.nodes.key(level)))
    }

    /// Sets the value for a name, and returns the old one.
    #[inline]
    pub fn insert(&mut self, name: TopicName<'_>, value: T) -> Option<T> {
        debug_assert_eq!(value.as_ref(), name.as_bytes());
        match self.find_value(name) {
            (_, Some(id)) => return Some(std::mem::replace(&mut self.values[id], value)),
            (hash, None) => self.add_value(name, hash, value),
        }
        None
    }

    fn add_value(&mut self, name: TopicName<'_>, hash: u32, value: T) {
        let node = Levels::of(name.as_bytes()).fold(Self::ROOT, |node, level| {
            let key = self.nodes.key(level);
            self.nodes.child(node, key).unwrap_or_else(|| self.add_child(node, key))
        });
        let id = self.values.insert(value);
        self.nodes[node].links.value = Some(id.cast());
        self.by_name.insert(hash, id);
    }

    fn add_child(&mut self, parent: NodeId, key: HashedLevel<'_>) -> NodeId {
        let child = self.nodes.add_child(parent, key);
        let first = *self.nodes[parent].links.first_child.get_or_insert(child);
        if let Some(last) = self.nodes[first].links.previous.replace(child) {
            self.nodes[last].links.next = Some(child);
            self.nodes[child].links.previous = Some(last);
        }
        child
    }

    /// Removes a name, and the nodes that only it needed.
    pub fn remove(&mut self, name: TopicName<'_>) -> Option<T> {
        let (hash, id) = self.find_value(name);
        let (id, node) = (id?, self.find(name)?);
        self.by_name.remove(hash, id);
        self.nodes[node].links.value = None;
        self.prune(node);
        Some(self.values.remove(id))
    }

    fn prune(&mut self, mut id: NodeId) {
        while id != Self::ROOT
            && let NameLinks { first_child: None, value: None, cursors: 0, .. } =
                self.nodes[id].links
        {
            let Node { parent, links: NameLinks { next, previous, .. }, .. } =
                self.nodes.remove(id);
            let first = &mut self.nodes[parent].links.first_child;
            if *first == Some(id) {
                *first = next;
            } else if let Some(previous) = previous {
                self.nodes[previous].links.next = next;
            }
            if let Some(after) = next.or(self.nodes[parent].links.first_child) {
                self.nodes[after].links.previous = previous;
            }
            id = parent;
        }
    }

    /// Starts a walk over the names that match `filter`.
    pub fn open(&mut self, filter: TopicFilter<'_>) -> Cursor {
        self.nodes[Self::ROOT].links.cursors += 1;
        let levels = Levels::of(filter.as_bytes()).map(Label::new).collect();
        Cursor { levels, node: Self::ROOT, depth: 0, passed: true }
    }

    /// Moves to the next match, taking one from `steps` for each node on the way.
    pub fn seek(&mut self, cursor: &mut Cursor, steps: &mut usize) -> Step<&T> {
        self.seek_where(cursor, steps, |_| true)
    }

    /// Like [`seek`](Self::seek), passing over the values that are not `wanted`.
    pub fn seek_where(
        &mut self,
        cursor: &mut Cursor,
        steps: &mut usize,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Step<&T> {
        let start = cursor.node;
        let step = loop {
            if let Some(value) = self.nodes[cursor.node].links.value
                && !cursor.passed
                && cursor.ends_here()
                && !self.is_hidden(cursor)
                && wanted(&self.values[value.cast()])
            {
                break Step::Found(value);
            } else if *steps == 0 {
                break Step::Paused;
            }
            *steps -= 1;
            let Some((node, depth)) = self.successor(cursor) else { break Step::Done };
            (cursor.node, cursor.depth, cursor.passed) = (node, depth, false);
        };
        self.nodes[cursor.node].links.cursors += 1;
        self.release(start);
        step.map(|value| &self.values[value.cast()])
    }

    /// The next node, depth first, whose path agrees with the filter.
    fn successor(&self, cursor: &Cursor) -> Option<(NodeId, usize)> {
        let (mut id, mut depth) = (cursor.node, cursor.depth);
        let child = match cursor.level(depth) {
            Some(Level::PLUS | Level::HASH) => self.nodes[id].links.first_child,
            Some(level) => self.nodes.child(id, self.nodes.key(level)),
            None => None,
        };
        if let Some(child) = child.filter(|_| !self.is_hidden(cursor)) {
            return Some((child, depth + 1));
        }
        while depth > 0 {
            let node = &self.nodes[id];
            if let Some(next) = node.links.next.filter(|_| cursor.is_wild(depth - 1)) {
                return Some((next, depth));
            }
            (id, depth) = (node.parent, depth - 1);
        }
        None
    }

    /// A leading wildcard does not match a leading `$` [MQTT-4.7.2-1].
    fn is_hidden(&self, cursor: &Cursor) -> bool {
        cursor.depth == 1 && cursor.is_wild(0) && self.nodes[cursor.node].label.is_reserved()
    }

    /// Ends a walk.
    pub fn close(&mut self, cursor: Cursor) {
        self.release(cursor.node);
    }

    fn release(&mut self, node: NodeId) {
        self.nodes[node].links.cursors -= 1;
        self.prune(node);
    }

    /// A share of the values, for a sweep that is spread over many turns. `None` past the end.
    pub fn page(&self, number: usize) -> Option<impl Iterator<Item = &T>> {
        Some(self.values.page(number)?.map(|(_, value)| value))
    }

    /// The values in the order of storage, each with an index that stays the same while the value
    /// is in the tree.
    pub fn from(&self, place: usize) -> impl Iterator<Item = (usize, &T)> {
        self.values.from(place).map(|(id, value)| (id.index(), value))
    }

    /// The number of names.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are no names.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory the tree takes, without the values. The index counts as half full.
    pub fn footprint(&self) -> usize {
        self.nodes.footprint() + 18 * self.len()
    }
}

impl<T> Default for NameTree<T> {
    fn default() -> Self {
        Self {
            nodes: Nodes::new(),
            values: Arena::default(),
            by_name: Edges::new(),
            hasher: Default::default(),
        }
    }
}

impl Cursor {
    /// Marks the match that was just found as dealt with.
    pub fn pass(&mut self) {
        self.passed = true;
    }

    /// What the filter demands of the level below `depth`. A `#` goes on for ever.
    fn level(&self, depth: usize) -> Option<Level<'_>> {
        let last = self.levels.last().map(Label::level);
        self.levels.get(depth).map(Label::level).or(last.filter(|&last| last == Level::HASH))
    }

    fn is_wild(&self, depth: usize) -> bool {
        matches!(self.level(depth), Some(Level::PLUS | Level::HASH))
    }

    fn ends_here(&self) -> bool {
        matches!(self.level(self.depth), None | Some(Level::HASH))
    }
}
