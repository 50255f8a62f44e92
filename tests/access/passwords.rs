use culex::access::{PasswordHash, Passwords, Scheme};

use crate::{as_saved, assert_faults, fixture, utf16};

const USERS: [(&str, &str); 4] = [
    ("alice", "wonderland"),
    ("bob", "b0b pass:word$"),
    ("zoë", "pässwörd-密码"),
    ("sensor 7", "x"),
];
const QUICK: Scheme = Scheme::Pbkdf2 { rounds: 2 };

fn hash(scheme: Scheme, password: &str) -> String {
    PasswordHash::new(scheme, b"twelve bytes", password.as_bytes()).unwrap().encode()
}

fn parse(file: &str) -> Passwords {
    Passwords::parse(file.as_bytes()).unwrap().0
}

fn logs_in(passwords: &Passwords, user: &str, password: &str) -> bool {
    passwords.entry(user).verify(password.as_bytes())
}

#[test]
fn every_form_lets_its_users_in_and_is_written_back_unchanged() {
    for name in ["2.0-sha512", "2.0-pbkdf2", "2.1-sha512", "2.1-pbkdf2", "argon2id", "mixed-crlf"] {
        let file = fixture(&format!("passwd-{name}"));
        let (passwords, warnings) = Passwords::parse(file.as_bytes()).unwrap();
        assert_faults(&warnings, if name == "mixed-crlf" { &[(7, "NAME:HASH")] } else { &[] });
        for (user, password) in USERS {
            assert!(logs_in(&passwords, user, password), "{name}: {user}");
            assert!(file.contains(&format!("{user}:{}", passwords.entry(user).encode())));
        }
        assert!(!logs_in(&passwords, "alice", "wonderlanD"), "{name}");
        assert!(!logs_in(&passwords, "Alice", "wonderland"), "{name}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let file = fixture("passwd-2.0-pbkdf2");
    let spaced = [file.replace(':', " :\t").into(), file.replace('\n', ":extra\n").into()];
    for variant in as_saved(&file).into_iter().chain(spaced) {
        let (passwords, warnings) = Passwords::parse(&variant).unwrap();
        assert_faults(&warnings, &[]);
        for (user, _) in USERS {
            assert_eq!(passwords.entry(user), parse(&file).entry(user));
        }
    }
    assert_faults(&Passwords::parse(&utf16(&file)).unwrap_err(), &[(1, "UTF-16")]);
}

#[test]
fn no_password_is_empty_or_is_cut_at_a_nul() {
    for scheme in [Scheme::Sha512, QUICK, Scheme::Argon2id { kib: 8, passes: 1, lanes: 1 }] {
        let passwords = parse(&format!("empty:{}\nann:{}", hash(scheme, ""), hash(scheme, "pw")));
        assert!(logs_in(&passwords, "ann", "pw"));
        for (user, password) in [("empty", ""), ("empty", "\0"), ("ann", "pw\0"), ("ann", "pw\0x")]
        {
            assert!(!logs_in(&passwords, user, password), "{scheme:?}: {user}, {password:?}");
        }
    }
}

#[test]
fn a_bad_line_shuts_out_its_user_alone_and_is_never_quoted() {
    let good = hash(QUICK, "secret");
    let cases = [
        ("bad:secret".into(), "not hashed"),
        ("bad:".into(), "not hashed"),
        ("bad secret".into(), "NAME:HASH"),
        (format!(":{good}"), "name is empty"),
        (format!("bad:{}", &good[..good.len() - 6]), "damaged"),
        (format!("bad:{good} # secret"), "damaged"),
        (format!("bad:{}", good.replace("$7$2$", "$7$0$")), "damaged"),
        (format!("bad:{}", good.replace("$7$2$", "$7$-2$")), "damaged"),
        ("bad:$7$2$c2FsdA==$".into(), "damaged"),
        ("bad:$argon2id$v=19$m=8,t=1,p=2$c2FsdHNhbHQ$c2FsdHNhbHRzYWx0".into(), "damaged"),
        ("bad:$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$c2FsdA".into(), "damaged"),
    ];
    for (line, cause) in cases {
        let (passwords, warnings) =
            Passwords::parse(format!("{line}\nann:{good}").as_bytes()).unwrap();
        assert_faults(&warnings, &[(1, cause)]);
        let shown = format!("{warnings:?} {passwords:?} {:?}", passwords.entry("ann"));
        assert!(!shown.contains("secret") && !shown.contains(&good[30..50]), "{shown}");
        assert!(logs_in(&passwords, "ann", "secret") && !logs_in(&passwords, "bad", "secret"));
    }
}

#[test]
fn the_last_line_for_a_user_decides() {
    let (old, new) = (hash(QUICK, "old"), hash(QUICK, "new"));
    let file = format!("ann:{old}\nbob:{old}\nann:{new}\nbob:!\n");
    let (passwords, warnings) = Passwords::parse(file.as_bytes()).unwrap();
    assert_faults(&warnings, &[(3, "on line 1"), (4, "cannot log in"), (4, "on line 2")]);
    assert!(logs_in(&passwords, "ann", "new"));
    assert!(!logs_in(&passwords, "ann", "old") && !logs_in(&passwords, "bob", "old"));
}

#[test]
fn an_absurd_cost_refuses_the_file_and_names_the_limit() {
    let pbkdf2 = hash(QUICK, "x");
    let argon2 = hash(Scheme::Argon2id { kib: 8, passes: 1, lanes: 1 }, "x");
    let lines = [
        pbkdf2.replace("$7$2$", "$7$5000000$"),
        pbkdf2.replace("$7$2$", "$7$5000001$"),
        pbkdf2.replace("$7$2$", "$7$99999999999999999999$"),
        argon2.replace("m=8", "m=262145"),
        argon2.replace("t=1", "t=33"),
    ];
    let file: String = lines.iter().enumerate().map(|(n, hash)| format!("u{n}:{hash}\n")).collect();
    assert_faults(
        &Passwords::parse(file.as_bytes()).unwrap_err(),
        &[(2, "5000000 rounds"), (3, "5000000 rounds"), (4, "262144 KiB"), (5, "32 passes")],
    );
}

#[test]
fn a_decoy_matches_nothing_and_equals_nothing_else() {
    let passwords = parse(&format!("ann:{}", hash(QUICK, "pw")));
    let decoy = passwords.entry("nobody");
    assert_eq!(decoy.scheme(), QUICK);
    assert!(!decoy.verify(b"pw"));
    assert_eq!(decoy, passwords.entry("nobody"));
    assert_ne!(decoy, passwords.entry("ann"));
    assert_ne!(decoy, passwords.entry("somebody"));
    assert!(!logs_in(&parse(""), "ann", "pw"));
}

#[test]
fn decoys_cost_what_entries_cost_and_keep_their_cost_when_a_user_is_added() {
    let (cheap, dear) = (hash(Scheme::Sha512, "pw"), hash(QUICK, "pw"));
    let costs = |users: usize| {
        let line = |n| format!("user{n}:{}\n", if n % 4 == 0 { &dear } else { &cheap });
        let passwords = parse(&(0..users).map(line).collect::<String>());
        assert!(logs_in(&passwords, &format!("user{}", users - 1), "pw"));
        (0..1000).map(|n| passwords.entry(&format!("guess{n}")).scheme()).collect::<Vec<_>>()
    };
    let (before, after) = (costs(10_000), costs(10_001));
    let dear = before.iter().filter(|&&scheme| scheme == QUICK).count();
    assert!((190..310).contains(&dear), "{dear}");
    assert!(before.iter().zip(&after).filter(|(a, b)| a != b).count() < 3);
}
