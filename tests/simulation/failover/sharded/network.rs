//! The parcels on their way between the shards, and all that can happen to them.

use bytes::Bytes;

use super::super::scene::Scene;

pub(super) struct Network {
    /// One parcel in so many has bad luck.
    odds: Option<usize>,
    /// Until when each shard's parcels for each other one are lost.
    cuts: Vec<Vec<u64>>,
    /// In the order of sending.
    on_the_way: Vec<Parcel>,
}

#[derive(Clone)]
struct Parcel {
    from: usize,
    to: usize,
    bytes: Bytes,
    due: u64,
}

impl Network {
    pub(super) fn new(shards: usize, scene: &mut Scene) -> Self {
        let odds = scene.dice().pick(&[None, Some(3), Some(10), Some(10), Some(50)]);
        Self { odds, cuts: vec![vec![0; shards]; shards], on_the_way: Vec::new() }
    }

    pub(super) fn send(&mut self, (from, to): (usize, usize), bytes: Bytes, scene: &mut Scene) {
        let parcel = Parcel { from, to, bytes, due: scene.now() };
        let luck = self.odds.map(|odds| scene.dice().below(3 * odds));
        if luck == Some(0) || scene.now() < self.cuts[from][to] {
            return scene.tally().count("parcels lost");
        } else if let Some(1 | 2) = luck {
            let most = scene.dice().pick(&[100, 100, 1000, 8000]);
            let due = parcel.due + scene.dice().below(most) as u64;
            self.on_the_way.push(Parcel { due, ..parcel.clone() });
            if luck == Some(1) {
                return;
            }
            scene.tally().count("parcels repeated");
        }
        self.on_the_way.push(parcel);
    }

    /// The parcels that are due, each with the shard that it is for.
    pub(super) fn arrivals(&mut self, scene: &mut Scene) -> Vec<(usize, Bytes)> {
        let (mut arrivals, mut late) = (Vec::new(), Vec::<Parcel>::new());
        for parcel in self.on_the_way.drain(..) {
            if parcel.due > scene.now() {
                late.push(parcel);
                continue;
            } else if late.iter().any(|it| (it.from, it.to) == (parcel.from, parcel.to)) {
                scene.tally().count("parcels overtaken");
            }
            arrivals.push((parcel.to, parcel.bytes));
        }
        self.on_the_way = late;
        arrivals
    }

    /// Whether a parcel from this shard is still on its way.
    pub(super) fn has_parcel_from(&self, shard: usize) -> bool {
        self.on_the_way.iter().any(|parcel| parcel.from == shard)
    }

    /// Cuts one shard off from another or from all, in one direction or in both.
    pub(super) fn strike(&mut self, scene: &mut Scene) {
        let (shards, now, dice) = (self.cuts.len(), scene.now(), scene.dice());
        let (one, other) = (dice.below(shards), dice.below(shards));
        let others = if one == other { 0..shards } else { other..other + 1 };
        let until = now + dice.pick(&[200, 1000, 4000, 8000]);
        let (outward, inward) = dice.pick(&[(until, 0), (0, until), (until, until)]);
        scene.note(format_args!("shard {one} is cut off from {others:?}: {outward}, {inward}"));
        for other in others {
            (self.cuts[one][other], self.cuts[other][one]) = (outward, inward);
        }
    }

    /// Ends every fault. The parcels that are late still come.
    pub(super) fn heal(&mut self) {
        self.odds = None;
        self.cuts.iter_mut().for_each(|row| row.fill(0));
    }
}
