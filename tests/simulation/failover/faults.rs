//! What can happen to the nodes and to the engine.

use super::link::Condition;
use super::node::Node;
use super::scene::Scene;
use crate::support::KIB;

#[derive(Clone, Copy, Debug)]
pub(super) enum Mishap {
    Kill,
    PowerCut,
    Wipe,
    Pause,
    Stop,
    Link(Condition),
    /// The link is cut after this many chunks or full entries.
    CutAfter(usize),
    DamagedCache,
    GarbledWrite,
    FailingDisk,
    UnreadableDisk,
    FullDisk,
    Skew,
}

/// A mishap is as likely as it is frequent here.
pub(super) const MISHAPS: [Mishap; 28] = [
    Mishap::Kill,
    Mishap::Kill,
    Mishap::PowerCut,
    Mishap::Wipe,
    Mishap::Pause,
    Mishap::Pause,
    Mishap::Pause,
    Mishap::Stop,
    Mishap::Stop,
    Mishap::Link(Condition::Flaky(2)),
    Mishap::Link(Condition::Flaky(10)),
    Mishap::Link(Condition::Cut),
    Mishap::Link(Condition::Cut),
    Mishap::Link(Condition::Deaf),
    Mishap::Link(Condition::Slow),
    Mishap::Link(Condition::Isolated),
    Mishap::Link(Condition::Stale),
    Mishap::Link(Condition::Stale),
    Mishap::Link(Condition::Corrupting),
    Mishap::CutAfter(1),
    Mishap::DamagedCache,
    Mishap::DamagedCache,
    Mishap::DamagedCache,
    Mishap::GarbledWrite,
    Mishap::FailingDisk,
    Mishap::UnreadableDisk,
    Mishap::FullDisk,
    Mishap::Skew,
];

/// Lets something happen to the node that serves the latest epoch, to any one node, or to all.
pub(super) fn strike(nodes: &mut [Node], mishaps: &[Mishap], scene: &mut Scene) {
    let (mishap, any) = (scene.dice().pick(mishaps), scene.dice().below(nodes.len()));
    let one = if scene.dice().one_in(2) { owner_among(nodes).unwrap_or(any) } else { any };
    let victims = if scene.dice().one_in(6) { 0..nodes.len() } else { one..one + 1 };
    let until = scene.now() + scene.dice().pick(&[200, 1000, 4000, 4000, 8000, 16_000]);
    for node in &mut nodes[victims] {
        scene.note(format_args!("node {}: {mishap:?} until {until}", node.name()));
        mishap.befall(node, until, scene);
    }
}

pub(super) fn owner_among(nodes: &[Node]) -> Option<usize> {
    let epochs = nodes.iter().enumerate().filter_map(|(at, it)| Some((it.served_epoch()?, at)));
    epochs.max().map(|(_, at)| at)
}

impl Mishap {
    pub(super) fn befall(self, node: &mut Node, until: u64, scene: &mut Scene) {
        match self {
            Self::Kill => node.kill(until, scene),
            Self::PowerCut => node.cut_power(until, scene),
            Self::Wipe => node.wipe(until, scene),
            Self::Pause => node.pause(until),
            Self::Stop => node.process().into_iter().for_each(|it| it.stop(scene.now())),
            Self::Link(condition) => node.link().set_condition(condition, until),
            Self::CutAfter(large_writes) => node.link().cut_after(large_writes),
            Self::DamagedCache => node.damage_cache(scene),
            Self::GarbledWrite => node.disk_until(until).garble(scene.dice().below(20)),
            Self::FailingDisk => {
                let count = scene.dice().pick(&[1, 1, 2, 5, usize::MAX]);
                node.disk_until(until).fail(scene.dice().below(20), count);
            }
            Self::UnreadableDisk => node.disk_until(until).set_unreadable(true),
            Self::FullDisk => {
                let (disk, room) = (node.disk_until(until), scene.dice().below(4 * KIB));
                disk.set_capacity(scene.dice().pick(&[disk.used() + room, room]));
            }
            Self::Skew => {
                let seconds = scene.dice().pick(&[1, 5, 3600, 400 * 24 * 3600]);
                node.set_skew(1000 * seconds * scene.dice().pick(&[-1, 1]));
            }
        }
    }
}
