//! One history: a broker, its disk and its clients, through storms and the calms after them.

use std::time::{Duration, Instant};

use culex::broker::DropReason;
use culex::client::Password;
use culex::client::machine::ClientRequest;
use culex::store::Durability;
use culex::{QoS, Settings, Version};
use serde_json::json;

use crate::cast::{PASSWORD, Role, Setting, TOPICS};
use crate::misses::Misses;
use crate::model::{Model, Rights};
use crate::support::*;
use crate::tally::Tally;
use crate::transcript::Transcript;

/// How long after the last fault everything must have been delivered, in milliseconds.
const RECOVERY: u64 = 300_000;
/// How long stuck clients may delay others. One backlog may fill while another is being suspended.
const STARVATION: Duration = Duration::from_secs(20);

pub(crate) struct World {
    pub(crate) setting: Setting,
    pub(crate) dice: Dice,
    pub(crate) disk: FakeDisk,
    pub(crate) net: Net,
    pub(crate) door: Option<Door>,
    /// One for each role: the program that plays it now.
    pub(crate) devices: Vec<Device>,
    pub(crate) model: Model,
    misses: Misses,
    pub(crate) now: Instant,
}

/// What is left of a history in which nothing went wrong.
pub(crate) struct Story {
    pub(crate) tally: Tally,
    pub(crate) transcript: Vec<String>,
    /// How many the disk had taken by the end of the last storm.
    pub(crate) disk_steps: usize,
}

impl World {
    pub(crate) fn new(setting: Setting, narrates: bool) -> Self {
        let (mut dice, disk, now) =
            (Dice(setting.seed), FakeDisk::new(setting.seed), Instant::now());
        let limit = |settings: &mut Settings| {
            setting.limit(settings, &mut dice);
            settings.queue_qos0_messages = dice.one_in(4);
        };
        let net = match setting.durability {
            Some(durability) => Net::stopped_on(&disk, durability, limit),
            None => Net::with(limit),
        };
        let mut model = Model::new(&setting, now, Transcript(narrates.then(Vec::new)));
        model.note(format_args!("{setting:?}"));
        let misses = Misses::default();
        Self { setting, dice, disk, net, door: None, devices: Vec::new(), model, misses, now }
    }

    pub(crate) fn play(mut self) -> Story {
        if self.setting.has_users() {
            self.add_users();
        }
        self.start();
        (0..self.setting.roles.len()).for_each(|index| self.launch(index));
        (0..6).for_each(|_| _ = self.pass(1));
        let mut disk_steps = 0;
        for moves in self.setting.storms.clone() {
            self.net.set_storing(self.dice.one_in(3));
            // With a store, only a small disk fills backlogs.
            if self.setting.has_disk_faults && self.dice.one_in(2) {
                self.disk.set_capacity(self.disk.used() + self.dice.pick(&[60, 120, 240]) * KIB);
            }
            for _ in 0..moves {
                self.make_move();
                if self.disk.has_halted() {
                    self.crash();
                }
            }
            disk_steps = self.disk.wear().steps;
            if self.setting.has_crashes && self.dice.one_in(2) {
                self.crash();
            }
            self.calm();
        }
        self.net.wait(60);
        self.take_stock();
        let size: usize = self.disk.files().values().map(Vec::len).sum();
        assert!(size < 300 * KIB, "{size} bytes on disk hold next to nothing");
        // Dropping the net checks that all memory and every budget come back.
        let Model { mut tally, transcript, .. } = self.model;
        tally.count("seeds");
        Story { tally, transcript: transcript.0.unwrap_or_default(), disk_steps }
    }

    /// Starts a program in a role. Any earlier one dies, and leaves its connection open.
    pub(crate) fn launch(&mut self, index: usize) {
        let (role, dice) = (&self.setting.roles[index], &mut self.dice);
        let mut options = role.options(dice);
        options.will_delay = Duration::from_secs(dice.pick(&[0, 0, 3]));
        options.password = self.setting.has_users().then(|| Password::new(PASSWORD));
        self.model.launched(index);
        if dice.one_in(2) {
            let (topic, qos) = (dice.below(TOPICS.len()), dice.pick(&LEVELS));
            options.will = Some(self.model.will(index, topic, qos, dice.one_in(12)));
        }
        let mut device = Device::new(options, dice.0, self.now);
        (device.door, device.buffer) = (self.door, dice.pick(&[2, 16, 64]) * KIB);
        for interest in role.interests.iter().filter(|_| !dice.one_in(5)) {
            device.machine.submit(
                ClientRequest::Subscribe(interest.subscription.clone()),
                None,
                0,
                self.now,
            );
        }
        match self.devices.get_mut(index) {
            Some(old) => *old = device,
            None => self.devices.push(device),
        }
    }

    /// Lets time pass, and then gives each client a step. Returns whether any byte moved.
    pub(crate) fn pass(&mut self, millis: u64) -> bool {
        self.net.wait_ms(millis);
        self.now += Duration::from_millis(millis);
        self.model.set_time(self.now);
        let Self { devices, net, model, misses, setting, now, dice, .. } = self;
        misses.look(net, &setting.roles, model, true);
        let (mut moved, first) = (false, dice.below(devices.len()));
        let mut step_all = || {
            for index in (first..devices.len()).chain(0..first) {
                model.watch(index, devices[index].has_link());
                moved |= devices[index].step(net, *now, &mut model.at(index));
                model.watch(index, devices[index].has_link());
                misses.look(net, &setting.roles, model, false);
            }
        };
        if dice.one_in(2) {
            net.at_once(step_all)
        } else {
            step_all()
        }
        misses.look(net, &setting.roles, model, false);
        model.all_have_stepped();
        self.read_log();
        for index in 0..self.devices.len() {
            if self.devices[index].machine.has_stopped() {
                self.launch(index);
            }
        }
        moved
    }

    /// Ends every fault, and waits until all that is owed has arrived.
    fn calm(&mut self) {
        self.model.note(format_args!("calm"));
        if self.disk.has_halted() {
            self.crash();
        }
        self.disk.mend();
        self.net.set_storing(true);
        // These limits disconnect a client, which then offers the same messages again.
        self.net.reconfigure(|it| {
            (it.retained_budget, it.max_parked_bytes, it.input_budget) = (MIB, MIB, 16 * MIB)
        });
        if self.setting.suspends {
            self.check_nobody_starves();
        }
        self.devices.iter_mut().for_each(Device::heal);
        self.drain();
        // Every client must be able to publish again. A link that died idle shows only then.
        for index in 0..self.devices.len() {
            let topic = self.dice.below(TOPICS.len());
            let message = self.model.compose(index, topic, QoS::ExactlyOnce, 0, false);
            self.publish(index, message, Duration::from_millis(RECOVERY));
        }
        self.drain();
        self.model.all_is_settled();
        self.check_retained();
    }

    /// Whatever clients are stuck, a subscriber that keeps up soon gets what is published.
    fn check_nobody_starves(&mut self) {
        let topic = TOPICS[self.dice.below(TOPICS.len())];
        let reader = self.net.connect("probe").subscribed(topic, 1);
        let writer = self.net.connect(hello("prober").version(Version::V311));
        writer.publish(msg(topic, "probe").qos(1));
        let end = self.now + STARVATION;
        while !reader.texts().iter().any(|text| text == "probe") {
            assert!(
                self.now < end,
                "a subscriber that keeps up is starved: {:?}",
                self.net.usage()
            );
            self.pass(200);
        }
        [reader, writer].iter().for_each(Client::hang_up);
    }

    fn drain(&mut self) {
        let (end, mut pause, mut quiet) = (self.now + Duration::from_millis(RECOVERY), 0, 0);
        loop {
            quiet = if self.pass(pause) { 0 } else { quiet + 1 };
            pause = if quiet < 2 { 0 } else { 5 << (2 * quiet - 4).min(8) };
            if quiet < 2 {
                continue;
            }
            let usage = self.net.usage();
            let is_up = |it: &Device| it.machine.is_connected() && it.has_link();
            let absent = self.devices.iter().position(|it| !is_up(it));
            // A connection's password is kept, and counts as input.
            let passwords = usize::from(self.setting.has_users()) * usage.online * PASSWORD.len();
            let is_empty = usage.queued_bytes + usage.qos0_bytes + usage.input_bytes == passwords;
            let (debt, is_late) = (self.model.first_debt(), self.now >= end);
            if debt.is_none() && absent.is_none() && is_empty {
                return;
            }
            assert!(!is_late, "{}; offline: {absent:?}; {usage:?}", debt.unwrap_or_default());
        }
    }

    /// Stops the broker in some way, and starts it again.
    pub(crate) fn crash(&mut self) {
        let (how, downtime) = (self.way_to_stop(), self.dice.pick(&[0, 0, 0, 0, 1, 20]));
        self.model.note(format_args!("crash: {how:?}, down for {downtime} s"));
        self.model.tally.count(match how {
            Stop::Orderly => "restarts in order",
            Stop::Kill => "crashes: kill",
            Stop::PowerCut => "crashes: power cut",
        });
        for (index, device) in self.devices.iter().enumerate() {
            self.model.watch(index, device.has_link());
            if device.has_link() {
                self.model.cut_off(index, true);
            }
        }
        self.take_stock();
        self.net.stop(how);
        self.net.jump_clock(downtime);
        self.now += Duration::from_secs(downtime as u64);
        self.model.crashed(self.now);
        if self.setting.has_crashes && self.dice.one_in(4) {
            self.disk.halt(self.dice.below(10));
        }
        self.start();
        self.misses.look(&self.net, &self.setting.roles, &mut self.model, true);
        self.check_retained();
    }

    fn way_to_stop(&mut self) -> Stop {
        match self.dice.below(8) {
            0 if !self.setting.has_disk_faults && !self.disk.has_halted() => Stop::Orderly,
            4.. if self.setting.durability == Some(Durability::Always) => Stop::PowerCut,
            _ => Stop::Kill,
        }
    }

    fn start(&mut self) {
        loop {
            self.door = Some(self.net.listen(self.rules(self.model.rights())));
            if self.setting.durability.is_none()
                || self.net.start().is_ok() && !self.disk.has_halted()
            {
                break;
            }
            self.model.tally.count("crashes during recovery");
            let how = self.way_to_stop();
            self.net.stop(if how == Stop::Orderly { Stop::Kill } else { how });
        }
        // A halt that has not come in the recovery does not come.
        if self.setting.has_crashes {
            self.disk.halt(usize::MAX / 2);
        }
        self.devices.iter_mut().for_each(|device| device.door = self.door);
    }

    pub(crate) fn rules(&self, rights: &Rights) -> Rules {
        let Setting { has_acl, roles, .. } = &self.setting;
        match (has_acl, self.setting.has_users()) {
            (false, _) => rules(),
            (true, false) => rules().acl(&rights.file(roles)),
            (true, true) => {
                let users: Vec<_> = roles.iter().map(|role| (&*role.name, PASSWORD)).collect();
                rules().users().passwords(&password_file("salt", &users))
            }
        }
    }

    /// Gives each client a user, with a role of the same name.
    fn add_users(&self) {
        let subscribing =
            ["subscribe", "unsubscribe"].map(|it| json!({ "acltype": it, "allow": true }));
        self.net.administer(json!([{ "command": "setDefaultACLAccess", "acls": subscribing }]));
        for (client, Role { name, .. }) in self.setting.roles.iter().enumerate() {
            let acls = self.model.rights().acls(client);
            self.net.administer(json!([
                { "command": "createRole", "rolename": name, "acls": acls },
                { "command": "createClient", "username": name, "roles": [{ "rolename": name }] },
            ]));
        }
    }

    fn check_retained(&mut self) {
        let probe = self.net.connect("probe").subscribed("#", 0);
        self.model.check_retained(&probe.messages());
        probe.hang_up();
    }

    fn read_log(&mut self) {
        for line in self.net.take_log() {
            // It stays out of the transcript, as the store's files have random names.
            if self.model.transcript.0.is_some() {
                println!("         broker: {line}");
            }
            assert!(!line.contains("damaged"), "{line}");
        }
    }

    /// Reads the counters of a broker that is about to end.
    fn take_stock(&mut self) {
        self.read_log();
        self.misses.look(&self.net, &self.setting.roles, &mut self.model, false);
        self.model.tally.add("suspensions", self.net.counters().suspensions);
        for (reason, count) in self.net.drops() {
            let what = match reason {
                DropReason::Expired => "dropped: expired",
                DropReason::SessionEnded => "dropped: session ended",
                DropReason::TooLarge => "dropped: too large",
                DropReason::Qos0 => "dropped: QoS 0",
                DropReason::Denied => "dropped: denied",
                DropReason::Will if self.setting.is_tight => "dropped: will",
                DropReason::Suspended if self.setting.suspends => "dropped: suspended",
                _ => panic!("{count} messages were dropped as {reason:?}"),
            };
            self.model.tally.add(what, count);
        }
    }
}
