//! Histories of logins, AUTH packets, reloads and changes to the users.
//!
//! Besides what the harness checks, a user that is disabled must not be connected, and nobody may
//! get in with a password that was never set.

#![no_main]

#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::{Duration, SystemTime};

use arbitrary::{Arbitrary, Unstructured};
use culex::broker::AuthMethod;
use culex::broker::ops::{ClientQuery, Presence};
use culex::codec::{Packet, Property, PropertyList, ReasonCode, Verdict};
use culex::login::{Decision, Grant, Request, TopicRules};
use serde_json::{Value, json};

use self::support::{Client, Door, Net, Rules, filter, msg, password_file, rules};

const STEPS: usize = 100;
const NAMES: [&str; 3] = ["a", "b", ""];
const FILTERS: [&str; 5] = ["#", "t/%u", "t/a", "$share/g/t/a", "$CONTROL/#"];
/// What [`judge`] makes of each is in its name.
const SECRETS: [&str; 9] =
    ["wrong", "file", "accept", "rename", "brief", "rules", "challenge", "refuse", "unavailable"];
const COMMANDS: [&str; 14] = [
    "createClient",
    "deleteClient",
    "disableClient",
    "enableClient",
    "addClientRole",
    "removeClientRole",
    "createRole",
    "deleteRole",
    "addRoleACL",
    "createGroup",
    "deleteGroup",
    "addGroupClient",
    "addGroupRole",
    "setAnonymousGroup",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut source, net) = (Unstructured::new(bytes), Net::new());
    let allowed = ["publishClientSend", "publishClientReceive", "subscribe"];
    let acls = allowed.map(|kind| json!({ "acltype": kind, "allow": true }));
    net.administer(json!([{ "command": "setDefaultACLAccess", "acls": acls }]));
    let door = net.listen(listener([true; 4]));
    let mut clients = ["x", "y", "z"].map(|id| net.attempt(door.hello(id)));
    for _ in 0..STEPS {
        let Ok((slot, action)) = source.arbitrary::<(u8, Action<'_>)>() else { break };
        action.apply(&net, door, &mut clients[usize::from(slot) % 3]);
        let query = ClientQuery { state: Some(Presence::Online), ..ClientQuery::default() };
        for client in net.inspect(|broker| broker.inspect().clients(&query, None, 100).items) {
            let user = client.username.and_then(|name| net.users().user(&name).cloned());
            assert!(user.is_none_or(|user| !user.disabled) && client.id != "wrong");
        }
        if source.is_empty() {
            break;
        }
    }
});

fn listener([has_file, has_tokens, has_program, is_open]: [bool; 4]) -> Rules {
    let mut rules = rules().anonymous(is_open).users().acl("topic $CONTROL/#\npattern t/#");
    if has_tokens {
        rules = rules.backend(AuthMethod::Jwt, judge);
    }
    if has_file {
        rules = rules.passwords(&password_file("salt", &[("a", "file")]));
    }
    if has_program { rules.backend(AuthMethod::Program, judge) } else { rules }
}

fn judge(request: &Request) -> Decision {
    let secret = if request.method.is_some() { &request.data } else { &request.password };
    Decision::Accept(match &secret[..] {
        b"accept" => Grant::default(),
        b"rename" => Grant::default().with_username("b"),
        b"brief" => Grant::default().until(SystemTime::UNIX_EPOCH + Duration::from_secs(70)),
        b"rules" => Grant::default()
            .with_rules(TopicRules::from_json(&json!({ "all": ["t/${username}"] })).unwrap()),
        b"challenge" => return Decision::challenge("more", judge),
        b"refuse" => return Decision::Refuse(String::new()),
        b"unavailable" => return Decision::Unavailable(String::new()),
        _ => return Decision::Pass,
    })
}

/// A choice among a few values.
#[derive(Arbitrary, Clone, Copy)]
struct Pick(u8);

impl Pick {
    fn of<T: Copy>(self, choices: &[T]) -> T {
        choices[usize::from(self.0) % choices.len()]
    }
}

#[derive(Arbitrary)]
enum Action<'a> {
    Connect {
        id: Pick,
        name: Pick,
        secret: Pick,
        has_method: bool,
        is_persistent: bool,
    },
    Auth {
        is_first: bool,
        secret: Pick,
    },
    Subscribe(Pick),
    Publish(Pick),
    /// A client publishes a command, or the operator gives it.
    Command {
        is_published: bool,
        picks: [Pick; 4],
        qos: Pick,
    },
    /// Any text, as commands and as the rules of a login.
    Json(&'a str),
    Reload([bool; 4]),
    Answering(bool),
    HangUp,
    Wait(Pick),
}

impl Action<'_> {
    fn apply(self, net: &Net, door: Door, client: &mut Client) {
        let commands = |payload: &str| msg("$CONTROL/dynamic-security/v1", payload);
        match self {
            Self::Connect { id, name, secret, has_method, is_persistent } => {
                let (name, secret) = (name.of(&NAMES), secret.of(&SECRETS));
                let is_hopeless = secret == "wrong" && !name.is_empty() && !has_method;
                let id = if is_hopeless { "wrong" } else { id.of(&["x", "y", ""]) };
                let mut hello = door.hello(id).user(name).password(secret).will(msg("t/a", "gone"));
                if has_method {
                    hello = authentication(secret)
                        .into_iter()
                        .fold(hello, |it, property| it.with(property));
                }
                *client = net.attempt(if is_persistent { hello.persistent() } else { hello });
            }
            Self::Auth { is_first, secret } => {
                use ReasonCode::{ContinueAuthentication, Reauthenticate};
                let code = if is_first { Reauthenticate } else { ContinueAuthentication };
                let list = PropertyList::from_iter(authentication(secret.of(&SECRETS)));
                client
                    .send_packet(Packet::Auth(Verdict { code, properties: list.as_properties() }));
            }
            Self::Subscribe(text) => _ = client.subscribe([filter(text.of(&FILTERS), 1)]),
            Self::Publish(qos) => client.publish(msg("t/a", "").qos(qos.of(&[0, 1, 2]))),
            Self::Command { is_published, picks, qos } => {
                let payload = json!({ "commands": [command(picks)] }).to_string();
                match is_published {
                    true => client.publish(commands(&payload).qos(qos.of(&[0, 1, 2]))),
                    false => _ = net.run_commands(&payload),
                }
            }
            Self::Json(text) => {
                _ = serde_json::from_str(text).map(|acl| TopicRules::from_json(&acl));
                client.publish(commands(text));
            }
            Self::Reload(sources) => net.reload(door, listener(sources)),
            Self::Answering(on) => net.set_hashing(on),
            Self::HangUp => client.hang_up(),
            Self::Wait(seconds) => net.wait(seconds.of(&[1, 30, 61])),
        }
    }
}

fn authentication(data: &str) -> [Property<'_>; 2] {
    [Property::AuthenticationMethod("m"), Property::AuthenticationData(data.as_bytes())]
}

/// A command with every field that any of them needs.
fn command([name, user, kind, topic]: [Pick; 4]) -> Value {
    json!({
        "command": name.of(&COMMANDS),
        "username": user.of(&NAMES[..2]),
        "groupname": "g",
        "rolename": "r",
        "acltype": kind.of(&["publishClientSend", "publishClientReceive", "subscribePattern"]),
        "topic": topic.of(&FILTERS),
        "allow": topic.of(&[true, false]),
    })
}
