//! Configuration files, read through the public API.

use std::time::Duration;

use culex::{Address, Config, Listener, Overflow, QoS, Settings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MIB: usize = 1 << 20;
const DAY: u64 = 86_400;

/// The configuration in `contents`, or its faults as `LINE: cause`.
fn try_load(contents: impl AsRef<[u8]>) -> Result<Config, Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let prefix = format!("{}:", file.path().display());
    Config::load(&file)
        .map_err(|error| error.to_string().lines().map(|line| line.replace(&prefix, "")).collect())
}

fn load(contents: impl AsRef<[u8]>) -> Config {
    try_load(contents).unwrap()
}

fn settings(contents: &str) -> Settings {
    load(contents).settings
}

fn faults(contents: impl AsRef<[u8]>) -> Vec<String> {
    try_load(contents).unwrap_err()
}

fn anonymous(contents: &str) -> Vec<bool> {
    load(contents).listeners.iter().map(|listener| listener.policy.allow_anonymous).collect()
}

#[test]
fn a_file_with_no_listener_serves_this_machine_alone() {
    assert_eq!(load(""), Config::local(1883));
    assert_eq!(anonymous("allow_anonymous false"), [false]);

    let mut expected = Listener::local(1883);
    expected.max_connections = Some(5);
    expected.policy.max_topic_alias = 0;
    assert_eq!(load("max_connections 5\nmax_topic_alias 0").listeners, [expected]);
}

#[test]
fn a_listener_refuses_anonymous_clients_unless_told_otherwise() {
    assert_eq!(anonymous("listener 1883"), [false]);
    assert_eq!(anonymous("allow_anonymous true\nlistener 1\nlistener 2"), [true, true]);
}

#[test]
fn the_last_allow_anonymous_rules_every_listener_without_its_own() {
    let file = "listener 1\nallow_anonymous true\nlistener 2\nallow_anonymous false";
    assert_eq!(anonymous(file), [false, false]);
    let file = "listener 1\nlistener_allow_anonymous false\nlistener 2\nallow_anonymous true";
    assert_eq!(anonymous(file), [false, true]);
    let file = "listener 1\nlistener 2\nlistener_allow_anonymous true\nallow_anonymous false";
    assert_eq!(anonymous(file), [false, true]);
}

#[test]
fn listener_options_go_to_the_listener_above() {
    let config = load(
        "listener 1883
         protocol mqtt
         max_connections 20
         maximum_qos 1
         listener 1884 ::1 # a comment
         max_topic_alias 3
         max_topic_alias_broker 4
         allow_zero_length_clientid false
         auto_id_prefix guest #",
    );
    let mut first = Listener::new(Address::Any, 1883);
    first.max_connections = Some(20);
    first.policy.max_qos = QoS::AtLeastOnce;
    let mut second = Listener::new(Address::Host("::1".into()), 1884);
    second.policy.max_topic_alias = 3;
    second.policy.max_topic_alias_broker = 4;
    for listener in [&mut first, &mut second] {
        listener.policy.allow_zero_length_clientid = false;
        listener.policy.auto_id_prefix = "guest #".into();
    }
    assert_eq!(config.listeners, [first, second]);
}

#[test]
fn options_above_the_first_listener_open_the_default_one_as_in_mosquitto_2_0() {
    assert_eq!(load("protocol mqtt\nmax_connections -1\nlistener 1883"), load("listener 1883"));

    let mut default = Listener::new(Address::Any, 1883);
    default.max_connections = Some(9);
    let listeners = load("max_connections 9\nlistener 1884").listeners;
    assert_eq!(listeners, [Listener::new(Address::Any, 1884), default]);

    let [fault] = &faults("max_qos 1\nlistener 1883")[..] else { panic!() };
    assert!(fault.starts_with("1: ") && fault.contains("move it below"), "{fault}");
}

#[test]
fn a_misplaced_listener_allow_anonymous_opens_nothing() {
    assert_eq!(
        faults("listener_allow_anonymous true\nlistener 1884 127.0.0.1"),
        [
            "1: `listener_allow_anonymous` must stand below the `listener` it is for, in the same file"
        ]
    );
}

#[test]
fn each_global_keyword_sets_the_field_of_its_name() {
    macro_rules! check {
        ($($field:ident $text:literal => $value:expr,)+) => {$(
            let mut expected = Config::default().settings;
            expected.$field = $value;
            assert_ne!(expected, Config::default().settings);
            assert_eq!(settings(concat!(stringify!($field), " ", $text)), expected);
        )+};
    }
    check! {
        max_packet_size "2000000" => 2_000_000,
        max_connect_size "4K" => 4096,
        max_subscribe_size "100" => 100,
        message_size_limit "1M" => Some(MIB),
        max_topic_depth "7" => 7,
        connect_timeout "500ms" => Duration::from_millis(500),
        max_pending_connections "8" => 8,
        global_max_connections "9" => Some(9),
        global_max_clients "10" => Some(10),
        max_keepalive "65535" => Some(65_535),
        persistent_client_expiration "14d" => Some(Duration::from_secs(14 * DAY)),
        max_subscriptions "11" => 11,
        session_budget "3M" => 3 * MIB,
        max_inflight_messages "20" => Some(20),
        max_inflight_bytes "12" => Some(12),
        queue_budget "2G" => 2048 * MIB,
        max_queued_messages "1000" => Some(1000),
        max_queued_bytes "13" => Some(13),
        queue_overflow "hold" => Some(Overflow::Hold),
        queue_overflow "drop_newest" => Some(Overflow::DropNewest),
        queue_overflow "Drop_Oldest" => Some(Overflow::DropOldest),
        hold_timeout "5m" => Duration::from_secs(300),
        stall_timeout "45" => Duration::from_secs(45),
        abandon_after "2w" => Some(Duration::from_secs(14 * DAY)),
        abandon_after "never" => None,
        max_parked_bytes "4M" => 4 * MIB,
        input_budget "5M" => 5 * MIB,
        max_qos0_bytes "6M" => 6 * MIB,
        qos0_budget "7M" => 7 * MIB,
        queue_qos0_messages "true" => true,
        retain_available "0" => false,
        retained_budget "8M" => 8 * MIB,
        allow_duplicate_messages "1" => true,
        upgrade_outgoing_qos "true" => true,
    }
}

#[test]
fn zero_and_minus_one_lift_mosquittos_limits() {
    for off in ["0", "-1"] {
        for keyword in [
            "max_connections",
            "global_max_connections",
            "global_max_clients",
            "max_queued_messages",
            "max_queued_bytes",
            "max_inflight_bytes",
            "message_size_limit",
            "max_keepalive",
            "memory_limit",
        ] {
            assert_eq!(load(format!("{keyword} 50\n{keyword} {off}")), load(""), "{keyword}");
        }
        let lifted = settings(&format!("max_inflight_messages {off}\nmax_packet_size {off}"));
        assert_eq!(lifted.max_inflight_messages, Some(65_535));
        assert_eq!(lifted.max_packet_size, culex::codec::MAX_PACKET_SIZE);
    }
}

#[test]
fn a_size_means_the_same_however_its_unit_is_written() {
    for size in ["67108864", "65536k", "64M", "64m", "64MB", "64MiB", "64 MiB", "64\tM # plenty"] {
        assert_eq!(settings(&format!("queue_budget {size}")).queue_budget, 64 * MIB, "{size}");
    }
}

#[test]
fn m_is_a_month_in_persistent_client_expiration_alone() {
    let both = settings("persistent_client_expiration 2m\nabandon_after 2m");
    assert_eq!(both.persistent_client_expiration, Some(Duration::from_secs(60 * DAY)));
    assert_eq!(both.abandon_after, Some(Duration::from_secs(120)));
}

#[test]
fn memory_limit_sizes_the_budgets_that_are_not_set() {
    let mut expected = Settings::for_memory(64 * MIB);
    expected.queue_budget = MIB;
    assert_eq!(settings("queue_budget 1M\nmemory_limit 64M"), expected);
    assert_eq!(settings("memory_limit 64M\nqueue_budget 1M"), expected);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn memory_limit_cannot_promise_more_than_there_is() {
    assert_eq!(load("memory_limit 1000000G"), load(""));
}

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
            r#"2: `listener` takes a TCP port and an optional IP address or host name, or `0` and a socket's path, not "99999""#,
            r#"5: unknown keyword "Max-Connections"; did you mean `max_connections`?"#,
            r#"6: `max_qos` takes `0`, `1` or `2`, not "3""#,
            "7: `queue_budget` needs a value: a size above 0, such as `64M`",
            "8: write `allow_anonymous VALUE`, with only a blank between the two",
            "9: a comment starts with `#`",
            "10: write `password VALUE`, with only a blank between the two",
            r#"11: unknown keyword "\u{1b}[2J""#,
            "13: the listener at 12 has the same address",
            r#"14: `protocol` takes `mqtt`, `websockets` or `http_api`, not "mqttsn""#,
        ]
    );
}

#[test]
fn a_value_that_could_be_misread_is_refused() {
    for line in [
        "allow_anonymous yes",
        "listener 0",
        "listener 127.0.0.1:1883",
        "max_queued_messages 10k",
        "max_queued_messages 1,000",
        "max_inflight_messages 65536",
        "max_packet_size 19",
        "queue_budget 0",
        "queue_budget -1",
        "queue_budget 1.5G",
        "queue_budget 64 000",
        "queue_budget 64 megs",
        "queue_budget 99999999999999G",
        "max_subscriptions 0",
        "hold_timeout never",
        "abandon_after 0",
        "abandon_after 1h 30m",
        "persistent_client_expiration 14",
        "log_type verbose",
        &format!("auto_id_prefix {}", "x".repeat(51)),
    ] {
        let keyword = line.split(' ').next().unwrap();
        assert!(faults(line)[0].starts_with(&format!("1: `{keyword}` takes ")), "{line}");
    }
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
