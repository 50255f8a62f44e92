//! Seeded histories of clients, chores, faults and crashes. A failure names its seed.
//!
//! `CULEX_SEEDS=1000..5000` tries others.

use std::ops::Range;
use std::time::Duration;

use culex::codec::Version::{V5, V31, V311};
use culex::store::Durability;

use crate::actor::Actor;
use crate::model::{GROUP, Model};
use crate::support::*;

/// The first actors. The last of them has a clean session.
const PUBLISHERS: usize = 3;

#[test]
fn random_crashes_lose_nothing_and_repeat_nothing() {
    let owed: usize = seeds(0..40).map(|seed| World::new(seed, false).play(500).owed).sum();
    assert!(owed > 0);
}

#[test]
fn nor_do_they_on_a_disk_that_fails_and_fills() {
    let owed: usize = seeds(0..40).map(|seed| World::new(seed, true).play(500).owed).sum();
    assert!(owed > 0);
}

#[test]
fn nor_does_a_crash_or_a_failure_at_each_step_in_turn() {
    for seed in seeds(1..2) {
        let world = || World { crashes: false, ..World::new(seed, false) };
        for step in 0..world().play(200).steps {
            let halting = World { label: format!("seed {seed}, halting at {step}"), ..world() };
            halting.disk.halt(step);
            halting.play(200);
            let failing = World { label: format!("seed {seed}, failing at {step}"), ..world() };
            failing.disk.fail(step, 1);
            failing.play(200);
        }
    }
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("CULEX_SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("CULEX_SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

struct World {
    label: String,
    dice: Dice,
    disk: FakeDisk,
    net: Net,
    durability: Durability,
    actors: Vec<Actor>,
    model: Model,
    /// Whether these come at random.
    crashes: bool,
    faults: bool,
    keeps_wills: bool,
}

struct Outcome {
    owed: usize,
    /// How many the disk took before the final drain.
    steps: usize,
}

impl World {
    fn new(seed: u64, faults: bool) -> Self {
        let (mut dice, disk) = (Dice(seed), FakeDisk::new(seed));
        let periodic = dice.one_in(5) && !faults;
        let durability = if periodic { Durability::Periodic } else { Durability::Always };
        let budget = [64 * KIB, 256 * KIB, 64 * MIB][dice.below(3)];
        // A will is dropped at a full budget, and is in memory only while nothing can be written.
        let keeps_wills = budget > 64 * KIB && !faults;
        let net = Net::stopped_on(&disk, durability, |settings| {
            settings.queue_budget = budget;
            // Nobody here is too slow, however long it takes.
            (settings.hold_timeout, settings.stall_timeout) =
                (Duration::from_secs(9999), Duration::from_secs(9999));
            settings.abandon_after = None;
        });
        let actors = vec![
            Actor::new("p0", V5, true),
            Actor::new("p1", V311, true),
            Actor::new("p2", V31, false),
            Actor::new("s0", V5, true).reading("s0", "data/#", 2),
            Actor::new("s1", V311, true).reading("s1", "data/#", 2),
            Actor::new("s2", V31, true).reading("s2", "data/#", 1),
            Actor::new("s3", V5, false).reading("s3", "data/#", 2),
            Actor::new("g0", V5, true).reading(GROUP, "$share/g/data/#", 2),
            Actor::new("g1", V311, true).reading(GROUP, "$share/g/data/#", 2),
            Actor::new("g2", V5, false).reading(GROUP, "$share/g/data/#", 1),
        ];
        let (label, model) = (format!("seed {seed}"), Model::default());
        Self {
            label,
            dice,
            disk,
            net,
            durability,
            actors,
            model,
            crashes: true,
            faults,
            keeps_wills,
        }
    }

    fn play(self, moves: usize) -> Outcome {
        let label = self.label.clone();
        let story = std::panic::AssertUnwindSafe(move || self.play_out(moves));
        std::panic::catch_unwind(story).unwrap_or_else(|_| panic!("{label} fails"))
    }

    fn play_out(mut self, moves: usize) -> Outcome {
        self.start();
        self.converse();
        self.net.set_storing(false);
        for _ in 0..moves {
            self.make_move();
            if self.disk.has_halted() {
                self.crash();
            }
        }
        let steps = self.disk.wear().steps;
        self.disk.mend();
        self.crash();
        self.net.set_storing(true);
        for _ in 0..4 {
            self.net.wait(2);
            self.converse();
        }
        let owed = self.model.check_complete();
        for actor in &self.actors {
            assert!(actor.is_online() && actor.unfinished() == 0, "{} is stuck", actor.name);
        }
        self.net.wait(60);
        assert_eq!(self.net.log("damaged"), [""; 0]);
        let size = crate::size(&self.disk);
        assert!(size < 300 * KIB, "{size} bytes hold next to nothing");
        Outcome { owed, steps }
    }

    /// Has everyone connect and answer, until nobody has more to say.
    fn converse(&mut self) {
        let Self { actors, net, model, .. } = self;
        actors.iter_mut().for_each(|actor| actor.connect(net, model));
        while actors.iter_mut().fold(false, |any, actor| actor.read(usize::MAX, model) | any) {}
    }

    fn make_move(&mut self) {
        let Self { dice, disk, net, actors, model, .. } = self;
        let anyone = dice.below(actors.len());
        match dice.below(100) {
            0..15 => self.publish(),
            15..45 => {
                actors[anyone].connect(net, model);
                actors[anyone].read(1 + dice.below(20), model);
            }
            45..55 => {
                for actor in actors.iter_mut().filter(|_| dice.one_in(2)) {
                    actor.connect(net, model);
                    actor.read(usize::MAX, model);
                }
            }
            55..58 => actors[anyone].hang_up(),
            58..70 => [Chore::Commit, Chore::Report].into_iter().for_each(|it| net.run(it)),
            70..74 => net.run(Chore::Commit),
            74..78 => net.run(Chore::Report),
            78..86 => net.run(Chore::Load),
            86..88 => net.run(Chore::Seal),
            88..90 => net.run(Chore::Compact),
            90..94 => net.wait_ms(dice.below(1200) as u64),
            94 => disk.evict(),
            95 if self.crashes => self.crash(),
            96 if self.crashes => disk.halt(dice.below(12)),
            97 | 98 if self.faults => disk.fail(dice.below(6), [1, 1, 2, 3, 12][dice.below(5)]),
            99 if self.faults && dice.one_in(3) => {
                disk.set_capacity(disk.used() + dice.below(4 * KIB))
            }
            99 if self.faults => disk.set_capacity(1024 * MIB),
            _ => {}
        }
    }

    fn publish(&mut self) {
        let Self { dice, actors, model, .. } = self;
        let index = dice.below(PUBLISHERS);
        let actor = &mut actors[index];
        if !actor.is_online() || actor.unfinished() > 12 {
            return;
        }
        let qos = 1 + dice.below(2) as u8;
        let messages = if dice.one_in(4) && index + 1 < PUBLISHERS {
            let topic = format!("kept/{index}/{}", dice.below(3));
            model.retain(&topic, dice.one_in(3)).into_iter().collect()
        } else {
            let (topic, size) = (format!("data/{index}/{qos}"), [0, 100, 1500][dice.below(3)]);
            (0..=dice.below(6)).map(|_| model.compose(&topic, qos).sized(size)).collect()
        };
        actor.publish(messages);
    }

    fn crash(&mut self) {
        let wills = self.actors.iter().filter_map(Actor::will).filter(|_| self.keeps_wills);
        wills.for_each(|will| self.model.acknowledged(will));
        let how = self.way_to_stop();
        self.net.stop(how);
        // They act on all that has reached them, and their answers go nowhere.
        self.actors.iter_mut().for_each(|actor| _ = actor.read(usize::MAX, &mut self.model));
        if self.crashes && self.dice.one_in(4) {
            self.disk.halt(self.dice.below(10));
        }
        self.start();
    }

    fn way_to_stop(&mut self) -> Stop {
        match self.dice.below(8) {
            0 if !self.faults && !self.disk.has_halted() => Stop::Orderly,
            4.. if self.durability == Durability::Always => Stop::PowerCut,
            _ => Stop::Kill,
        }
    }

    fn start(&mut self) {
        while self.net.start().is_err() || self.disk.has_halted() {
            let how = if self.durability == Durability::Always && self.dice.one_in(2) {
                Stop::PowerCut
            } else {
                Stop::Kill
            };
            self.net.stop(how);
        }
        // A halt that has not come in the recovery does not come.
        if self.crashes {
            self.disk.halt(usize::MAX / 2);
        }
        let probe = self.net.connect("probe").subscribed("kept/#", 0);
        self.model.check_retained(&probe.messages());
        probe.hang_up();
    }
}
