//! What must work against any broker. Each story runs against culex and against Mosquitto.

use std::fs;

use crate::support::program::Site;
use crate::support::program::feed;
use crate::target::{OPEN, Target};

type Start = fn(Site, &str) -> Target;

macro_rules! against_both {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            fn with_culex() {
                super::$story(super::Target::culex);
            }

            #[test]
            #[ignore = "needs Mosquitto"]
            fn with_mosquitto() {
                super::$story(super::Target::mosquitto);
            }
        }
    )*};
}

against_both!(
    lines_arrive_in_order,
    payloads_come_from_anywhere,
    a_session_keeps_what_was_not_printed,
    a_command_has_each_message_until_it_succeeds,
    a_request_gets_its_response,
    refusals_have_their_codes,
    retained_messages_are_cleared,
    a_will_follows_a_signal,
);

fn lines_arrive_in_order(start: Start) {
    let broker = start(Site::new(""), OPEN);
    let numbers: String = (0..300).map(|it| format!("{it}\n")).collect();
    let input = format!("{numbers}\nwith CR\r\nunended");
    for (version, qos) in ["31", "311", "5"].into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)])
    {
        let flags = format!("-t lines -V {version} -q {qos}");
        let mut sub = broker.subscriber(&format!("{flags} -C 304 -F %p"));
        feed(&mut broker.tool(&format!("pub {flags} -l")), &input).ok();
        let output: String = (0..304).map(|_| sub.line()).collect();
        assert_eq!(output, format!("{input}\n"), "{flags}");
        assert_eq!(sub.process.exits_with(0), "");
    }
}

fn payloads_come_from_anywhere(start: Start) {
    let broker = start(Site::new(""), OPEN);
    let mut sub = broker.subscriber("-t a -q 1 -F %t=%x");
    fs::write(broker.site.path("binary"), b"\0\xFF\n").unwrap();
    for flags in ["-f binary", "-s", "-n", "-m -m", "-m = --repeat 2 --repeat-delay 0.01"] {
        feed(&mut broker.tool(&format!("pub -t a -q 1 {flags}")), "1\n2").ok();
    }
    let lines = [(); 6].map(|()| sub.line()).concat();
    assert_eq!(lines, "a=00ff0a\na=310a32\na=\na=2d6d\na=3d\na=3d\n");
}

fn a_session_keeps_what_was_not_printed(start: Start) {
    let broker = start(Site::new(""), OPEN);
    for version in ["311", "5"] {
        let sub = format!("sub -c -i keeper{version} -V {version} -q 1 -W 60");
        assert_eq!(broker.ok(&format!("{sub} -t jobs -E")), "");
        feed(&mut broker.tool("pub -t jobs -q 1 -l"), "1\n2\n3\n").ok();
        assert_eq!(broker.ok(&format!("{sub} -t jobs -C 1")), "1\n");
        assert_eq!(broker.ok(&format!("{sub} -t jobs -C 2")), "2\n3\n");
        broker.ok(&format!("{sub} -U jobs -t other -E"));
        broker.ok("pub -t jobs -q 1 -m unwanted");
        broker.ok("pub -t other -q 1 -m wanted");
        assert_eq!(broker.ok(&format!("{sub} -t other -C 1")), "wanted\n");
    }
}

fn a_command_has_each_message_until_it_succeeds(start: Start) {
    let broker = start(Site::new(""), OPEN);
    let sub = "sub -c -i worker -q 1 -W 60 -t jobs/#";
    let run = |flags: &str, command: &str| {
        feed(broker.tool(&format!("{sub} {flags}")).args(["--exec", command]), "")
    };
    broker.ok(&format!("{sub} -E"));
    feed(&mut broker.tool("pub -t jobs/$(id);x -q 1 -l"), "1\n2\n3\n").ok();

    let killed = run("", r#"test "$(cat)" = 1 || kill -9 $PPID"#);
    assert_eq!(killed.code, None);
    // The acknowledgement of the first message may have died with the tool.
    let fail_once = r#"p=$(cat); test -e "$p" || ! touch "$p" || exit 1; echo "$MQTT_TOPIC $p""#;
    let ran = run("-C 2", fail_once);
    let rest = if ran.out.ends_with("3\n") { String::new() } else { run("-C 1", fail_once).out };
    assert!((ran.out + &rest).ends_with("jobs/$(id);x 2\njobs/$(id);x 3\n"));
    assert_eq!(ran.err.matches("the command failed").count(), 2);

    // The command outlives the tool, and has not read its input by then.
    feed(&mut broker.tool("pub -t jobs/large -q 1 -s"), "x".repeat(300_000)).ok();
    assert_eq!(run("", "kill -9 $PPID; sleep 0.2; wc -c").out.trim(), "300000");

    for flags in ["", "-q 1 -i w", "-q 1 -c -x 3600", "-q 1 -c -x 9 -I w", "-q 1 -c -i w -x 0"] {
        let mut tool = broker.tool(format!("sub -t jobs {flags}").trim_end());
        feed(tool.args(["--exec", "true"]), "").fails(1, "needs -q 1");
    }
}

fn a_request_gets_its_response(start: Start) {
    let broker = start(Site::new(""), OPEN);
    let mut service = broker.subscriber("-t ask -V 5 -F %p,%R,%D");
    let mut rr = broker.start("rr -t ask -e answer -m 6*7 -v -W 60 -D publish correlation-data k");
    assert_eq!(service.line(), "6*7,answer,k\n");
    broker.ok("pub -t answer -m 42");
    assert_eq!(rr.line(), "answer 42\n");
    assert_eq!(rr.process.exits_with(0), "");
    broker.run("rr -t nobody -e answer -n -W 1").fails(27, "Timed out");
}

fn refusals_have_their_codes(start: Start) {
    let site = Site::new("");
    site.set_user("ann");
    site.write("acl", "user ann\ntopic readwrite open\n");
    let broker = start(site, "password_file passwd\nacl_file acl\n");
    broker.run("pub -t open -n").fails(5, "Check the user name (-u)");
    broker.run("sub -t open -u ann -P wrong -V 5").fails(135, "NotAuthorized");
    assert_eq!(broker.run("pub -t open -n --quiet").fails(5, ""), "");
    let login = "-u ann -P secret -V 5 -q 1";
    broker.ok(&format!("pub -t open -n {login}"));
    let denied = broker.run(&format!("pub -t shut -n {login}"));
    denied.fails(1, "1 of 1 messages failed:\n  1 rejected by the broker: NotAuthorized");
    broker
        .run(&format!("rr -t shut -e open -n -W 60 {login}"))
        .fails(1, "the request was rejected");
}

fn retained_messages_are_cleared(start: Start) {
    let broker = start(Site::new(""), OPEN);
    for topic in ["old/1", "old/2", "old/kept"] {
        broker.ok(&format!("pub -t {topic} -m x -r -q 1"));
    }
    let passed_over = "sub -t old/# --remove-retained --random-filter 1e-12 -C 3 -W 60";
    assert_eq!(broker.ok(passed_over), "");
    let cleared = broker.ok("sub -t old/# -T +/kept --remove-retained -C 2 -W 60 -F %t");
    assert!(cleared == "old/1\nold/2\n" || cleared == "old/2\nold/1\n", "{cleared}");
    let mut sub = broker.start("sub -t old/# --retained-only -v -W 60");
    assert_eq!(sub.line(), "old/kept x\n");
    broker.ok("pub -t old/live -m y");
    assert_eq!(sub.line(), "");
    sub.process.exits_with(0);
}

fn a_will_follows_a_signal(start: Start) {
    let broker = start(Site::new(""), OPEN);
    let mut heir = broker.subscriber("-t will -t alive");
    let will = "--will-topic will --will-payload";
    broker.ok(&format!("pub -t a -n {will} finished -V 5"));
    for version in ["311", "5"] {
        let sub = broker.subscriber(&format!("{will} sub{version} -V {version}"));
        sub.process.stop(rustix::process::Signal::TERM);
    }
    assert_eq!(heir.line(), "sub5\n");
    for version in ["311", "5"] {
        let flags = format!("-t alive -m alive --repeat 2 --repeat-delay 60 -V {version}");
        let mut publisher = broker.start(&format!("pub {flags} {will} pub"));
        assert_eq!(heir.line(), "alive\n");
        publisher.terminate();
        publisher.process.await_line("1 of 2 messages failed");
        assert_eq!(heir.line(), "pub\n");
    }
}
