//! Disconnecting clients and dropping sessions, and what each of those destroys.

use log::info;
use serde::{Deserialize, Serialize};

use super::bridge_id::{Part, bridge_name};
use super::webhooks::WebhookPart;
use super::{ActionError, Done, Inspector, Operator};
use crate::broker::base::{CloseReason, Fuel, Recipient, SessionId};
use crate::broker::sessions::Owed;

const CONFIGURED: &str = "that is a bridge or a webhook, which the configuration controls";

/// What is done to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Removal {
    /// Its connection is closed. Its session and its will follow their own rules.
    Disconnect,
    /// Its session is ended. The queue of a bridge or a webhook takes with it what is set aside,
    /// and may be dropped only once that is not configured.
    DropSession,
}

/// What the removal of one client destroys.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Stake {
    /// The messages that are lost whatever becomes of its groups.
    pub lost: Owed,
    /// How many messages stay in a session that outlives its connection.
    pub kept: usize,
    /// Whether the session ends.
    pub ends: bool,
    /// How many subscriptions end with it.
    pub subscriptions: usize,
    /// Whether the client has a connection, which is closed.
    pub is_online: bool,
    /// Whether it has a will, which is then published.
    pub has_will: bool,
    /// The shared groups that it leaves, or has messages of.
    pub groups: Vec<GroupStake>,
}

/// What the end of a session means to one shared group.
#[derive(Debug, Deserialize, Serialize)]
pub struct GroupStake {
    /// The group's name.
    pub name: String,
    /// The group's filter.
    pub filter: String,
    /// Whether the session is a member. It may have unsubscribed, and still have messages.
    pub is_member: bool,
    /// The messages that go back to the group, and are lost only if that ends too.
    pub returning: Owed,
    /// The group's backlog, if the session is its only member and no other shard has a part of it.
    pub backlog: Option<Owed>,
}

impl Stake {
    /// How many messages wait in the session's backlog, if it ends.
    pub fn queued(&self) -> usize {
        self.lost.queued + self.groups.iter().map(|it| it.returning.queued).sum::<usize>()
    }
}

impl Inspector<'_> {
    /// What the removal of each of the first few clients would destroy now.
    pub fn stakes(self, ids: &[String], removal: Removal) -> Vec<Result<Stake, ActionError>> {
        let mut fuel = Fuel::SLICE;
        let stake = |id: &String| {
            let has_fuel = !fuel.is_spent();
            fuel.spend(Fuel::UPDATE);
            has_fuel.then(|| Ok(self.stake(&self.removed(id, removal)?, removal, &mut fuel)))
        };
        ids.iter().map_while(stake).collect()
    }

    /// The sessions that a removal acts on.
    fn removed(self, client_id: &str, removal: Removal) -> Result<Vec<SessionId>, ActionError> {
        let table = self.sessions.table();
        let id = table.find(client_id).ok_or(ActionError::Absent("there is no such session"))?;
        let session = &self.sessions[id];
        match (removal, bridge_name(client_id)) {
            (Removal::Disconnect, _) => {
                if self.resources.listeners[session.identity().listener].is_for_bridges {
                    return Err(ActionError::Invalid(CONFIGURED.into()));
                }
                let connected = session.connection().map(|_| vec![id]);
                connected.ok_or(ActionError::Absent("that client is not connected"))
            }
            (Removal::DropSession, None) => match WebhookPart::of(client_id) {
                Some((name, WebhookPart::Queue))
                    if self.ops.webhooks.iter().any(|it| it == name) =>
                {
                    Err(ActionError::Invalid(CONFIGURED.into()))
                }
                Some((name, WebhookPart::Queue)) => {
                    Ok(WebhookPart::ALL.iter().filter_map(|it| table.find(&it.id(name))).collect())
                }
                Some((_, WebhookPart::Rejected)) | None => Ok(vec![id]),
            },
            (Removal::DropSession, Some((name, Part::Queue)))
                if self.ops.bridges.contains(&name) =>
            {
                Err(ActionError::Invalid(CONFIGURED.into()))
            }
            (Removal::DropSession, Some((name, part))) => {
                let parts = if part == Part::Queue { &Part::ALL[..] } else { &Part::ASIDE };
                Ok(parts.iter().filter_map(|part| table.find(&part.id(&name))).collect())
            }
        }
    }

    fn stake(self, ids: &[SessionId], removal: Removal, fuel: &mut Fuel) -> Stake {
        let (sessions, groups, mut stake) =
            (self.sessions, self.sessions.groups(), Stake::default());
        for &id in ids {
            stake.is_online |= sessions[id].connection().is_some();
            stake.has_will |= sessions[id].will().is_some();
            if removal == Removal::Disconnect && sessions[id].is_persistent() {
                (stake.lost, stake.kept) = sessions.lost_offline(id, self.resources.settings);
                continue;
            }
            let (lost, mut returning) = sessions.lost_at_end(id, fuel);
            stake.lost += lost;
            stake.ends = true;
            stake.subscriptions += sessions[id].subscription_count();
            groups.of(id).for_each(|group| _ = returning.entry(group).or_default());
            for (group_id, returning) in returning {
                let group = &groups[group_id];
                let is_member = group.options_of(id).is_some();
                let is_alone = is_member && group.len() == 1 && sessions.peers().is_none();
                let (name, filter) =
                    (group.name().to_string(), self.topics.subscriptions.text(group.filter()));
                fuel.spend(Fuel::UPDATE + (name.len() + filter.len()) / 16);
                let backlog = is_alone.then(|| sessions.waiting_for(Recipient::Group(group_id)));
                stake.groups.push(GroupStake { name, filter, is_member, returning, backlog });
            }
        }
        stake
    }
}

impl Operator<'_> {
    /// Closes a client's connection.
    pub fn disconnect(&mut self, client_id: &str) -> Result<(), ActionError> {
        self.remove(client_id, Removal::Disconnect).map(drop)
    }

    /// Ends a session, and gives the number of messages that waited for it.
    pub fn drop_session(&mut self, client_id: &str) -> Result<Done<usize>, ActionError> {
        let (stake, has_written) = self.remove(client_id, Removal::DropSession)?;
        Ok(self.done(stake.queued(), has_written))
    }

    /// Removes the first few of these clients, and gives what that has destroyed for each.
    pub fn remove_some(
        &mut self,
        ids: &[String],
        removal: Removal,
    ) -> Done<Vec<Result<Stake, ActionError>>> {
        let (mut outcomes, mut must_sync) = (Vec::new(), false);
        self.core.cx.fuel = Fuel::SLICE;
        for id in ids {
            outcomes.push(self.remove(id, removal).map(|(stake, has_written)| {
                must_sync |= has_written;
                stake
            }));
            self.core.cx.fuel.spend(Fuel::UPDATE);
            if self.core.cx.fuel.is_spent() {
                break;
            }
        }
        self.done(outcomes, must_sync)
    }

    /// Also gives whether the answer has to wait for the store.
    fn remove(&mut self, client_id: &str, removal: Removal) -> Result<(Stake, bool), ActionError> {
        let (ids, mut fuel) = (self.inspect().removed(client_id, removal)?, self.core.cx.fuel);
        let stake = self.inspect().stake(&ids, removal, &mut fuel);
        let is_stored = ids.iter().any(|&id| self.core.sessions[id].is_stored());
        self.core.cx.fuel = fuel;
        log(client_id, removal, &stake);
        self.core.operation(|core| {
            for id in ids {
                match (removal, core.sessions[id].connection()) {
                    (Removal::Disconnect, Some(it)) => core.close(it, CloseReason::Administrator),
                    _ => core.end_session(id, CloseReason::Administrator),
                }
            }
        });
        Ok((stake, is_stored && removal == Removal::DropSession))
    }
}

fn log(client_id: &str, removal: Removal, stake: &Stake) {
    let (mut lost, mut of_groups) = (stake.lost, 0);
    for (group, backlog) in stake.groups.iter().filter_map(|it| Some((it, it.backlog?))) {
        lost += group.returning;
        of_groups += backlog.queued;
    }
    let action = match removal {
        Removal::DropSession => "drops the session of",
        Removal::Disconnect if lost.messages() + of_groups > 0 => "disconnects",
        Removal::Disconnect => return,
    };
    let others = [(lost.in_flight, "in flight"), (of_groups, "of groups that end with it")];
    let others =
        others.iter().filter(|it| it.0 > 0).map(|(count, what)| format!(", and {count} {what}"));
    let (queued, others) = (lost.queued, String::from_iter(others));
    info!("An administrator {action} {client_id}, with {queued} queued messages{others}.");
}
