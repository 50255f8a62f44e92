//! What can happen in a storm.

use std::time::Duration;

use culex::broker::ops::Subject;
use culex::client::Message;
use culex::client::machine::ClientRequest;
use serde_json::json;

use crate::cast::TOPICS;
use crate::support::*;
use crate::world::World;

impl World {
    pub(crate) fn make_move(&mut self) {
        let anyone = self.dice.below(self.devices.len());
        match self.dice.below(100) {
            0..18 => self.burst(anyone),
            18..22 => self.change_subscription(anyone),
            22..32 => self.trouble(anyone),
            32..38 => {
                self.model.note(format_args!("c{anyone} heals"));
                self.devices[anyone].heal();
            }
            38..40 => self.operate(anyone),
            40..43 if self.setting.durability.is_some() => self.shake_store(),
            43..58 if self.setting.durability.is_some() => self.do_chores(),
            58..65 => {
                let millis = self.dice.pick(&[30, 70, 70, 300, 300, 1200, 1200, 6000]);
                self.pass(millis);
            }
            _ => _ = self.pass(1),
        }
        if self.net.usage().held_publishers > 0 {
            self.model.tally.count("moves with a publisher held");
        }
    }

    pub(crate) fn publish(
        &mut self,
        index: usize,
        (number, message): (usize, Message),
        wait: Duration,
    ) {
        self.model.requested(number, self.now + wait);
        let device = &mut self.devices[index];
        device.machine.submit(
            ClientRequest::Publish(message),
            Some(self.now + wait),
            number,
            self.now,
        );
        device.collect(&mut self.model.at(index));
    }

    /// Messages that are alike, so that the broker may take them as a run.
    fn burst(&mut self, index: usize) {
        let dice = &mut self.dice;
        let (mut topic, qos) = (dice.below(TOPICS.len()), LEVELS[dice.pick(&[0, 1, 1, 2, 2])]);
        let (size, retains) = (dice.pick(&[0, 0, 0, 100, 300, 1500, 2500]), dice.one_in(6));
        let expiry = dice.one_in(6).then(|| Duration::from_secs(dice.pick(&[1, 5, 1000])));
        let wait = Duration::from_millis(dice.pick(&[100, 2000, 60_000, 60_000]));
        for _ in 0..if retains { 1 } else { dice.pick(&[1, 1, 2, 4, 10]) } {
            let (number, mut message) = self.model.compose(index, topic, qos, size, retains);
            message.properties.expiry = expiry;
            if retains && self.dice.one_in(5) {
                message.payload.clear();
                self.publish(index, (0, message), wait);
            } else {
                self.publish(index, (number, message), wait);
            }
            topic = if self.dice.one_in(4) { self.dice.below(TOPICS.len()) } else { topic };
        }
    }

    fn change_subscription(&mut self, index: usize) {
        let interests = &self.setting.roles[index].interests;
        let subscription = interests[self.dice.below(interests.len())].subscription.clone();
        let request = match self.dice.one_in(5) {
            true => ClientRequest::Unsubscribe(subscription.filter),
            false => ClientRequest::Subscribe(subscription),
        };
        self.devices[index].machine.submit(request, None, 0, self.now);
    }

    fn trouble(&mut self, index: usize) {
        let (device, dice) = (&mut self.devices[index], &mut self.dice);
        let what = match dice.below(20) {
            0..6 => {
                device.reset(self.now);
                device.is_reachable = !dice.one_in(3);
                "links cut"
            }
            6..13 => {
                device.rates =
                    dice.pick(&[(0, 0), (FAST.0, 0), (FAST.0, 0), (0, FAST.1), (7, 3), (300, 40)]);
                "links stalled or slowed"
            }
            13..16 => {
                device.is_busy = true;
                "programs that stop acknowledging"
            }
            16..18 => {
                let was_connected = device.has_link();
                self.launch(index);
                if was_connected { "takeovers" } else { "programs restarted" }
            }
            18 => {
                device.machine.close();
                "programs closed"
            }
            _ => return,
        };
        self.model.tally.count(what);
        let Device { rates, is_reachable, .. } = self.devices[index];
        self.model.note(format_args!("c{index}: {what}, {rates:?}, reachable {is_reachable}"));
    }

    fn operate(&mut self, index: usize) {
        let name = self.setting.roles[index].name.clone();
        let what = match self.dice.below(10) {
            0..4 if self.setting.has_users() => self.change_roles(),
            0..4 if self.setting.has_acl => {
                let rights = self.model.rights().changed(&mut self.dice);
                self.net.reload(self.door.expect("it has started"), self.rules(&rights));
                self.model.reloaded(rights);
                "reloads of the ACL"
            }
            4 => {
                self.net.reconfigure(|settings| self.setting.limit(settings, &mut self.dice));
                "reloads of the limits"
            }
            5 => {
                let had_link = self.devices[index].has_link();
                if self.net.operate(|broker| broker.operate().disconnect(&name)).is_ok() && had_link
                {
                    self.model.cut_off(index, false);
                }
                "operator: disconnect"
            }
            6 => {
                if self.net.operate(|broker| broker.operate().drop_session(&name)).is_ok() {
                    self.model.dropped(index);
                }
                "operator: drop session"
            }
            7 | 8 => {
                let (id, topics) = (self.dice.below(2) as u64, Subject::filter("a/#").unwrap());
                match self.dice.below(5) {
                    0 => {
                        _ = self
                            .net
                            .operate(|broker| broker.operate().trace(id, &Subject::client(&name)))
                    }
                    1 => _ = self.net.operate(|broker| broker.operate().trace(id, &topics)),
                    2 => self.net.operate(|broker| broker.operate().stop_trace(id)),
                    3 => _ = self.net.operate(|it| it.operate().samples()),
                    _ => self.net.operate(|it| it.operate().stop_sampling()),
                }
                "operator: trace or sample"
            }
            _ => return,
        };
        self.model.tally.count(what);
        self.model.note(format_args!("{what} ({name})"));
    }

    /// Changes some clients' roles, which disconnects them.
    fn change_roles(&mut self) -> &'static str {
        let (old, roles) = (self.model.rights(), &self.setting.roles);
        let new = old.changed(&mut self.dice);
        let changed: Vec<_> = (0..roles.len()).filter(|&it| old.acls(it) != new.acls(it)).collect();
        let linked =
            Vec::from_iter(changed.iter().copied().filter(|&it| self.devices[it].has_link()));
        let command = |&client: &usize| json!({ "command": "modifyRole", "rolename": roles[client].name, "acls": new.acls(client) });
        self.net.administer(changed.iter().map(command).collect());
        self.model.reloaded(new);
        linked.into_iter().for_each(|client| self.model.cut_off(client, false));
        "changes of roles"
    }

    fn do_chores(&mut self) {
        use Chore::*;
        let chores: &[_] = match self.dice.below(16) {
            0..9 => &[Commit, Report, Load],
            9 | 10 => &[Commit],
            11 => &[Report],
            12 | 13 => &[Load],
            14 => &[Seal],
            _ => &[Compact],
        };
        self.model.note(format_args!("store: {chores:?}"));
        chores.iter().for_each(|&chore| self.net.run(chore));
    }

    fn shake_store(&mut self) {
        let Self { dice, disk, setting, net, model, .. } = self;
        let what = match dice.below(12) {
            0 | 1 if setting.has_crashes => return self.crash(),
            2 if setting.has_crashes => return disk.halt(dice.below(12)),
            3 => return disk.evict(),
            4 | 5 if setting.has_clock_jumps => {
                let seconds = dice.pick(&[-100_000_000, -3600, -3, 3, 3600, 40_000_000]);
                net.jump_clock(seconds);
                model.clock_jumped(seconds);
                "clock jumps"
            }
            6..9 if setting.has_disk_faults => {
                disk.fail(dice.below(6), dice.pick(&[1, 1, 2, 3, 12]));
                "disk failures"
            }
            9 if setting.has_disk_faults => {
                disk.set_capacity(disk.used() + dice.below(4 * KIB));
                "full disks"
            }
            10 | 11 if setting.has_disk_faults => return disk.set_capacity(1024 * MIB),
            _ => return,
        };
        model.tally.count(what);
        model.note(format_args!("{what}"));
    }
}
