//! The user database: its roles, its commands, and what a change does to sessions.

use std::sync::Arc;

use culex::access::users::{Edit, OldPassword};
use culex::access::{PasswordHash, Scheme};
use culex::broker::AuthMethod;
use culex::broker::ops::Subject;
use culex::codec::ReasonCode::{
    AdministrativeAction, NoMatchingSubscribers, NotAuthorized, Success,
};
use culex::login::{Decision, Grant, Request};
use serde_json::{Value, json};

use crate::support::*;

const COMMANDS: &str = "$CONTROL/dynamic-security/v1";
const DENIED: u8 = NotAuthorized as u8;
/// A password of this length gets the cheapest hash.
const PASSWORD: &str = "0123456789abcdefghij";

fn everything(filter: &str) -> Value {
    let kinds =
        ["publishClientSend", "publishClientReceive", "subscribePattern", "unsubscribePattern"];
    kinds.map(|kind| json!({ "acltype": kind, "topic": filter, "allow": true })).into()
}

/// Adds a user with a role of the same name, which allows one filter.
fn add(net: &Net, name: &str, filter: &str) {
    net.administer(json!([
        { "command": "createRole", "rolename": name, "acls": everything(filter) },
        { "command": "createClient", "username": name, "password": PASSWORD, "roles": [{ "rolename": name }] },
    ]));
}

fn listener() -> Rules {
    rules().anonymous(false).users()
}

fn site_on(net: Net) -> (Net, Door) {
    let receive = json!([{ "acltype": "publishClientReceive", "allow": true }]);
    net.administer(json!([{ "command": "setDefaultACLAccess", "acls": receive }]));
    add(&net, "admin", "$CONTROL/#");
    add(&net, "ann", "d/%u/#");
    let door = net.listen(listener());
    (net, door)
}

fn site() -> (Net, Door) {
    site_on(Net::new())
}

fn as_user(door: Door, name: &str) -> Hello {
    door.user(name).password(PASSWORD)
}

fn commands(list: Value) -> Message {
    msg(COMMANDS, json!({ "commands": list }))
}

fn on_ann(command: &str) -> Value {
    json!([{ "command": command, "username": "ann" }])
}

#[test]
fn a_role_confines_a_user_and_an_unknown_name_costs_a_hash() {
    let (net, door) = site();
    let ann = net.connect(as_user(door, "ann"));
    let filters = ["d/ann/+", "d/+/x", "#", "$share/g/d/ann/x"].map(|it| filter(it, 1));
    assert_eq!(ann.subscribe(filters), [1, DENIED, DENIED, DENIED]);
    ann.publish_all(["d/ann/x", "d/bob/x", COMMANDS].map(|it| msg(it, it).qos(1)));
    assert_eq!(ann.receipts(), [Success, NotAuthorized, NotAuthorized]);
    assert_eq!(ann.texts(), ["d/ann/x"]);

    net.hashed();
    for hello in [door.user("ann").password("wrong"), as_user(door, "nobody")] {
        assert_eq!(net.attempt(hello).farewell(), Some(NotAuthorized));
    }
    assert_eq!(net.hashed(), ["ann", "nobody"]);
}

#[test]
fn an_acl_file_decides_what_no_role_does_and_all_for_other_users() {
    let (net, _) = site();
    let denial = json!({ "command": "addRoleACL", "rolename": "ann", "acltype": "publishClientSend", "topic": "file/no" });
    net.administer(json!([denial]));
    let both = listener().passwords(&password_file("salt", &[("bob", PASSWORD)]));
    let (with_file, without) = (net.listen(both.clone().acl("pattern file/#")), net.listen(both));
    let writes = |door, name| {
        let client = net.connect(as_user(door, name));
        client.publish_all(["file/yes", "file/no"].map(|it| msg(it, "").qos(1)));
        client.receipts().into_iter().map(|it| it == NoMatchingSubscribers).collect::<Vec<_>>()
    };
    assert_eq!(writes(with_file, "ann"), [true, false]);
    assert_eq!(writes(with_file, "bob"), [true, true]);
    assert_eq!(writes(without, "bob"), [false, false]);
}

#[test]
fn a_command_is_acknowledged_only_with_its_response_and_holds_up_only_its_own_client() {
    for qos in [1, 2] {
        let (net, door) = site();
        let admin = net.connect(as_user(door, "admin")).subscribed("$CONTROL/#", 0);
        let ann = net.connect(as_user(door, "ann"));
        net.set_hashing(false);
        admin.publish_all([
            commands(on_ann("disableClient")).qos(qos),
            commands(on_ann("getClient")),
        ]);
        assert!(admin.inbox().is_empty() && ann.ping());
        net.set_hashing(true);
        assert_eq!(admin.receipts()[0], Success);
        let [first, second] = admin.texts().try_into().unwrap();
        assert_eq!(first, r#"{"responses":[{"command":"disableClient"}]}"#);
        assert!(second.contains(r#""disabled":true"#), "{second}");
        assert_eq!(ann.farewell(), Some(AdministrativeAction));
    }
}

#[test]
fn an_administrator_gets_the_response_before_its_own_change_disconnects_it() {
    let (net, door) = site();
    let admin = net.connect(as_user(door, "admin")).subscribed("$CONTROL/#", 0);
    admin.publish(commands(
        json!([{ "command": "setClientPassword", "username": "admin", "password": "new" }]),
    ));
    assert_eq!((admin.texts().len(), admin.farewell()), (1, Some(AdministrativeAction)));
    net.connect(door.user("admin").password("new"));
}

#[test]
fn responses_and_passwords_reach_nobody_who_was_not_given_them() {
    let (net, door) = site();
    let outsider = net.connect("outsider").subscribed("$CONTROL/#", 0);
    outsider.publish(commands(on_ann("deleteClient")).qos(1));
    assert_eq!(outsider.receipts(), [NotAuthorized]);

    let subjects = [Subject::client("admin"), Subject::filter("$CONTROL/#").unwrap()];
    let trace = |id: usize| net.operate(|broker| broker.operate().trace(id as u64, &subjects[id]));
    _ = [trace(0), trace(1)];
    let create = json!([{ "command": "createClient", "username": "x", "password": "hunter2" }]);
    net.connect(as_user(door, "admin")).publish(commands(create));
    for lines in [trace(0).lines, trace(1).lines] {
        let text = serde_json::to_string(&lines).unwrap();
        assert!(text.contains(COMMANDS) && !text.contains("hunter2") && !text.contains(PASSWORD));
    }
    assert!(outsider.texts().is_empty() && net.log("hunter2").is_empty());
    net.connect(door.user("x").password("hunter2"));
}

#[test]
fn the_offline_session_of_a_revoked_user_collects_nothing_more_even_after_a_restart() {
    for revocation in ["disableClient", "deleteClient"] {
        let (net, _) = site_on(Net::on(&FakeDisk::new(1), |_| {}));
        let generous = || listener().port(2).acl("pattern #");
        let will = msg("d/ann/will", "").retained();
        let ann = net.connect(as_user(net.listen(generous()), "ann").persistent().will(will));
        let ann = ann.subscribed("d/ann/x", 1);
        net.administer(on_ann(revocation));
        assert_eq!(ann.farewell(), Some(AdministrativeAction));
        for _ in 0..2 {
            net.connect("writer").publish(msg("d/ann/x", "").qos(1));
            assert_eq!((net.shown("ann").queued, net.usage().retained), (0, 0));
            net.stop(Stop::Kill);
            net.listen(generous());
            net.start().unwrap();
        }
    }
}

#[test]
fn a_user_that_is_enabled_again_finds_its_session() {
    let (net, door) = site();
    let writer = net.connect("writer");
    net.connect(as_user(door, "ann").persistent()).subscribed("d/ann/x", 1).disconnect();
    for command in ["disableClient", "enableClient"] {
        writer.publish(msg("d/ann/x", command).qos(1));
        net.administer(on_ann(command));
    }
    writer.publish(msg("d/ann/x", "after").qos(1));
    assert_eq!(net.connect(as_user(door, "ann").persistent()).texts(), ["disableClient", "after"]);
}

#[test]
fn a_disabled_user_gets_in_by_no_other_source() {
    let (net, _) = site();
    let token = |_: &Request| Decision::Accept(Grant::default().with_username("ann"));
    let certified = |it: &mut culex::Policy| {
        it.username_from_certificate = Some(culex::CertificateName::CommonName)
    };
    let hellos = [
        net.listen(listener().backend(AuthMethod::Jwt, token)).hello("a").password("token"),
        net.listen(listener().policy(certified)).hello("b").certified("ann"),
    ];
    let clients = hellos.clone().map(|hello| net.connect(hello).subscribed("d/ann/x", 0));
    net.administer(on_ann("disableClient"));
    assert!(clients.iter().all(Client::is_closed));
    assert_eq!(hellos.map(|hello| net.attempt(hello).farewell()), [Some(NotAuthorized); 2]);
}

/// Gives `ann` the one role `reader`, which leaves receiving to the default access.
fn make_ann_a_reader(net: &Net, filter: &str) {
    let acls = json!([{ "acltype": "subscribePattern", "topic": filter, "allow": true }]);
    net.run_commands(r#"{"commands":[{"command":"deleteRole","rolename":"reader"}]}"#);
    net.administer(json!([
        { "command": "createRole", "rolename": "reader", "acls": acls },
        { "command": "modifyClient", "username": "ann", "roles": [{ "rolename": "reader" }] },
    ]));
}

#[test]
fn a_subscription_outlasts_a_change_of_roles_and_brings_only_what_they_allow() {
    for text in ["d/x", "$share/g/d/x"] {
        let ((net, door), allowed) = (site(), text.replace("/x", "/#"));
        let writer = net.connect("writer");
        make_ann_a_reader(&net, &allowed);
        net.connect(as_user(door, "ann").persistent()).subscribed(text, 1).disconnect();
        for filter in ["other", &allowed] {
            make_ann_a_reader(&net, filter);
            writer.publish(msg("d/x", filter).qos(1));
        }
        assert_eq!(net.connect(as_user(door, "ann").persistent()).texts(), [allowed]);
    }
}

#[test]
fn whoever_takes_a_deleted_users_session_gets_none_of_its_messages() {
    let (net, door) = site();
    add(&net, "bob", "b/#");
    net.connect(as_user(door, "ann").persistent()).subscribed("d/ann/x", 1).disconnect();
    net.connect("writer").publish(msg("d/ann/x", "for ann").qos(1));
    net.administer(on_ann("deleteClient"));
    let bob = net.connect(door.hello("ann").user("bob").password(PASSWORD).persistent());
    assert!(bob.session_present && bob.texts().is_empty());
}

#[test]
fn the_default_access_opens_nothing_that_an_acl_file_has_closed() {
    let (net, _) = site();
    let door = net.listen(listener().anonymous(true).acl("topic public"));
    let clients =
        [door.hello("guest"), as_user(door, "ann")].map(|it| net.connect(it).subscribed("#", 0));
    net.connect("writer").publish_all(["public", "secret", "d/ann/x"].map(|it| msg(it, it)));
    assert_eq!(clients.map(|it| it.texts()), [["public"], ["d/ann/x"]]);
}

#[test]
fn a_backends_namesake_of_an_administrator_cannot_administer() {
    let (net, _) = site();
    let token = |_: &Request| Decision::Accept(Grant::default().with_username("admin"));
    let client = net
        .connect(net.listen(listener().backend(AuthMethod::Jwt, token)).hello("a").password("t"));
    client.publish(commands(on_ann("deleteClient")).qos(1));
    assert_eq!(client.receipts(), [NotAuthorized]);
}

#[test]
fn a_users_client_id_is_compared_with_the_one_that_its_session_gets() {
    let (net, door) = site();
    let renaming = net.listen(listener().policy(|it| it.use_username_as_clientid = true));
    for (only, expected) in [("ann", [false, true]), ("x", [true, false])] {
        net.administer(json!([{ "command": "setClientId", "username": "ann", "clientid": only }]));
        let gets_in =
            |door: Door| !net.attempt(door.hello("x").user("ann").password(PASSWORD)).is_closed();
        assert_eq!([door, renaming].map(gets_in), expected);
    }
}

#[test]
fn a_change_disconnects_those_whom_it_concerns_and_nobody_else() {
    let (net, door) = site();
    add(&net, "bob", "b/#");
    net.administer(json!([
        { "command": "createRole", "rolename": "shared" },
        { "command": "createGroup", "groupname": "g", "roles": [{ "rolename": "shared" }] },
        { "command": "addGroupClient", "groupname": "g", "username": "ann" },
    ]));
    let connect = |name: &str, n| {
        net.connect(door.hello(&format!("{name}{n}")).user(name).password(PASSWORD))
    };
    let (anns, bob) = (Vec::from_iter((0..300).map(|n| connect("ann", n))), connect("bob", 0));
    let namesake = net.connect(hello("elsewhere").user("ann"));
    net.administer(
        json!([{ "command": "modifyRole", "rolename": "shared", "textname": "Shared" }]),
    );
    assert!(!anns.iter().any(Client::is_closed));
    net.administer(
        json!([{ "command": "modifyRole", "rolename": "shared", "acls": everything("s") }]),
    );
    assert!(anns.iter().all(Client::is_closed) && bob.ping() && namesake.ping());
    connect("ann", 0).subscribed("s", 0);
}

#[test]
fn an_old_password_works_until_its_time_and_no_longer() {
    let (net, door) = site();
    let before = net.connect(as_user(door, "ann"));
    net.change_users(|edit: &mut Edit| {
        edit.change_user("ann", |user| {
            let new = Arc::new(PasswordHash::new(Scheme::Sha512, b"salt", b"new").unwrap());
            user.old_password =
                user.password.replace(new).map(|hash| OldPassword { hash, until: 100 });
        });
    });
    let hello = |id, password| door.hello(id).user("ann").password(password);
    let (during, renewed) = (net.connect(hello("a", PASSWORD)), net.connect(hello("b", "new")));
    assert!(net.attempt(hello("c", "wrong")).is_closed());
    net.wait(99);
    assert!(before.ping() && during.ping());
    net.wait(1);
    assert!(before.is_closed() && during.is_closed() && renewed.ping());
    assert_eq!(net.attempt(hello("a", PASSWORD)).farewell(), Some(NotAuthorized));
}

#[test]
fn a_login_that_waits_for_its_hash_is_judged_by_the_users_of_the_answers_time() {
    let (net, door) = site();
    net.set_hashing(false);
    let ann = net.attempt(as_user(door, "ann"));
    net.administer(on_ann("deleteClient"));
    net.set_hashing(true);
    assert_eq!(ann.farewell(), Some(NotAuthorized));
}
