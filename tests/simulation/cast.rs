//! What a seed decides before its history begins: the broker's settings, and who the clients are.

use std::time::Duration;

use culex::client::{Options, Subscription};
use culex::store::Durability;
use culex::{Overflow, Settings, Version};

use crate::support::{Dice, KIB, LEVELS, MIB, VERSIONS};

pub(crate) const TOPICS: [&str; 5] = ["a/x", "a/y", "a/y/z", "b/x", "b/y"];
pub(crate) const PASSWORD: &str = "secret";
/// Only the largest payloads exceed it.
pub(crate) const MAX_PACKET_SIZE: usize = 2000;

/// Each with the [`TOPICS`] that it matches, written out so that the model needs no matcher.
const FILTERS: [(&str, &[usize]); 7] = [
    ("b/#", &[3, 4]),
    ("b/y", &[4]),
    ("#", &[0, 1, 2, 3, 4]),
    ("a/#", &[0, 1, 2]),
    ("+/x", &[0, 3]),
    ("a/+", &[0, 1]),
    ("a/y/#", &[1, 2]),
];
pub(crate) const GROUPS: [&str; 2] = ["$share/g/a/#", "$share/h/a/#"];
/// The topics that the groups get. Their members get these in no other way, so that even an MQTT 3
/// client shows which way a message came.
pub(crate) const SHARED: &[usize] = FILTERS[3].1;

#[derive(Debug)]
pub(crate) struct Setting {
    pub(crate) seed: u64,
    /// `None` for a broker with no store.
    pub(crate) durability: Option<Durability>,
    /// Whether the budgets are so small that they fill.
    pub(crate) is_tight: bool,
    /// Whether the operator leaves `queue_overflow` unset, so that a backlog can be suspended.
    pub(crate) suspends: bool,
    pub(crate) has_acl: bool,
    prefers_users: bool,
    pub(crate) has_disk_faults: bool,
    pub(crate) has_crashes: bool,
    pub(crate) has_clock_jumps: bool,
    /// How many moves each storm has. A calm follows each.
    pub(crate) storms: Vec<usize>,
    pub(crate) roles: Vec<Role>,
}

/// What stays the same for one client id.
#[derive(Clone, Debug)]
pub(crate) struct Role {
    pub(crate) name: String,
    pub(crate) version: Version,
    /// How many seconds its session outlives a connection.
    pub(crate) expiry: u32,
    pub(crate) group: Option<usize>,
    /// What it may subscribe to. A member's first is its group.
    pub(crate) interests: Vec<Interest>,
    pub(crate) takes_large: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Interest {
    pub(crate) subscription: Subscription,
    pub(crate) topics: &'static [usize],
}

impl Setting {
    pub(crate) fn of(seed: u64) -> Self {
        let dice = &mut Dice(!seed);
        let (always, periodic) = (Some(Durability::Always), Some(Durability::Periodic));
        let durability = dice.pick(&[None, periodic, always, always, always, always]);
        Self {
            seed,
            durability,
            is_tight: dice.one_in(2),
            suspends: !dice.one_in(3),
            has_acl: dice.one_in(2),
            prefers_users: seed % 4 >= 2,
            has_disk_faults: durability == always && dice.one_in(3),
            has_crashes: durability.is_some() && !dice.one_in(8),
            has_clock_jumps: durability.is_some() && dice.one_in(4),
            storms: dice.pick(&[&[400][..], &[200, 200], &[100, 100, 200]]).into(),
            roles: (0..4 + dice.below(7)).map(|index| Role::new(index, dice)).collect(),
        }
    }

    /// A brief history with no crash of its own, for a test that brings one fault of the disk.
    pub(crate) fn short(seed: u64) -> Self {
        let mut setting = Self::of(seed);
        setting.roles.truncate(4);
        let (durability, storms) = (Some(Durability::Always), vec![130]);
        Self { durability, storms, has_crashes: false, has_disk_faults: false, ..setting }
    }

    /// Whether the rights are roles of the user database, and not an ACL file. Clients then log in.
    pub(crate) fn has_users(&self) -> bool {
        self.has_acl && self.prefers_users
    }

    /// Picks the broker's limits. None of them asks for drops.
    pub(crate) fn limit(&self, settings: &mut Settings, dice: &mut Dice) {
        settings.abandon_after = None;
        settings.max_inflight_bytes = dice.pick(&[None, None, Some(4 * KIB)]);
        if self.is_tight {
            settings.queue_budget = dice.pick(&[16, 32, 64, 256]) * KIB;
            settings.qos0_budget = dice.pick(&[8, 256]) * KIB;
            settings.max_parked_bytes = dice.pick(&[16, 256]) * KIB;
            settings.input_budget = dice.pick(&[48 * KIB, MIB]);
            settings.retained_budget = dice.pick(&[4, 256, 256]) * KIB;
            settings.hold_timeout = Duration::from_secs(dice.pick(&[1, 30]));
            settings.stall_timeout = Duration::from_secs(dice.pick(&[2, 30]));
        }
        if !self.suspends {
            settings.max_queued_messages =
                dice.pick(&[None, None, Some(8)]).filter(|_| self.is_tight);
            settings.queue_overflow = Some(Overflow::Hold);
        }
    }
}

impl Role {
    fn new(index: usize, dice: &mut Dice) -> Self {
        let version = dice.pick(&[&VERSIONS[..], &[Version::V5]].concat());
        let brief = if version.is_v5() { 15 } else { u32::MAX };
        let group = dice.one_in(3).then(|| dice.pick(&[0, 0, 0, 1]));
        let interest = |(filter, topics): (&str, _), levels: &[usize], dice: &mut Dice| Interest {
            subscription: Subscription::new(filter).qos(LEVELS[dice.pick(levels)]),
            topics,
        };
        let mut interests =
            Vec::from_iter(group.map(|it| interest((GROUPS[it], SHARED), &[1, 1, 2], dice)));
        let mut filters = FILTERS[..if group.is_some() { 2 } else { FILTERS.len() }].to_vec();
        for _ in 0..filters.len().min(1 + dice.below(3)) {
            let filter = filters.swap_remove(dice.below(filters.len()));
            let mut plain = interest(filter, &[0, 1, 1, 2, 2, 2], dice);
            plain.subscription.no_local = version.is_v5() && dice.one_in(5);
            plain.subscription.id =
                (version.is_v5() && dice.one_in(3)).then_some(filters.len() as u32 + 1);
            interests.push(plain);
        }
        Self {
            name: format!("c{index}"),
            version,
            expiry: dice.pick(&[0, brief, u32::MAX, u32::MAX]),
            group,
            interests,
            takes_large: !version.is_v5() || group.is_some() || !dice.one_in(5),
        }
    }

    /// The options of one more program in this role, apart from its will.
    pub(crate) fn options(&self, dice: &mut Dice) -> Options {
        let mut options = Options::new("broker").unwrap();
        (options.client_id, options.username) = (self.name.clone(), Some(self.name.clone()));
        options.version = self.version;
        options.session_expiry = Duration::from_secs(self.expiry.into());
        options.clean_start = self.expiry == 0 || self.version.is_v5() && dice.one_in(5);
        options.keep_alive = Duration::from_secs(dice.pick(&[0, 10, 60]));
        options.receive_maximum = dice.pick(&[1, 3, 20, 1024]);
        options.restart_when_stale = dice.one_in(8);
        options.keep_latest = dice.one_in(8);
        options.queue_limit = dice.pick(&[16 * KIB, MIB, MIB]);
        options.reconnect = Some((Duration::from_millis(20), Duration::from_millis(500)));
        if !self.takes_large {
            options.max_packet_size = MAX_PACKET_SIZE;
        }
        options
    }

    /// Whether it gets this topic through its group.
    pub(crate) fn shares(&self, topic: usize) -> bool {
        self.group.is_some() && SHARED.contains(&topic)
    }
}
