use culex::access::{Acl, Permissions};
use culex::topic::TopicName;

use crate::{as_saved, assert_faults, fixture, utf16};

fn parse(file: &str) -> Acl {
    Acl::parse(file.as_bytes()).unwrap().0
}

/// `rw`, `r-`, `-w` or `--`.
pub(crate) fn mode(permissions: &Permissions, topic: &str) -> &'static str {
    let topic = TopicName::new(topic.as_bytes()).unwrap();
    match (permissions.may_read(topic), permissions.may_write(topic)) {
        (true, true) => "rw",
        (true, false) => "r-",
        (false, true) => "-w",
        (false, false) => "--",
    }
}

/// Checks the rows that the rules decide. The protocol tests run all of them through a broker.
fn assert_mosquittos_results(file: &[u8]) {
    let (acl, warnings) = Acl::parse(file).unwrap();
    assert_faults(&warnings, &[]);
    let mut checked = 0;
    for row in fixture("acl-expected.tsv").lines().skip(1) {
        let [user, id, action, topic, in_2_1, in_2_0, why] =
            row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}");
        };
        if action == "subscribe" || why.contains("writable") && in_2_1 == "no" {
            continue;
        }
        let expected = if why == "placeholder inside a level" { in_2_0 } else { in_2_1 };
        let mode = mode(&acl.permissions(id, Some(user).filter(|&user| user != "-")), topic);
        let letter = if action == "publish" { 'w' } else { 'r' };
        assert_eq!(mode.contains(letter), expected == "yes", "{row}");
        checked += 1;
    }
    assert_eq!(checked, 70);
}

#[test]
fn rules_decide_as_mosquittos_do() {
    assert_mosquittos_results(fixture("acl").as_bytes());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let file = fixture("acl");
    let respell = |words: &[(&str, &str)]| {
        words.iter().fold(file.clone(), |file, (from, to)| file.replace(from, to)).into_bytes()
    };
    let respelled = [
        respell(&[("\ntopic ", "\ntopic\t"), ("\nuser ", "\nuser \t "), ("read ", "read\t\t")]),
        respell(&[("\ntopic ", "\nTopic "), ("\nuser ", "\nUSER "), ("deny ", "DENY ")]),
        respell(&[(" readwrite ", " ReadWrite "), (" read ", " Read ")]),
    ];
    as_saved(&file).iter().chain(&respelled).for_each(|file| assert_mosquittos_results(file));
    assert_faults(&Acl::parse(&utf16(&file)).unwrap_err(), &[(1, "UTF-16")]);
}

#[test]
fn an_empty_file_denies_everything() {
    assert_eq!(mode(&parse("").permissions("id", None), "a"), "--");
    assert_eq!(mode(&parse("# none\n").permissions("id", Some("ann")), "a"), "--");
}

#[test]
fn every_line_that_is_not_understood_is_reported_and_refuses_the_file() {
    let deep = format!("pattern {}", "%c/+/".repeat(129));
    let long = format!("topic {}", "a".repeat(0x1_0000));
    let cases = [
        ("ann:$7$secret", "must start with user, topic, pattern"),
        ("user", "needs a name"),
        ("topic", "empty"),
        ("topic dney a/#", "\"dney\" is not read, write"),
        ("topic reed #", "\"reed\" is not read, write"),
        ("topic shared notes", "needs one of them first"),
        ("topic deny a/b # private", "a line of its own"),
        ("topic a/b #private", "a line of its own"),
        ("topic deny a/ #", "a line of its own"),
        ("topic read # everything", "must come last"),
        ("pattern deny a/%c+", "must each fill a level"),
        (&deep, "at most 256 times"),
        (&long, "65,535"),
    ];
    let faults = Acl::parse(cases.map(|(line, _)| line).join("\n").as_bytes()).unwrap_err();
    assert_faults(&faults, &(1..).zip(cases.map(|(_, cause)| cause)).collect::<Vec<_>>());
    assert!(!format!("{faults:?}").contains("secret"));
}

#[test]
fn a_line_that_does_not_do_what_it_seems_to_gets_a_warning() {
    for (line, cause) in [
        (&b"topic deny safe ; private"[..], "denies only \"safe ; private\""),
        (b"topic deny safe // private", "denies only"),
        (b"topic deny \"safe\"", "denies only"),
        (b"topic deny safe;", "denies only"),
        (b"topic deny safe\xC2\xA0", "denies only \"safe\\u{a0}\""),
        (b"topic deny safe/%u", "pattern lines alone"),
        (b"topic deny caf\xE9", "denies nothing"),
        (b"topic deny", "no filter follows"),
        (b"user ann # admin", "whole name is \"ann # admin\""),
        (b"user J\xF6rg", "for no one"),
    ] {
        assert_faults(&Acl::parse(line).unwrap().1, &[(1, cause)]);
    }
}

#[test]
fn a_doubtful_user_line_gives_its_rules_to_no_one_else() {
    let (acl, _) =
        Acl::parse(b"user ann\nuser ann # admin\ntopic #\nuser J\xF6rg\ntopic #").unwrap();
    for user in [None, Some("ann"), Some("Jörg"), Some("J\u{FFFD}rg")] {
        assert_eq!(mode(&acl.permissions("id", user), "a"), "--", "{user:?}");
    }
}

#[test]
fn a_name_cannot_reach_beyond_its_own_topics_or_escape_a_denial() {
    let acl = parse("pattern %c/#\npattern read open/#\npattern deny open/id-%c\npattern u/%u/#");
    assert_eq!(mode(&acl.permissions("a", None), "a/b/c"), "rw");
    assert_eq!(mode(&acl.permissions("a/b", None), "a/b/c"), "--");
    assert_eq!(mode(&acl.permissions("a/b", None), "open/id-a"), "r-");
    assert_eq!(mode(&acl.permissions("a/b", None), "open/id-a/b"), "--");
    assert_eq!(mode(&acl.permissions("$SYS", None), "$SYS/broker/version"), "--");
    assert_eq!(mode(&acl.permissions("a", Some("")), "u//x"), "--");
    assert_eq!(mode(&acl.permissions("%u", Some("ann")), "ann/x"), "--");
}

#[test]
fn large_files_and_long_names_work() {
    let users =
        (0..10_000).map(|n| format!("user u{n}\ntopic write up/{n}/#\ntopic read down/{n}\n"));
    let rules = (0..10_000).map(|n| format!("topic read site/{n}/+\npattern write p{n}/%c\n"));
    let deepest = format!("topic {}x", "+/".repeat(256));
    let acl = parse(&users.chain(rules).chain([deepest]).collect::<String>());

    let id = "i".repeat(65_000);
    let permissions = acl.permissions(&id, Some("u9999"));
    assert_eq!(mode(&permissions, "up/9999/t"), "-w");
    assert_eq!(mode(&permissions, "up/999/t"), "--");
    assert_eq!(mode(&permissions, "site/1234/t"), "r-");
    assert_eq!(mode(&permissions, &format!("p77/{id}")), "-w");
    assert_eq!(mode(&permissions, &format!("{}x", "/".repeat(256))), "rw");
}
