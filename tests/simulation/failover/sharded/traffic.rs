//! What the clients of several shards do.

use super::super::client::Client;
use super::super::model::{Branch, CLIENTS, GROUPS, Model, Purpose, Topic};
use super::super::scene::Scene;
use super::plan::Plan;
use crate::support::{Dice, KIB};

/// Has a client do something, or nothing.
pub(super) fn act(client: &mut Client, plan: &Plan, model: &mut Model, scene: &mut Scene) {
    let later = scene.now() + scene.dice().pick(&[0, 300, 3000, 8000]);
    let branch = match scene.dice().below(8) {
        0..3 => Branch::Client(scene.dice().below(CLIENTS)),
        _ => common_branch(scene.dice()),
    };
    match scene.dice().below(200) {
        0..80 => publish(client, plan, model, scene),
        80..110 => client.subscribe(branch, model, scene),
        110..118 => client.unsubscribe(branch, model, scene),
        118..121 => {
            client.leave(scene.dice().one_in(2), model, scene);
            client.sleep(later);
        }
        121..123 => {
            client.disconnect(model, scene);
            client.sleep(later);
        }
        123..125 => client.sleep(later),
        125..128 if scene.setting().has_large_writes() => {
            // A block of several such messages takes more than one batch at its receiver.
            for _ in 0..3 {
                let message = (Topic { branch: Branch::Common, level: 2 }, 2, Purpose::Plain);
                client.publish(message, scene.dice().pick(&[30, 30, 70]) * KIB, model, scene);
            }
        }
        128..190 if plan.has_flood => flood(client, model, scene),
        _ => {}
    }
}

/// Has a client publish a few messages of any kind.
pub(super) fn publish(client: &mut Client, plan: &Plan, model: &mut Model, scene: &mut Scene) {
    use Purpose::{Brief, Lasting, Plain, Retain, Unretain};
    for _ in 0..scene.dice().pick(&[1, 1, 2, 6]) {
        let (padding, dice) = (scene.setting().padding(), scene.dice());
        let qos = dice.pick(&[0, 1, 1, 2, 2]);
        let topic = match dice.one_in(3) {
            true => Topic::own(client.name(), qos),
            false => Topic { branch: common_branch(dice), level: dice.pick(&[0, qos]) },
        };
        let purpose =
            match dice.pick(&[Plain, Plain, Plain, Brief, Lasting, Retain, Retain, Unretain]) {
                Lasting if !plan.clocks_agree => Plain,
                purpose => purpose,
            };
        client.publish((topic, qos, purpose), dice.below(padding), model, scene);
    }
}

/// Has a client publish a large message for the subscriber that is stuck.
fn flood(client: &mut Client, model: &mut Model, scene: &mut Scene) {
    let qos = scene.dice().pick(&[1, 2]);
    let topic = Topic { branch: Branch::Flood, level: qos };
    client.publish((topic, qos, Purpose::Plain), 12 * KIB, model, scene);
}

/// One of the branches that every client publishes to.
fn common_branch(dice: &mut Dice) -> Branch {
    if dice.one_in(3) { Branch::Common } else { Branch::Group(dice.below(GROUPS)) }
}
