//! What a new file of users starts with.

use std::path::Path;
use std::{env, fs};

use log::warn;

use super::password;
use super::settings::{FileError, FirstUsers, UsersFile};
use crate::access::users::RuleKind::{
    self, PublishClientReceive, PublishClientSend, SubscribePattern, UnsubscribePattern,
};
use crate::access::users::{DefaultAccess, Edit, Group, Ranking, Role, RoleRule, User, Users};
use crate::lines::without_byte_order_mark;
use crate::replace;

const PASSWORD_VARIABLE: &str = "MOSQUITTO_DYNSEC_PASSWORD";
const SHORTEST_FROM_VARIABLE: usize = 12;

const EVERYTHING: &[RuleKind] =
    &[PublishClientSend, PublishClientReceive, SubscribePattern, UnsubscribePattern];
const READING: &[RuleKind] = &[PublishClientReceive, SubscribePattern, UnsubscribePattern];

/// The roles that scripts for Mosquitto 2.1 expect to find.
const ROLES: [(&str, &str, &[RuleKind]); 7] = [
    ("broker-admin", "$CONTROL/broker/#", EVERYTHING),
    ("client", "#", EVERYTHING),
    ("dynsec-admin", "$CONTROL/dynamic-security/#", EVERYTHING),
    ("super-admin", "$CONTROL/#", EVERYTHING),
    ("sys-notify", "$SYS/broker/connection/%c/state", &[PublishClientSend]),
    ("sys-observe", "$SYS/#", READING),
    ("topic-observe", "#", READING),
];

pub(super) fn users(file: &UsersFile) -> Result<Users, FileError> {
    let mut edit = Edit::default();
    edit.set_defaults(DefaultAccess {
        receive: true,
        unsubscribe: true,
        ..DefaultAccess::default()
    });
    if let FirstUsers::AsMosquitto(password_file) = &file.first_users {
        add_mosquittos(&mut edit, file.path(), password_file.as_deref())
            .map_err(|cause| FileError::Create { path: file.path().into(), cause })?;
    }
    Ok(edit.to_users())
}

fn add_mosquittos(
    edit: &mut Edit,
    path: &Path,
    password_file: Option<&Path>,
) -> Result<(), String> {
    for (name, filter, kinds) in ROLES {
        let mut role = Role::default();
        role.set_rules(kinds.iter().filter_map(|&kind| RoleRule::new(kind, filter, 0, true)));
        edit.set_role(name, Some(role));
    }
    edit.set_group("unauthenticated", Some(Group::default()));
    edit.set_anonymous_group(Some("unauthenticated"));

    let mut add = |name, password: &str, roles: &[&str]| {
        let password = Some(password::hash(password).map_err(|error| error.to_string())?);
        let roles = roles.iter().map(|&role| (role, Ranking::DEFAULT_PRIORITY)).collect();
        edit.set_user(name, Some(User { password, roles, ..User::default() }));
        Ok::<_, String>(())
    };
    let administrator = ["super-admin", "sys-observe", "topic-observe"];
    if let Some(password) = given_password(password_file)? {
        return add("admin", &password, &administrator);
    }
    let [first, second] = [(); 2].map(|()| password::random().map_err(|error| error.to_string()));
    let (first, second, list) = (first?, second?, path.with_added_extension("pw"));
    replace::by_rename(&list, None, format!("admin {first}\ndemoclient {second}\n").as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", list.display()))?;
    warn!("The first users' passwords are in {}. Delete it once you have them.", list.display());
    add("admin", &first, &administrator)?;
    add("democlient", &second, &["client"])
}

/// The administrator's password from `password_init_file`, or else from the environment.
fn given_password(file: Option<&Path>) -> Result<Option<String>, String> {
    let Some(path) = file else {
        let password = env::var(PASSWORD_VARIABLE).ok();
        return match password.as_ref().is_some_and(|it| it.len() < SHORTEST_FROM_VARIABLE) {
            true => {
                Err(format!("{PASSWORD_VARIABLE} is shorter than {SHORTEST_FROM_VARIABLE} bytes"))
            }
            false => Ok(password),
        };
    };
    let text = fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    match without_byte_order_mark(&text).lines().next().map(str::trim_end) {
        None | Some("") => Err(format!("{}:1: the password is empty", path.display())),
        line => Ok(line.map(Into::into)),
    }
}
