//! What the commands answer, without a broker.

use culex::access::users::Edit;
use culex::users::run_commands;
use serde_json::{Value, json};

fn run(edit: &mut Edit, payload: &str) -> Vec<Value> {
    let text = run_commands(edit, payload.as_bytes(), "test", &|_| Vec::new()).finish(None);
    serde_json::from_value(serde_json::from_slice::<Value>(&text).unwrap()["responses"].take())
        .unwrap()
}

fn one(edit: &mut Edit, command: Value) -> Value {
    run(edit, &json!({ "commands": [command] }).to_string()).remove(0)
}

/// The user `u`, in the group `g`, which has the role `r`.
fn sample() -> Edit {
    let mut edit = Edit::default();
    for command in [
        json!({ "command": "createRole", "rolename": "r", "acls": [{ "acltype": "subscribePattern", "topic": "t" }] }),
        json!({ "command": "createGroup", "groupname": "g", "roles": [{ "rolename": "r" }] }),
        json!({ "command": "createClient", "username": "u", "groups": [{ "groupname": "g", "priority": 2 }] }),
    ] {
        assert_eq!(one(&mut edit, command).get("error"), None);
    }
    Edit::new(edit.clone())
}

#[test]
fn a_command_that_fails_says_why_and_changes_nothing() {
    let cases = [
        (json!({ "command": "createClient", "username": "u" }), "Client already exists"),
        (json!({ "command": "createClient", "username": "" }), "Empty username"),
        (json!({ "command": "createClient", "username": "a\n" }), "Username not valid UTF-8"),
        (
            json!({ "command": "createClient", "username": "v", "password": 1 }),
            "Invalid/missing password",
        ),
        (
            json!({ "command": "createClient", "username": "v", "groups": [{ "groupname": "x" }] }),
            "Group not found",
        ),
        (
            json!({ "command": "modifyClient", "username": "u", "textname": "n", "roles": [{ "rolename": "x" }] }),
            "Role not found",
        ),
        (
            json!({ "command": "setClientPassword", "username": "u", "password": "" }),
            "Empty password is not allowed",
        ),
        (
            json!({ "command": "addGroupClient", "username": "u", "groupname": "g" }),
            "Client is already in this group",
        ),
        (
            json!({ "command": "modifyGroup", "groupname": "g", "clients": [{ "username": "x" }] }),
            "'clients' contains an object with a 'username' that does not exist",
        ),
        (
            json!({ "command": "addRoleACL", "rolename": "r", "acltype": "subscribePattern", "topic": "t" }),
            "ACL with this topic already exists",
        ),
        (
            json!({ "command": "modifyRole", "rolename": "r", "acls": [{ "acltype": "subscribe", "topic": "t" }] }),
            "Unknown acltype",
        ),
        (
            json!({ "command": "createRole", "rolename": "s", "acls": [{ "acltype": "subscribePattern", "topic": "#/a" }] }),
            "Invalid ACL topic",
        ),
        (
            json!({ "command": "setDefaultACLAccess", "acls": [{ "acltype": "subscribe", "allow": "yes" }] }),
            "Invalid allow",
        ),
        (json!({ "command": "reboot" }), "Unknown command"),
        (json!(1), "Command not an object"),
    ];
    let mut edit = sample();
    for (command, error) in cases {
        assert_eq!(one(&mut edit, command)["error"], error);
        assert!(edit.changes().is_empty() && edit.notes().next().is_none(), "{error}");
    }
    assert_eq!((edit.change_index(), edit.members("g").count()), (3, 1));
    assert_eq!(run(&mut edit, "{")[0]["error"], "Payload not valid JSON");
}

#[test]
fn deleting_a_role_or_a_group_leaves_no_mention_that_a_new_one_would_inherit() {
    let mut edit = sample();
    one(&mut edit, json!({ "command": "addClientRole", "username": "u", "rolename": "r" }));
    one(&mut edit, json!({ "command": "deleteRole", "rolename": "r" }));
    assert_eq!(
        one(&mut edit, json!({ "command": "getGroup", "groupname": "g" }))["data"]["group"]["roles"],
        json!([])
    );
    one(&mut edit, json!({ "command": "deleteGroup", "groupname": "g" }));
    let user = json!({ "username": "u", "roles": [], "groups": [], "connections": [] });
    assert_eq!(
        one(&mut edit, json!({ "command": "getClient", "username": "u" }))["data"]["client"],
        user
    );
}

#[test]
fn a_list_is_paged_by_count_and_offset() {
    let mut edit = Edit::default();
    for name in ["c", "a", "d", "b"] {
        one(&mut edit, json!({ "command": "createClient", "username": name }));
    }
    let response = one(
        &mut edit,
        json!({ "command": "LISTclients", "count": 2, "offset": 1, "correlationData": "x" }),
    );
    let data = json!({ "totalCount": 4, "clients": ["b", "c"] });
    assert_eq!(response, json!({ "command": "LISTclients", "correlationData": "x", "data": data }));
}

#[test]
fn the_responses_to_one_message_are_bounded() {
    let mut edit = Edit::default();
    one(
        &mut edit,
        json!({ "command": "createRole", "rolename": "r", "textname": "x".repeat(12 << 20) }),
    );
    let commands = vec![json!({ "command": "getRole", "rolename": "r" }); 1000];
    let responses = run(&mut edit, &json!({ "commands": commands }).to_string());
    assert_eq!(responses.len(), 3);
    assert!(responses[2]["error"].as_str().unwrap().contains("exceed 33554432 bytes"));
}
