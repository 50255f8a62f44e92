//! Files as they are saved, and the messages about them.

use culex::Config;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{faults, load, try_load};

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# Broker\nlistener 1884 localhost\nprotocol mqtt\nallow_anonymous true\n\
                 auto_id_prefix x-\n";
    for variant in [
        format!("\u{FEFF}{clean}"),
        clean.replace('\n', "\n\u{FEFF}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n\n\t # indented\n  "),
        clean.replace(' ', "\t"),
        clean.replace(' ', "\u{A0} "),
        clean.replace("true", "True # why not").replace("mqtt", "MQTT"),
        clean.replace("true", "true ; Mosquitto passes over this"),
        clean.trim_end().into(),
    ] {
        assert_eq!(load(&variant), load(clean), "{variant:?}");
    }
    assert_eq!(load([b"# K\xFCche\n", clean.as_bytes()].concat()), load(clean));
}

#[test]
fn text_in_another_encoding_is_refused_and_never_misread() {
    assert!(faults(b"auto_id_prefix K\xFCche")[0].contains("UTF-8"));
    let utf16: Vec<u8> = "\u{FEFF}listener 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(faults(utf16), [" the file is not UTF-8 text; if it is UTF-16, save it as UTF-8"]);
}

#[test]
fn every_fault_is_reported_with_its_line_and_cause() {
    let file = [
        "alow_anonymous true",
        "listener 99999",
        "max_topic_alias 5",
        "",
        "Max-Connections 5",
        "max_qos 3",
        "queue_budget # later",
        "allow_anonymous=true",
        "; a remark",
        "password=secret",
        "\u{1b}[2J",
        "listener 1883",
        "listener 1883",
        "protocol mqttsn",
    ];
    assert_eq!(
        faults(file.join("\r\n")),
        [
            r#"1: unknown keyword "alow_anonymous"; did you mean `allow_anonymous`?"#,
            r#"2: `listener` takes a TCP port and an optional IP address, host name or device, or `0` and a socket's path, not "99999""#,
            r#"5: unknown keyword "Max-Connections"; did you mean `max_connections`?"#,
            r#"6: `max_qos` takes `0`, `1` or `2`, not "3""#,
            "7: `queue_budget` needs a value: a size above 0, such as `64M`",
            "8: write `allow_anonymous VALUE`, with only a blank between the two",
            "9: a comment starts with `#`",
            "10: write `password VALUE`, with only a blank between the two",
            r#"11: unknown keyword "\u{1b}[2J""#,
            "13: the listener at 12 has the same address",
            r#"14: `protocol` takes `mqtt`, `websockets`, `stomp` or `http_api`, not "mqttsn""#,
        ]
    );
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for path in [&folder.path().join("absent.conf"), folder.path()] {
        let message = Config::load(path).unwrap_err().to_string();
        assert!(message.starts_with(&format!("{}: cannot read the file", path.display())));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_file_gives_a_listener_or_faults_that_are_safe_to_print(
        file in "((listener|max_qos|queue_budget|abandon_after|user|[a-zé\u{1b}=]{1,70})\
                 [ \t\u{A0}][-0-9]{0,21}[ #Mdé密\u{1b}]{0,4}[\r\n]){0,4}",
    ) {
        match try_load(file) {
            Ok(config) => prop_assert!(!config.listeners.is_empty()),
            Err(faults) => prop_assert!(!faults.concat().contains(char::is_control)),
        }
    }
}
