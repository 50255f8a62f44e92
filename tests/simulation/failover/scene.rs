//! What all the nodes and clients of one history share: its setting, clock, dice and records.

use std::fmt;

use culex::Settings;
use culex::broker::Overflow;

use super::users::UserModel;
use crate::support::{Dice, FakeDisk, KIB, MIB};
use crate::tally::Tally;
use crate::transcript::Transcript;

/// What a seed decides before its history begins.
pub(super) struct Setting {
    broker: Settings,
    disk_size: usize,
    checkpoint_after: u64,
    /// The most padding in an ordinary message.
    padding: usize,
    /// Whether some batches and documents are larger than an entry, which makes a history slow.
    has_large_writes: bool,
    /// Whether an append can come between the batches of one turn.
    splits_turns: bool,
}

pub(super) struct Scene {
    setting: Setting,
    now: u64,
    dice: Dice,
    incarnations: u64,
    users: UserModel,
    tally: Tally,
    transcript: Transcript,
}

impl Setting {
    fn new(seed: u64, dice: &mut Dice) -> Self {
        let (mut broker, has_large_writes) = (Settings::for_memory(2048 * MIB), seed % 32 == 3);
        // With these the broker drops nothing by choice, so that any loss is a fault.
        (broker.queue_overflow, broker.abandon_after) = (Some(Overflow::Hold), None);
        broker.sys_interval = None;
        if !has_large_writes && dice.one_in(2) {
            // Queues then go on in spools, and are read back from the cache.
            broker.queue_budget = dice.pick(&[64, 256]) * KIB;
        }
        let checkpoint_after = (dice.pick(&[2, 8, 32, 128]) * KIB) as u64;
        let (disk_size, padding) = (1024 * MIB, dice.pick(&[1, 100, 1500]));
        Self { broker, disk_size, checkpoint_after, padding, has_large_writes, splits_turns: false }
    }

    /// Makes every queue so short that publishers are often held.
    pub(super) fn cap_queues(&mut self, messages: usize) {
        self.broker.max_queued_messages = Some(messages);
    }

    /// Makes the disks so small that a flood fills a backlog, which may then be suspended.
    pub(super) fn shrink_disks(&mut self, size: usize) {
        (self.disk_size, self.broker.queue_overflow) = (size, None);
        (self.padding, self.has_large_writes) = (1, false);
    }

    /// Lets a crash keep some of a turn's batches, and lose the rest.
    pub(super) fn split_turns(&mut self) {
        self.splits_turns = true;
    }

    pub(super) fn splits_turns(&self) -> bool {
        self.splits_turns
    }

    pub(super) fn broker(&self) -> &Settings {
        &self.broker
    }

    pub(super) fn checkpoint_after(&self) -> u64 {
        self.checkpoint_after
    }

    pub(super) fn padding(&self) -> usize {
        self.padding
    }

    pub(super) fn has_large_writes(&self) -> bool {
        self.has_large_writes
    }
}

impl Scene {
    pub(super) fn new(seed: u64, transcribes: bool) -> Self {
        let mut dice = Dice(seed);
        Self {
            setting: Setting::new(seed, &mut dice),
            now: 0,
            dice,
            incarnations: 0,
            users: UserModel::default(),
            tally: Tally::default(),
            transcript: Transcript(transcribes.then(Vec::new)),
        }
    }

    pub(super) fn setting(&self) -> &Setting {
        &self.setting
    }

    /// The setting, for a history that has not begun.
    pub(super) fn setting_mut(&mut self) -> &mut Setting {
        &mut self.setting
    }

    /// The milliseconds since the history began.
    pub(super) fn now(&self) -> u64 {
        self.now
    }

    pub(super) fn advance(&mut self, millis: u64) {
        self.now += millis;
    }

    /// When a piece of work that begins now ends.
    pub(super) fn soon(&mut self) -> u64 {
        self.now + self.dice.pick(&[0, 0, 50, 200, 1000])
    }

    pub(super) fn dice(&mut self) -> &mut Dice {
        &mut self.dice
    }

    pub(super) fn new_seed(&mut self) -> u64 {
        self.dice.below(1 << 30) as u64
    }

    pub(super) fn new_disk(&mut self) -> FakeDisk {
        let disk = FakeDisk::new(self.new_seed());
        disk.set_capacity(self.setting.disk_size);
        disk
    }

    pub(super) fn new_incarnation(&mut self) -> u64 {
        self.incarnations += 1;
        self.incarnations
    }

    pub(super) fn users(&mut self) -> &mut UserModel {
        &mut self.users
    }

    pub(super) fn tally(&mut self) -> &mut Tally {
        &mut self.tally
    }

    pub(super) fn note(&mut self, what: fmt::Arguments<'_>) {
        self.transcript.note(self.now, what);
    }

    /// The tally, and the transcript if one was kept.
    pub(super) fn into_records(self) -> (Tally, Vec<String>) {
        (self.tally, self.transcript.0.unwrap_or_default())
    }
}
