//! Importing users from CSV.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use crate::ctl::complaint;
use crate::support::admin::{AdminBroker, column};
use crate::support::program::feed;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::users::{broker, log_in};

fn import(broker: &AdminBroker, file: impl AsRef<[u8]>) -> String {
    let ran = feed(&mut broker.ctl(&["users", "import", "-"]), file);
    assert!(ran.code == Some(0) && ran.err.starts_with("Added "), "{ran:?}");
    ran.out
}

fn refusal(broker: &AdminBroker, file: impl AsRef<[u8]>) -> String {
    feed(&mut broker.ctl(&["users", "import", "-"]), file).fails(1, "Error: ")
}

#[test]
fn a_list_is_read_as_spreadsheets_save_it() {
    let broker = broker();
    let files = [
        "username,description\n*,\"Süd, \"\"alt\"\"\"\n",
        "\u{feff}Description;User Name\r\n\"Süd, \"\"alt\"\"\";*\r\n;\r\n",
        "sep=;\r\n\r\n USERNAME ; description ;\r\n * ;Süd, \"alt\" ;",
        "\t\rname\tdescription\r\r*\tSüd, \"alt\"\r",
    ];
    for (number, file) in files.iter().enumerate() {
        let name = format!("pump-{number}");
        let output = import(&broker, file.replace('*', &name));
        let password = output.strip_prefix(&format!("username,password\n{name},")).unwrap();
        assert!(log_in(&broker, &name, password.trim_end()).is_some());
        assert_eq!(broker.get(&format!("/user?name={name}"))["description"], "Süd, \"alt\"");
    }
}

#[test]
fn every_column_counts_and_a_given_password_is_not_repeated() {
    let broker = broker();
    let commands = ["a", "b"].map(|it| json!({"command": "createRole", "rolename": it}));
    broker.call("POST", "/users/commands", json!({ "commands": commands }));
    let file = "username,password,kind,topic,client_id,roles\n\
                ann,old secret,Reader,site/#,,\"a, b\"\nx;=y,,,,id-7,\n";
    let output = import(&broker, file);
    assert!(
        output.starts_with("\"username\",\"password\"\n\"x;=y\",") && output.lines().count() == 2
    );
    assert!(log_in(&broker, "ann", "old secret").is_some());
    let users = &broker.get("/users")["items"];
    assert_eq!(
        (&users[0]["roles"], &users[0]["groups"]),
        (&json!(["a", "b"]), &json!(["reader:site/#"]))
    );
    assert_eq!(users[1]["client_id"], "id-7");
}

#[test]
fn a_column_that_is_not_known_is_passed_over_and_named() {
    let ran = feed(&mut broker().ctl(&["users", "import", "-"]), "Site,username\nnorth,a");
    assert!(
        ran.out.starts_with("username,password\na,") && ran.err.contains("\"Site\""),
        "{ran:?}"
    );
}

#[test]
fn each_bad_row_is_named_and_nothing_is_added() {
    let broker = broker();
    import(&broker, "username\nold");
    let file = "username,groups\r\ngood\r\n\r\n\r\nold\r\ngood\r\na/b\r\n=cmd()\r\nc,none\r\nd,,x\r\n,g\r\ne,\"open\r\nf\r\n";
    let expected = [
        "nothing was imported:",
        "line 5: there is a user named old already",
        "line 6: good is on line 2 too",
        "line 7: the name cannot hold / + or #, or begin with $",
        "line 8: the name cannot begin with = - @ or a blank, or end with a blank",
        "line 9: there is no group named none",
        "line 10: cell 3 is in a column with no heading",
        "line 11: the name is empty",
        "line 12: cell 2 holds a line break, or its quote is not closed",
    ];
    assert_eq!(refusal(&broker, file).replace("Error: ", "").lines().collect::<Vec<_>>(), expected);
    let many = refusal(&broker, format!("username\n{}", "old\n".repeat(250)));
    assert!(many.lines().count() == 102 && many.ends_with("and 150 more\n"));
    assert_eq!(column(&broker.get("/users"), "name"), ["old"]);
}

#[test]
fn a_file_that_cannot_be_read_as_a_list_says_why() {
    let broker = broker();
    let utf16: Vec<_> = "username\na".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let too_long: String = (0..=100_000).map(|number| format!("\n{number}")).collect();
    let too_long = format!("username{too_long}");
    for (file, words) in [
        (&utf16[..], "line 1: this is not UTF-8"),
        (b"username\na\nS\xfcd", "line 3: this is not UTF-8"),
        (b"pump-1\npump-2", "line 1: the first row must name the columns"),
        (b"username,pasword\na,b", "the column \"pasword\" is not known"),
        (b"username,name\na,b", "the column \"name\" repeats"),
        (b"username\n", "lists no user"),
        (too_long.as_bytes(), "line 100002: a file can have at most 100000 users"),
    ] {
        let said = refusal(&broker, file);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_long_list_is_paged_and_searched() {
    let broker = broker();
    let names: Vec<_> = (1000..2200).map(|number| format!("pump-{number}")).collect();
    let (status, answer) = {
        let answer =
            broker.open("POST", "/users/import", &format!("username\n{}", names.join("\n")));
        (answer.status, serde_json::from_str(&answer.text()).unwrap())
    };
    crate::support::admin::schema::check("POST", "/users/import", status, &answer);
    assert_eq!(answer["added"], 1200);
    let table = crate::ctl::said(broker.ctl(&["users"]));
    assert_eq!(table.lines().skip(1).map(|line| &line[..9]).collect::<Vec<_>>(), names);
    let page = broker.get("/users?search=MP-21&limit=2&after=pump-2197");
    assert_eq!(
        (column(&page, "name"), &page["next"]),
        (vec!["pump-2198", "pump-2199"], &json!(null))
    );
}

#[test]
fn an_import_whose_requester_has_left_adds_nobody() {
    let broker = broker();
    let rows: String = (0..50_000).map(|number| format!("\n{number},slow")).collect();
    let (body, token) = (format!("username,password{rows}"), &broker.token);
    let head = format!(
        "Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
        body.len()
    );
    let sockets = [(); 2].map(|()| {
        let mut socket = dial(broker.admin);
        let request = format!("POST /api/v1/users/import HTTP/1.1\r\n{head}\r\n\r\n{body}");
        socket.write_all(request.as_bytes()).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    });
    // One of the two is turned away, which shows that the other is under way.
    let mut start = [0; 12];
    eventually(|| sockets.iter().any(|it| it.peek(&mut start).is_ok()) && start.ends_with(b"503"));
    drop(sockets);
    eventually(|| broker.open("POST", "/users/import", "username\nlast").status == 200);
    assert_eq!(column(&broker.get("/users"), "name"), ["last"]);
}

#[test]
fn passwords_that_cannot_be_printed_are_no_success() {
    let broker = broker();
    broker.site.write("list.csv", "username\na");
    let path = broker.site.path("list.csv");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = broker.ctl(&["users", "import", "-"]);
    let said = complaint(command.stdin(File::open(path).unwrap()).stdout(writer));
    assert!(said.contains("the secret could not be printed"), "{said}");
}
