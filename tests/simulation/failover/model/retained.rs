//! Which retained message a topic may have, and who must have had it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Branch, CLIENTS, Model, Purpose, Sent, Topic};

impl Model {
    pub(crate) fn deliver_retained(&mut self, client: usize, number: usize) {
        let Sent { topic: Topic { branch, level }, purpose, .. } = self.sent[number];
        let before = self.interest(client, branch).retained_before;
        let before = before.expect("only a SUBSCRIBE brings one")[usize::from(level)];
        assert_eq!(purpose, Purpose::Retain, "#{number} comes as a retained message");
        // From another shard the previous value may come first, and then the new one live.
        let is_near = matches!(branch, Branch::Client(it) if self.homes[it] == self.homes[client]);
        assert!(
            !is_near || Some(number) >= before,
            "client {client} gets #{number}, retained before {before:?}"
        );
        self.sessions[client].replayed.insert(number);
    }

    /// A topic whose retained message a client lacks, given that the topic has one publisher, and
    /// that the client has subscribed to everything after the last publish.
    pub(crate) fn missing_retained(&self, client: usize) -> Option<Topic> {
        let replayed = &self.sessions[client].replayed;
        let is_missing = |&(&topic, &last): &(&Topic, &usize)| {
            let deletes = |it: &Sent| (it.topic, it.purpose) == (topic, Purpose::Unretain);
            !replayed.iter().any(|&number| self.sent[number].topic == topic)
                && !self.sent[last..].iter().any(deletes)
        };
        self.retained.iter().find(is_missing).map(|(&topic, _)| topic)
    }

    /// Checks the retained messages that the shards have settled on, which `found` has by topic.
    pub(crate) fn check_retained(&self, found: &BTreeMap<String, usize>, clocks_agree: bool) {
        let writes = || self.sent.iter().enumerate().filter(|(_, it)| it.is_retained_write());
        for topic in BTreeSet::from_iter(writes().map(|(_, sent)| sent.topic)) {
            let writes = || writes().filter(|(_, sent)| sent.topic == topic);
            let value = found.get(&topic.to_string()).copied();
            let explains = |&(number, sent): &(usize, &Sent)| {
                value.map_or(sent.purpose == Purpose::Unretain, |value| value == number)
                    && !writes().any(|later| self.outdates(later, (number, sent), clocks_agree))
            };
            let may_be_untouched = value.is_none() && !self.retained.contains_key(&topic);
            assert!(may_be_untouched || writes().any(|it| explains(&it)), "{topic} has {value:?}");
        }
    }

    /// Checks that each subscriber has had a topic's last retained message, live or as a retained
    /// one. Nothing is promised where a message at QoS 0 may have hidden it for a while.
    pub(crate) fn check_had(&self, number: usize) {
        let Topic { branch, level } = self.sent[number].topic;
        for client in (0..CLIENTS).filter(|&it| level > 0 && !branch.is_shared_by(it)) {
            let session = &self.sessions[client];
            let has_had = session.arrived.contains(&number) || session.replayed.contains(&number);
            let is_owed = self.subscribed_since(client, branch).is_some();
            assert!(has_had || !is_owed, "client {client} never gets the retained #{number}");
        }
    }

    /// Whether one write to a topic is sure to have replaced another.
    fn outdates(
        &self,
        (new_number, new): (usize, &Sent),
        (old_number, old): (usize, &Sent),
        clocks_agree: bool,
    ) -> bool {
        let is_ordered = new.publisher == old.publisher && new.qos == old.qos;
        let is_after = old.acknowledged_before.is_some_and(|first| first <= new_number);
        let has_one_clock = clocks_agree || self.homes[new.publisher] == self.homes[old.publisher];
        new.is_acknowledged()
            && (is_ordered && new_number > old_number || is_after && has_one_clock)
    }
}
