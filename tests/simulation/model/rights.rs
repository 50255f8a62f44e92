//! Who may read and write what, now and at each earlier moment.

use std::fmt::Write;

use serde_json::{Value, json};

use super::Tick;
use crate::cast::{Role, TOPICS};
use crate::support::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Right {
    Read,
    Write,
}

/// What is denied, by client and topic.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rights(Vec<(Right, usize, usize)>, usize);

impl Rights {
    pub(super) fn all(clients: usize) -> Self {
        Self(Vec::new(), clients)
    }

    pub(crate) fn changed(&self, dice: &mut Dice) -> Self {
        let (mut denied, clients) = (self.0.clone(), self.1);
        denied.retain(|_| dice.one_in(2));
        for _ in 0..dice.below(2 * clients) {
            let right = dice.pick(&[Right::Read, Right::Read, Right::Write]);
            denied.push((right, dice.below(clients), dice.below(TOPICS.len())));
        }
        Self(denied, clients)
    }

    pub(crate) fn file(&self, roles: &[Role]) -> String {
        let mut file = String::new();
        for (client, role) in roles.iter().enumerate() {
            writeln!(file, "user {}", role.name).unwrap();
            for (topic, name) in TOPICS.iter().enumerate() {
                let word = match [Right::Read, Right::Write].map(|it| self.allow(it, client, topic))
                {
                    [true, true] => "readwrite",
                    [true, false] => "read",
                    [false, true] => "write",
                    [false, false] => "deny",
                };
                writeln!(file, "topic {word} {name}").unwrap();
            }
        }
        file
    }

    /// The rules of one client's role.
    pub(crate) fn acls(&self, client: usize) -> Value {
        let kinds = [("publishClientReceive", Right::Read), ("publishClientSend", Right::Write)];
        let rules = kinds.into_iter().flat_map(|(kind, right)| {
            TOPICS.iter().enumerate().map(move |(topic, name)| {
                json!({ "acltype": kind, "topic": name, "allow": self.allow(right, client, topic) })
            })
        });
        rules.collect()
    }

    pub(super) fn allow(&self, right: Right, client: usize, topic: usize) -> bool {
        !self.0.contains(&(right, client, topic))
    }
}

/// Each set of rights, with when it came into force.
pub(super) struct Record(pub(super) Vec<(Tick, Rights)>);

impl Record {
    pub(super) fn now(&self) -> &Rights {
        &self.0[self.0.len() - 1].1
    }

    /// Whether the right was held at some moment between these.
    pub(super) fn ever(
        &self,
        right: Right,
        client: usize,
        topic: usize,
        from: Tick,
        to: Tick,
    ) -> bool {
        self.between(from, to).any(|rights| rights.allow(right, client, topic))
    }

    pub(super) fn always_since(
        &self,
        right: Right,
        client: usize,
        topic: usize,
        from: Tick,
    ) -> bool {
        self.between(from, Tick::MAX).all(|rights| rights.allow(right, client, topic))
    }

    fn between(&self, from: Tick, to: Tick) -> impl Iterator<Item = &Rights> {
        let first = self.0.partition_point(|it| it.0 <= from) - 1;
        self.0[first..].iter().take_while(move |it| it.0 <= to).map(|it| &it.1)
    }
}
