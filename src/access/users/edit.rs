//! Making the next version of the database, and knowing whom that affects.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::OnceLock;

use arcstr::ArcStr;

use super::{CompiledRole, DefaultAccess, Group, Ranking, Role, User, Users};

/// Changes that are saved together, and then take effect together. It can be read as the database
/// with the changes so far.
#[derive(Default)]
pub struct Edit {
    users: Users,
    /// In the order of the changes, so that an [attempt](Self::attempt) can be taken back.
    log: Vec<Mark>,
}

enum Mark {
    Changed(Changed),
    /// The connections of the users that this concerns are to be closed.
    Disconnect(Changed),
    Note(String),
}

/// A part of the database that was added, replaced or removed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    /// The user of that name.
    User(ArcStr),
    /// The group of that name.
    Group(ArcStr),
    /// The role of that name.
    Role(ArcStr),
    /// Which group is the anonymous one.
    AnonymousGroup,
    /// The default access.
    Defaults,
}

/// A new version of the database, for a broker.
#[derive(Clone)]
pub struct UserUpdate {
    /// The new version.
    pub users: Users,
    /// The users whose sessions must be looked at.
    pub affected: Vec<Affected>,
    /// Whether every session must be.
    pub affects_all: bool,
}

impl UserUpdate {
    /// An update to a version that may differ from the last in any way.
    pub fn of_all(users: Users) -> Self {
        Self { users, affected: Vec::new(), affects_all: true }
    }
}

/// A user whose login or permissions may have changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affected {
    /// `None` stands for the anonymous clients.
    pub username: Option<ArcStr>,
    /// Whether the user's connections are closed even if their logins still pass.
    pub disconnects: bool,
}

impl Edit {
    /// An edit that has changed nothing yet.
    pub fn new(users: Users) -> Self {
        Self { users, log: Vec::new() }
    }

    /// Keeps all that `work` does if it succeeds, and none of it otherwise. What is kept counts as
    /// one change.
    pub fn attempt<T, E>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (before, marks) = (self.users.clone(), self.log.len());
        let outcome = work(self);
        if outcome.is_err() {
            self.users = before;
            self.log.truncate(marks);
        } else if self.log[marks..].iter().any(|mark| matches!(mark, Mark::Changed(_))) {
            self.users.change_index = before.change_index.saturating_add(1);
        }
        outcome
    }

    /// Adds or replaces a user, or with `None` removes one.
    pub fn set_user(&mut self, name: &str, new: Option<User>) {
        let Users { users, members, holders, .. } = &mut self.users;
        let old = users.get_key_value(name);
        let name = old.map_or_else(|| name.into(), |(name, _)| name.clone());
        let rankings: [fn(&User) -> &Ranking; 2] = [|user| &user.groups, |user| &user.roles];
        for (pairs, ranking) in [members, holders].into_iter().zip(rankings) {
            for first in old.iter().flat_map(|(_, user)| ranking(user).names()) {
                pairs.remove_mut(&(first.clone(), name.clone()));
            }
            for first in new.iter().flat_map(|user| ranking(user).names()) {
                pairs.insert_mut((first.clone(), name.clone()));
            }
        }
        match new {
            Some(user) => users.insert_mut(name.clone(), user),
            None => _ = users.remove_mut(&name),
        }
        self.log.push(Mark::Changed(Changed::User(name)));
    }

    /// Changes a user, and returns `None` if there is none of that name.
    pub fn change_user<T>(&mut self, name: &str, change: impl FnOnce(&mut User) -> T) -> Option<T> {
        let mut user = self.user(name)?.clone();
        let outcome = change(&mut user);
        self.set_user(name, Some(user));
        Some(outcome)
    }

    /// Adds or replaces a group, or with `None` removes one and disconnects its members.
    pub fn set_group(&mut self, name: &str, new: Option<Group>) {
        match new {
            Some(group) => self.users.groups.insert_mut(name.into(), group),
            None => {
                self.empty_group(name);
                self.users.groups.remove_mut(name);
            }
        }
        self.log.push(Mark::Changed(Changed::Group(name.into())));
    }

    /// Takes every user out of a group, and disconnects them.
    pub fn empty_group(&mut self, name: &str) {
        for member in self.members(name).cloned().collect::<Vec<_>>() {
            self.change_user(&member, |user| user.groups.remove(name));
            self.disconnect(Changed::User(member));
        }
    }

    /// Adds or replaces a role, or with `None` removes one and disconnects those who had it.
    pub fn set_role(&mut self, name: &str, new: Option<Role>) {
        self.log.push(Mark::Changed(Changed::Role(name.into())));
        if let Some(role) = new {
            let role = CompiledRole { role, rules: OnceLock::new() };
            return self.users.roles.insert_mut(name.into(), role);
        }
        let before = self.users.clone();
        for holder in before.holders(name) {
            self.change_user(holder, |user| user.roles.remove(name));
            self.disconnect(Changed::User(holder.clone()));
        }
        for (group_name, group) in before.groups().filter(|(_, it)| it.roles.contains(name)) {
            let mut group = group.clone();
            group.roles.remove(name);
            self.set_group(group_name, Some(group));
            self.disconnect(Changed::Group(group_name.clone()));
        }
        self.users.roles.remove_mut(name);
    }

    /// Sets what is allowed where no role decides.
    pub fn set_defaults(&mut self, defaults: DefaultAccess) {
        self.users.defaults = defaults;
        self.log.push(Mark::Changed(Changed::Defaults));
    }

    /// Sets the group whose roles apply to clients with no user name.
    pub fn set_anonymous_group(&mut self, name: Option<&str>) {
        self.users.anonymous_group = name.map(Into::into);
        self.log.push(Mark::Changed(Changed::AnonymousGroup));
    }

    /// Sets the count of changes to what a file has.
    pub fn set_change_index(&mut self, index: u64) {
        self.users.change_index = index;
    }

    /// Has the connections closed of all whom a part of the database concerns. They log in again,
    /// and subscribe to what they now may.
    pub fn disconnect(&mut self, part: Changed) {
        self.log.push(Mark::Disconnect(part));
    }

    /// Adds a sentence for the log, which is written once the changes are saved.
    pub fn note(&mut self, sentence: String) {
        self.log.push(Mark::Note(sentence));
    }

    /// See [`note`](Self::note).
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.log.iter().filter_map(|mark| match mark {
            Mark::Note(sentence) => Some(&**sentence),
            _ => None,
        })
    }

    /// What has been added, replaced or removed.
    pub fn changes(&self) -> BTreeSet<&Changed> {
        let changed = self.log.iter().filter_map(|mark| match mark {
            Mark::Changed(part) => Some(part),
            _ => None,
        });
        changed.collect()
    }

    /// The new version.
    pub fn to_users(&self) -> Users {
        for mark in &self.log {
            if let Mark::Changed(Changed::Role(name)) = mark {
                self.users.roles.get(name).map(CompiledRole::rules);
            }
        }
        self.users.clone()
    }

    /// The new version, with all whom the changes concern.
    pub fn finish(self) -> UserUpdate {
        let users = self.to_users();
        let mut parts = BTreeMap::<Changed, bool>::new();
        for mark in self.log {
            match mark {
                Mark::Changed(part) => _ = parts.entry(part).or_default(),
                Mark::Disconnect(part) => _ = parts.insert(part, true),
                Mark::Note(_) => {}
            }
        }
        let mut names = BTreeMap::<Option<ArcStr>, bool>::new();
        let mut affect = |name: Option<&ArcStr>, disconnects: bool| {
            *names.entry(name.cloned()).or_default() |= disconnects;
        };
        let mut has_roles = false;
        for (part, &disconnects) in &parts {
            match part {
                Changed::User(name) => affect(Some(name), disconnects),
                Changed::Role(role) => {
                    users.holders(role).for_each(|name| affect(Some(name), disconnects));
                    has_roles = true;
                }
                Changed::AnonymousGroup => affect(None, disconnects),
                Changed::Group(_) | Changed::Defaults => {}
            }
        }
        // No index leads from a role to its groups, so one pass finds them for all the roles.
        let by_role = users.groups().take_while(|_| has_roles).filter_map(|(name, group)| {
            let roles = group.roles.names().filter_map(|it| parts.get(&Changed::Role(it.clone())));
            Some((name, *roles.max()?))
        });
        let by_name = parts.iter().filter_map(|(part, &disconnects)| match part {
            Changed::Group(name) => Some((name, disconnects)),
            _ => None,
        });
        for (group, disconnects) in by_role.chain(by_name) {
            users.members(group).for_each(|name| affect(Some(name), disconnects));
            if users.anonymous_group() == Some(group) {
                affect(None, disconnects);
            }
        }
        let affected =
            names.into_iter().map(|(username, disconnects)| Affected { username, disconnects });
        let affects_all = parts.contains_key(&Changed::Defaults);
        UserUpdate { users, affected: affected.collect(), affects_all }
    }
}

impl Deref for Edit {
    type Target = Users;

    fn deref(&self) -> &Users {
        &self.users
    }
}
