//! Users that are added at run time, and the check that none that was confirmed is lost.

use std::collections::{BTreeSet, VecDeque};

use culex::cluster::shard::Shard;
use culex::users::{Document, Documents};

use super::fixture::{engine_with, entries};
use super::lone::LoneNode;

/// The numbers of all users so far.
#[derive(Default)]
pub(super) struct UserModel {
    added: usize,
    confirmed: BTreeSet<usize>,
}

/// The thread of the user database, in one epoch.
pub(super) struct UserWriter {
    epoch: u64,
    known: BTreeSet<usize>,
    unconfirmed: VecDeque<usize>,
}

impl UserModel {
    pub(super) fn confirmed(&self) -> usize {
        self.confirmed.len()
    }

    pub(super) fn check(&self, documents: &Documents) {
        self.check_among(&numbers_in(documents));
    }

    fn check_among(&self, found: &BTreeSet<usize>) {
        let lost: Vec<_> = self.confirmed.difference(found).collect();
        assert!(lost.is_empty(), "the users {lost:?} are lost");
    }
}

impl UserWriter {
    pub(super) fn new(shard: &Shard, is_latest: bool, model: &UserModel) -> Self {
        let known = numbers_in(&shard.users());
        if is_latest {
            model.check_among(&known);
        }
        Self { epoch: shard.position().0, known, unconfirmed: VecDeque::new() }
    }

    pub(super) fn add(
        &mut self,
        shard: &mut Shard,
        is_whole: bool,
        size: usize,
        model: &mut UserModel,
    ) {
        let (number, is_whole) = (model.added, is_whole || self.known.is_empty());
        model.added += 1;
        self.known.insert(number);
        let listed = self.known.range(if is_whole { 0 } else { number }..);
        let clients: Vec<_> = listed.map(|it| format!(r#"{{"username":"user-{it}"}}"#)).collect();
        let text = format!(r#"{{"clients":[{}]{}}}"#, clients.join(","), " ".repeat(size)).into();
        let document = if is_whole { Document::Whole(text) } else { Document::Changes(text) };
        assert!(shard.save_users(self.epoch, document), "the epoch has not ended");
        self.unconfirmed.push_back(number);
    }

    pub(super) fn confirm(&mut self, count: usize, model: &mut UserModel) {
        model.confirmed.extend(self.unconfirmed.drain(..count));
    }
}

fn numbers_in(documents: &Documents) -> BTreeSet<usize> {
    let whole = documents.fold().expect("the documents are valid");
    let strings = whole.as_ref().map_or("", Document::text).split('"');
    strings.filter_map(|it| it.strip_prefix("user-")?.parse().ok()).collect()
}

#[test]
fn changes_to_the_users_do_not_pile_up_in_a_node() {
    let (engine, mut model) = (engine_with(&entries()[..1]), UserModel::default());
    let (mut owner, mut follower) = (LoneNode::new(1), LoneNode::follower());
    owner.run(&engine, 1);
    let mut writer = UserWriter::new(owner.shard(), true, &model);
    for _ in 0..50 {
        writer.add(owner.shard(), false, 20_000, &mut model);
        owner.run(&engine, 1100);
        follower.run(&engine, 100);
    }
    writer.confirm(50, &mut model);
    for documents in [owner.shard().users(), follower.shard().users()] {
        model.check(&documents);
        assert!(format!("{documents:?}").len() < 100_000, "the changes are all kept");
    }
}
