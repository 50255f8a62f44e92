//! What a seed decides about a history of several shards, before that begins.

use culex::shards::ShardCount;

use super::super::faults::{MISHAPS, Mishap};
use super::super::scene::Scene;
use crate::support::MIB;

/// Times are in milliseconds.
pub(super) struct Plan {
    pub(super) count: ShardCount,
    /// How long the faults go on.
    pub(super) length: u64,
    /// One tick in so many has a fault, and one in so many has traffic.
    pub(super) calm: usize,
    pub(super) idleness: usize,
    /// Whether no node's wall clock is ever wrong.
    pub(super) clocks_agree: bool,
    /// Whether one subscriber stops reading, and is sent more than its disk has room for.
    pub(super) has_flood: bool,
}

impl Plan {
    pub(super) fn new(seed: u64, scene: &mut Scene) -> Self {
        // A long history gives unused filters the time to be withdrawn.
        let (is_long, has_flood) = (seed % 32 == 7, seed % 16 == 5);
        if has_flood {
            scene.setting_mut().shrink_disks(2 * MIB);
        } else if scene.dice().one_in(3) {
            let messages = scene.dice().pick(&[1, 3, 10]);
            scene.setting_mut().cap_queues(messages);
        }
        if seed % 2 == 1 {
            scene.setting_mut().split_turns();
        }
        let dice = scene.dice();
        Self {
            count: ShardCount::new(dice.pick(&[2, 2, 3, 3, 3, 4, 5, 6])).unwrap(),
            length: if is_long { 150_000 } else { 16_000 },
            calm: dice.pick(&[25, 50, 100]) * if is_long { 8 } else { 1 },
            idleness: if is_long { 12 } else { dice.pick(&[1, 1, 1, 4]) },
            clocks_agree: !dice.one_in(4),
            has_flood,
        }
    }

    /// Damage to a cache is left out, since it can end an epoch long after the faults have ended.
    pub(super) fn mishaps(&self) -> Vec<Mishap> {
        let is_wanted = |mishap: &Mishap| match mishap {
            Mishap::DamagedCache | Mishap::GarbledWrite => false,
            Mishap::FailingDisk | Mishap::UnreadableDisk | Mishap::FullDisk => !self.has_flood,
            Mishap::Skew => !self.clocks_agree,
            _ => true,
        };
        let skews = [Mishap::Skew; 5];
        MISHAPS.into_iter().chain(skews).filter(is_wanted).collect()
    }
}
