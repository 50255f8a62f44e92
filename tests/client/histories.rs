//! Seeded histories of publishes and faults, with the receipts held against what arrived.

use std::collections::HashSet;
use std::mem::discriminant;

use culex::client::Outcome;
use culex::client::machine::Request;
use culex::{QoS, Version};

use crate::rig::*;
use crate::sim::{FAST, STEP, Sim};
use crate::support::{Dice, Net, VERSIONS, msg};

#[test]
fn receipts_are_true_in_every_history() {
    let mut kinds = HashSet::new();
    for seed in 0..150 {
        println!("seed {seed}");
        kinds.extend(history(seed).iter().map(discriminant));
    }
    assert_eq!(kinds.len(), 4, "every outcome but a rejection is met");
}

fn history(seed: u64) -> Vec<Outcome> {
    let (net, mut dice) = (Net::new(), Dice(seed));
    let (watcher, feeder) = (net.connect("watcher").subscribed("out/#", 2), net.connect("feeder"));
    let (version, wipes, restarts) = (VERSIONS[dice.below(3)], dice.one_in(3), dice.one_in(4));
    let mut sim = Sim::new(&net, seed, |options| {
        (options.version, options.restart_when_stale) = (version, restarts);
        options.clean_start = version == Version::V5 && dice.one_in(2);
        options.keep_latest = dice.one_in(4);
        options.queue_limit = [8_000, 1 << 20][dice.below(2)];
        options.reconnect = Some((ms(100), ms(1000)));
    });
    sim.subscribe("in");

    let (mut requests, mut fed) = (Vec::new(), 0);
    for _ in 0..200 {
        match dice.below(24) {
            0 => sim.rates = [(0, 0), (FAST.0, 0), (7, 3), (300, 1)][dice.below(4)],
            1 => sim.reset(),
            2 if dice.one_in(2) => sim.go_offline(),
            3 if wipes => sim.wipe_session(),
            4..=6 => sim.heal(),
            7..=8 => {
                feeder.publish(msg("in", fed).qos(2));
                fed += 1;
            }
            9..=15 => sim.run(STEP * [1, 1, 1, 2, 10, 60][dice.below(6)]),
            _ => {
                let (qos, wait) = (LEVELS[dice.below(3)], ms([100, 2000, 20_000][dice.below(3)]));
                let mut message = numbered(["out/a", "out/b"][dice.below(2)], requests.len(), qos);
                message.payload.extend(vec![b' '; [0, 0, 100, 5000][dice.below(4)]]);
                requests.push((sim.submit(Request::Publish(message), wait), qos, sim.now + wait));
            }
        }
    }
    sim.heal();
    sim.run(70_000);

    let mut receipts = Vec::new();
    for (number, &(index, qos, deadline)) in requests.iter().enumerate() {
        let (outcome, at) = sim.outcomes[index].clone().expect("every request ends");
        assert!(at <= deadline, "message {number} ended late");
        let first_sent = sim.first_sent.get(&number);
        assert!(first_sent.is_none_or(|&at| at < deadline), "message {number} was sent late");
        assert!(first_sent.is_some() || outcome != Outcome::Written);
        receipts.push((qos, outcome));
    }
    let arrived: Vec<_> = watcher.messages().iter().map(|it| number(&it.payload)).collect();
    // Only a broker that loses a session, and whose word of that is lost too, can cause a repeat.
    check_receipts(&receipts, &arrived, !wipes);
    if !wipes && !restarts {
        assert_eq!(sim.received(), Vec::from_iter(0..fed));
    }
    assert!(sim.received().is_sorted_by(|a, b| a < b));

    // Both directions work afterwards.
    feeder.publish(msg("in", fed).qos(1));
    let last = sim.publish(numbered("out/a", requests.len(), QoS::ExactlyOnce));
    sim.run(1000);
    assert_eq!(sim.received().last(), Some(&fed));
    assert_eq!(sim.outcome(last), Some(Outcome::Acknowledged));
    assert_eq!(watcher.numbers(), [requests.len()]);
    receipts.into_iter().map(|(_, outcome)| outcome).collect()
}
