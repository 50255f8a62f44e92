//! Bringing sessions under rules or users that have changed, a slice in each turn.

use std::collections::VecDeque;

use arcstr::ArcStr;

use super::{Inspector, Operator};
use crate::access::users::Affected;
use crate::broker::base::{CloseReason, Fuel, Peer, SessionId};
use crate::broker::mqtt::{CommandReply, Handler};

/// How many of one user's sessions one step takes.
const SESSIONS_PER_STEP: usize = 256;

/// What is left to do, in order.
#[derive(Default)]
pub(crate) struct Review(VecDeque<Step>);

enum Step {
    /// Renew every session, from this page on.
    All(usize),
    /// Treat one user's sessions, from this id on.
    User(Option<ArcStr>, SessionId, Treatment),
    Reply(CommandReply),
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    /// The session gets today's rights, and its client stays if its login still passes.
    Renew,
    /// The session gets today's rights, and a later step disconnects its client.
    RenewRights,
    Disconnect,
}

impl Review {
    pub(crate) fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add_all(&mut self) {
        self.0.retain(|step| !matches!(step, Step::All(_)));
        self.0.push_front(Step::All(0));
    }

    /// The replies come once the change is in effect, and before their own clients may be
    /// disconnected for it.
    pub(crate) fn add_users(&mut self, affected: &[Affected], replies: Vec<CommandReply>) {
        let step =
            |it: &Affected, treatment| Step::User(it.username.clone(), SessionId::at(0), treatment);
        self.0.extend(affected.iter().map(|it| match it.disconnects {
            true => step(it, Treatment::RenewRights),
            false => step(it, Treatment::Renew),
        }));
        self.0.extend(replies.into_iter().map(Step::Reply));
        let disconnected = affected.iter().filter(|it| it.disconnects);
        self.0.extend(disconnected.map(|it| step(it, Treatment::Disconnect)));
    }
}

impl Operator<'_> {
    pub(in crate::broker) fn review(&mut self) {
        let (core, steps) = (&mut self.core, &mut self.ops.review.0);
        core.cx.fuel = Fuel::SLICE;
        while let Some(step) = (!core.cx.fuel.is_spent()).then(|| steps.pop_front()).flatten() {
            core.cx.fuel.spend(Fuel::UPDATE);
            match step {
                Step::All(page) => {
                    let Some(ids) = core.sessions.table().page(page) else { continue };
                    treat(core, ids.collect(), Treatment::Renew);
                    steps.push_front(Step::All(page + 1));
                }
                Step::User(name, first, treatment) => {
                    let mut sessions = core.sessions.table().of_user(name.as_ref(), first);
                    let ids = sessions.by_ref().take(SESSIONS_PER_STEP).collect();
                    if let Some(next) = sessions.next() {
                        steps.push_front(Step::User(name, next, treatment));
                    }
                    drop(sessions);
                    treat(core, ids, treatment);
                }
                Step::Reply(reply) => core.operation(|core| core.finish_command(reply)),
            }
        }
    }
}

fn treat(core: &mut Handler<'_>, ids: Vec<SessionId>, treatment: Treatment) {
    for id in ids {
        // One client's will can cost another its session.
        if core.sessions.table().get(id).is_none() {
            continue;
        }
        core.operation(|core| {
            if treatment != Treatment::Disconnect {
                core.sessions.renew_access(&mut core.cx, id);
            }
            let (session, listeners) = (&core.sessions[id], core.cx.listeners);
            let Some(connection) = session.connection() else { return };
            let has_users = listeners.users_of(&listeners[session.identity().listener]).is_some();
            match treatment {
                Treatment::Renew => core.judge_again(connection),
                Treatment::Disconnect if has_users => {
                    core.close(connection, CloseReason::UserChanged)
                }
                Treatment::RenewRights | Treatment::Disconnect => {}
            }
        });
    }
}

impl Inspector<'_> {
    /// Whether every change of the rules and the users is in effect.
    pub fn is_reviewed(self) -> bool {
        self.ops.review.is_over()
    }

    /// The addresses that a user of the user database is connected from, among its first `limit`
    /// sessions.
    pub fn addresses_of(self, username: &ArcStr, limit: usize) -> Vec<Peer> {
        let sessions = self.sessions.table().of_user(Some(username), SessionId::at(0)).take(limit);
        let connections = sessions.filter_map(|id| self.sessions[id].connection());
        connections.map(|id| self.connections[id].peer()).collect()
    }

    /// A sentence for each source of logins that is failing.
    pub fn login_troubles(self) -> Vec<String> {
        let mut troubles: Vec<_> =
            self.resources.listeners.backends().filter_map(|it| it.trouble()).collect();
        troubles.sort();
        troubles.dedup();
        troubles
    }
}
