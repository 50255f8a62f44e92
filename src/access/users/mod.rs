//! The user database as a value: users, groups and roles, and what they allow.

mod edit;
mod entries;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use arcstr::ArcStr;
use rpds::{RedBlackTreeMapSync as Map, RedBlackTreeSetSync as Set};

pub use self::edit::{Affected, Changed, Edit, UserUpdate};
pub use self::entries::{
    DefaultAccess, Description, Group, OldPassword, Ranking, Role, RoleRule, RuleKind, User,
};
use super::rule_set::RuleSet;
use super::{Operation, PasswordHash, PatternValues};

/// One version of the database. Only an [`Edit`] makes another.
///
/// Versions share all that they have in common. So a clone costs nothing, and each thread has its
/// own and takes no lock.
#[derive(Clone, Default)]
pub struct Users {
    users: Map<ArcStr, User>,
    groups: Map<ArcStr, Group>,
    roles: Map<ArcStr, CompiledRole>,
    /// Each group with each of its users.
    members: Set<(ArcStr, ArcStr)>,
    /// Each role with each user that has it as its own.
    holders: Set<(ArcStr, ArcStr)>,
    defaults: DefaultAccess,
    anonymous_group: Option<ArcStr>,
    change_index: u64,
}

/// A role is compiled when its edit is finished, however many changes that has made to it.
struct CompiledRole {
    role: Role,
    rules: OnceLock<Arc<RuleSet>>,
}

impl CompiledRole {
    fn rules(&self) -> &Arc<RuleSet> {
        self.rules.get_or_init(|| Arc::new(self.role.compile()))
    }
}

impl Users {
    /// The user of that name.
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    /// The group of that name.
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name)
    }

    /// The role of that name.
    pub fn role(&self, name: &str) -> Option<&Role> {
        self.roles.get(name).map(|it| &it.role)
    }

    /// The users, by name.
    pub fn users(&self) -> impl ExactSizeIterator<Item = (&ArcStr, &User)> {
        self.users.iter()
    }

    /// The users whose names come after this one.
    pub fn users_after<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a ArcStr, &'a User)> {
        self.users.range::<str, _>((Bound::Excluded(name), Bound::Unbounded))
    }

    /// The groups, by name.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&ArcStr, &Group)> {
        self.groups.iter()
    }

    /// The roles, by name.
    pub fn roles(&self) -> impl ExactSizeIterator<Item = (&ArcStr, &Role)> {
        self.roles.iter().map(|(name, it)| (name, &it.role))
    }

    /// The users in a group, by name.
    pub fn members(&self, group: &str) -> impl Iterator<Item = &ArcStr> + use<'_> {
        paired_with(&self.members, group)
    }

    /// The users that have a role as their own, by name.
    pub fn holders(&self, role: &str) -> impl Iterator<Item = &ArcStr> + use<'_> {
        paired_with(&self.holders, role)
    }

    /// What is allowed where no role decides.
    pub fn defaults(&self) -> DefaultAccess {
        self.defaults
    }

    /// The group whose roles apply to clients with no user name.
    pub fn anonymous_group(&self) -> Option<&ArcStr> {
        self.anonymous_group.as_ref()
    }

    /// How many changes there have ever been.
    pub fn change_index(&self) -> u64 {
        self.change_index
    }

    /// What the roles allow a user or, with no name, an anonymous client. `None` for a name that
    /// is not known.
    pub fn permissions(&self, username: Option<&str>) -> Option<RolePermissions> {
        let user = match username {
            Some(name) => Some(self.user(name)?),
            None => None,
        };
        let groups = user.iter().flat_map(|user| user.groups.names());
        let groups = groups.chain(self.anonymous_group.iter().filter(|_| user.is_none()));
        let rankings = groups.filter_map(|name| Some(&self.group(name)?.roles));
        let names = user.iter().map(|user| &user.roles).chain(rankings).flat_map(Ranking::names);
        let roles =
            names.filter_map(|name| Some(Arc::clone(self.roles.get(name)?.rules()))).collect();
        Some(RolePermissions { roles, defaults: self.defaults, denies_control: false })
    }

    /// A hash that nothing matches, for a name that has no password. It costs what the next name's
    /// does, so timing does not reveal which users exist.
    pub fn decoy(&self, username: &str) -> Arc<PasswordHash> {
        let neighbours = self.users_after(username).chain(self.users()).take(8);
        let model = neighbours.filter_map(|(_, user)| user.password.as_deref()).next();
        let mut number = DefaultHasher::new();
        username.hash(&mut number);
        Arc::new(PasswordHash::decoy(model, number.finish()))
    }
}

fn paired_with<'a>(
    pairs: &'a Set<(ArcStr, ArcStr)>,
    first: &str,
) -> impl Iterator<Item = &'a ArcStr> + use<'a> {
    let first = ArcStr::from(first);
    let from_there = pairs.range((first.clone(), ArcStr::new())..);
    from_there.map_while(move |(other, second)| (*other == first).then_some(second))
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Users").field("users", &self.users.size()).finish_non_exhaustive()
    }
}

/// One client's roles, in the order in which they decide.
#[derive(Clone, Debug)]
pub struct RolePermissions {
    roles: Box<[Arc<RuleSet>]>,
    defaults: DefaultAccess,
    denies_control: bool,
}

impl RolePermissions {
    /// The same permissions, apart from those under `$CONTROL`.
    #[must_use]
    pub fn without_control(self) -> Self {
        Self { denies_control: true, ..self }
    }

    /// `None` if no role decides and the defaults do not allow, which leaves it to an ACL file.
    #[inline]
    pub fn decide(&self, operation: Operation<'_>, names: &PatternValues) -> Option<bool> {
        if self.denies_control && operation.is_control() {
            return Some(false);
        }
        let by_default = || match operation {
            _ if operation.is_control() => false,
            Operation::Write(..) => self.defaults.send,
            // A session may have subscribed under other roles, or by leave of an ACL file.
            Operation::Read(topic) if self.defaults.receive => {
                let by_role = self.roles.iter().find_map(|role| role.is_subscribable(topic, names));
                by_role.unwrap_or(self.defaults.subscribe)
            }
            Operation::Read(_) => false,
            Operation::Subscribe(..) => self.defaults.subscribe,
            Operation::Unsubscribe(_) => self.defaults.unsubscribe,
        };
        let by_role = self.roles.iter().find_map(|role| role.decide(operation, names));
        by_role.or_else(|| by_default().then_some(true))
    }
}
