//! The commands of `$CONTROL/dynamic-security/v1`. Each is carried out whole or not at all.

mod clients;
mod groups;
mod roles;

use std::net::IpAddr;

use arcstr::ArcStr;
use serde_json::{Value, json};

use super::fields::{Fault, Fields, Named, default_kinds};
use super::format::{Object, with};
use crate::access::users::{Edit, Ranking, Users};

/// The most that the responses to one message may hold.
const MAX_RESPONSES: usize = 32 << 20;
const UNKNOWN: &str = "Unknown command";

/// Gives the addresses that each of these users is connected from.
pub type Connections<'a> = &'a dyn Fn(Vec<ArcStr>) -> Vec<Vec<IpAddr>>;

type Change = fn(&mut Edit, Fields<'_>) -> Result<(), Fault>;
type Query = fn(&Users, Fields<'_>, Connections<'_>) -> Result<Value, Fault>;

const CHANGES: &[(&str, Change)] = &[
    ("addClientRole", clients::add_role),
    ("createClient", clients::create),
    ("deleteClient", clients::delete),
    ("disableClient", clients::disable),
    ("enableClient", clients::enable),
    ("modifyClient", clients::modify),
    ("removeClientRole", clients::remove_role),
    ("setClientId", clients::set_id),
    ("setClientPassword", clients::set_password),
    ("addGroupClient", groups::add_member),
    ("addGroupRole", groups::add_role),
    ("createGroup", groups::create),
    ("deleteGroup", groups::delete),
    ("modifyGroup", groups::modify),
    ("removeGroupClient", groups::remove_member),
    ("removeGroupRole", groups::remove_role),
    ("setAnonymousGroup", groups::set_anonymous),
    ("addRoleACL", roles::add_rule),
    ("createRole", roles::create),
    ("deleteRole", roles::delete),
    ("modifyRole", roles::modify),
    ("removeRoleACL", roles::remove_rule),
    ("setDefaultACLAccess", set_defaults),
];

const QUERIES: &[(&str, Query)] = &[
    ("getClient", clients::get),
    ("listClients", clients::list),
    ("getAnonymousGroup", groups::get_anonymous),
    ("getGroup", groups::get),
    ("listGroups", groups::list),
    ("getRole", roles::get),
    ("listRoles", roles::list),
    ("getDefaultACLAccess", get_defaults),
    ("getDetails", get_details),
];

/// The responses to one message, for as long as it is not known whether its changes were saved.
#[derive(Default)]
pub struct Responses(Vec<Response>);

struct Response {
    /// The name of the command, and its correlation data.
    head: Object,
    /// The whole response, in JSON.
    text: String,
    has_failed: bool,
}

impl Responses {
    /// The payload for the client. With a `failure`, no command has had any effect, and what one has
    /// read may never have been true.
    pub fn finish(self, failure: Option<&str>) -> Vec<u8> {
        let texts =
            self.0.into_iter().map(|response| match failure.filter(|_| !response.has_failed) {
                Some(failure) => Response::new(response.head, Err(failure.into())).text,
                None => response.text,
            });
        format!("{{\"responses\":[{}]}}", texts.collect::<Vec<_>>().join(",")).into()
    }

    /// The response to a message of which no command was read.
    pub(super) fn of_fault(fault: &str) -> Self {
        Self(vec![Response::new(head(UNKNOWN), Err(fault.into()))])
    }
}

impl Response {
    fn new(head: Object, outcome: Result<Option<Value>, Fault>) -> Self {
        let has_failed = outcome.is_err();
        let whole = match outcome {
            Ok(None) => head.clone(),
            Ok(Some(data)) => with(head.clone(), "data", data),
            Err(fault) => with(head.clone(), "error", fault.into()),
        };
        Self { head, text: Value::from(whole).to_string(), has_failed }
    }
}

fn head(command: &str) -> Object {
    with(Object::new(), "command", command.into())
}

/// Carries out the commands in a payload. `actor` names their sender in the log.
pub fn run_commands(
    edit: &mut Edit,
    payload: &[u8],
    actor: &str,
    connections: Connections<'_>,
) -> Responses {
    let Ok(message) = serde_json::from_slice(payload) else {
        return Responses::of_fault("Payload not valid JSON");
    };
    let Ok(Some(commands)) = Fields(&message).list("commands") else {
        return Responses::of_fault("Invalid/missing commands");
    };
    let (mut responses, mut room) = (Vec::new(), MAX_RESPONSES);
    let too_large = || format!("The responses exceed {MAX_RESPONSES} bytes; use count and offset");
    for command in commands {
        let (response, is_last) = match identify(command) {
            Err((name, fault)) => (Response::new(head(name), Err(fault.into())), true),
            Ok((_, head)) if room == 0 => (Response::new(head, Err(too_large())), true),
            Ok((name, head)) => match run(edit, name, command, actor, connections) {
                Ok(Some(data)) => match Response::new(head, Ok(Some(data))) {
                    it if it.text.len() > room => (Response::new(it.head, Err(too_large())), true),
                    it => (it, false),
                },
                outcome => (Response::new(head, outcome), false),
            },
        };
        room = room.saturating_sub(response.text.len());
        responses.push(response);
        if is_last {
            break;
        }
    }
    Responses(responses)
}

/// A command's name, and what its response begins with. After a fault here, no further command of
/// the message is carried out.
fn identify(command: Fields<'_>) -> Result<(&str, Object), (&str, &'static str)> {
    if !command.0.is_object() {
        return Err((UNKNOWN, "Command not an object"));
    }
    let name = command.text("command").or(Err((UNKNOWN, "Missing command")))?;
    match command.optional_text("correlationData") {
        Ok(None) => Ok((name, head(name))),
        Ok(Some(data)) => Ok((name, with(head(name), "correlationData", data.into()))),
        Err(_) => Err((name, "Invalid correlationData data type.")),
    }
}

fn run(
    edit: &mut Edit,
    name: &str,
    command: Fields<'_>,
    actor: &str,
    connections: Connections<'_>,
) -> Result<Option<Value>, Fault> {
    if let Some((_, query)) = QUERIES.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
        return query(edit, command, connections).map(Some);
    }
    let (name, change) =
        CHANGES.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).ok_or(UNKNOWN)?;
    edit.attempt(|edit| change(edit, command))?;
    let keys = ["username", "groupname", "rolename", "acltype", "topic"];
    let names = keys.iter().filter_map(|key| Some(format!(" | {key}={}", command.text(key).ok()?)));
    edit.note(format!("dynsec: {actor} | {name}{}", names.collect::<String>()));
    Ok(None)
}

/// The part of a list that `offset` and `count` ask for.
fn page<T>(all: impl Iterator<Item = T>, command: Fields<'_>) -> impl Iterator<Item = T> {
    let number = |key| command.integer(key).and_then(|it| usize::try_from(it).ok());
    all.skip(number("offset").unwrap_or(0)).take(number("count").unwrap_or(usize::MAX))
}

fn is_verbose(command: Fields<'_>) -> bool {
    command.flag("verbose") == Ok(Some(true))
}

/// The roles that a command names, all of which must exist.
fn roles_of(users: &Users, command: Fields<'_>) -> Result<Option<Ranking>, Fault> {
    let roles = command.ranking("roles", Named::Role);
    let roles = roles.or(Err("'roles' not an array or missing/invalid rolename"))?;
    roles
        .iter()
        .flat_map(Ranking::names)
        .try_for_each(|name| roles::find(users, name).map(drop))?;
    Ok(roles)
}

fn set_defaults(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let rules = command.list("acls").ok().flatten().ok_or("Missing/invalid actions array")?;
    let mut defaults = edit.defaults();
    for rule in rules {
        let (wanted, mut kinds) = (rule.text("acltype")?, default_kinds(&mut defaults).into_iter());
        let kind = kinds.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        *kind.ok_or("Unknown acltype")?.1 = match (rule.flag("allow")?, rule.text("access")) {
            (Some(allows), _) => allows,
            // The `mosquitto_ctrl` of 2.0.11 sends this instead.
            (None, Ok(word @ ("allow" | "deny"))) => word == "allow",
            (None, _) => return Err("Invalid allow".into()),
        };
    }
    edit.set_defaults(defaults);
    Ok(())
}

fn get_defaults(users: &Users, _: Fields<'_>, _: Connections<'_>) -> Result<Value, Fault> {
    let mut defaults = users.defaults();
    let rules =
        default_kinds(&mut defaults).map(|(kind, it)| json!({ "acltype": kind, "allow": it }));
    Ok(json!({ "acls": rules }))
}

fn get_details(users: &Users, _: Fields<'_>, _: Connections<'_>) -> Result<Value, Fault> {
    Ok(json!({
        "clientCount": users.users().len(),
        "groupCount": users.groups().len(),
        "roleCount": users.roles().len(),
        "changeIndex": users.change_index(),
    }))
}
