//! `culex ctl` over the control socket. Each test has a folder of its own for the sockets, and so
//! sees no other broker on the machine.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use culex::client::{Client, Options};
use rustix::process::Signal;

use crate::ctl::{complaint, said};
use crate::support::program::{Culex, PROGRAM, Site};
use crate::support::socket::ACCEPTED;
use crate::support::wait::{PATIENCE, eventually};

const FILE: &str = "listener 0 127.0.0.1\nallow_anonymous true\ncontrol_socket_dir .\n";

fn ctl(site: &Site, args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.current_dir(site.path("")).env("CULEX_CONTROL_SOCKET_DIR", site.path(""));
    command.arg("ctl").args(args);
    command
}

fn socket(culex: &Culex) -> PathBuf {
    let (_, rest) = culex.log.split_once("The control socket is ").expect(&culex.log);
    rest.lines().next().unwrap().trim_end_matches('.').into()
}

fn leave_session(culex: &Culex, id: &str) {
    let mut options = Options::new(&format!("mqtt://{}", culex.addresses()[0])).unwrap();
    (options.client_id, options.clean_start, options.session_expiry) =
        (id.into(), false, 10 * PATIENCE);
    Client::connect_with(options).unwrap().disconnect();
}

#[test]
fn a_broker_with_no_admin_listener_is_found_by_itself_its_file_or_its_port() {
    for store in ["", "persistence true"] {
        let site = Site::new(&format!("{FILE}{store}"));
        let culex = site.start(&[]).running();
        let (port, socket) = (culex.addresses()[0].port().to_string(), socket(&culex));
        let by_socket = ["--socket", socket.to_str().unwrap()];
        for flags in [&[][..], &["-c", "./FILE"], &["-p", &port], &by_socket] {
            leave_session(&culex, "forgotten");
            let answer = said(ctl(&site, &[flags, &["drop-session", "forgotten"]].concat()));
            assert_eq!(answer, "Dropped forgotten, with 0 queued messages.\n");
        }
        let mut by_file_alone = ctl(&site, &["-c", "FILE", "health"]);
        by_file_alone.env_remove("CULEX_CONTROL_SOCKET_DIR");
        assert_eq!(said(by_file_alone), "ok\n");
        assert!(complaint(&mut ctl(&site, &["page"])).contains("`protocol http_api`"));

        let modes =
            [socket.parent().unwrap(), &socket].map(|it| it.metadata().unwrap().mode() & 0o777);
        assert_eq!(modes, [0o700, 0o600]);
        culex.stop(Signal::TERM);
        assert!(!socket.parent().unwrap().exists());
    }
}

#[test]
fn several_brokers_are_told_apart_and_a_killed_one_is_swept_away() {
    let site = Site::new(FILE);
    site.write("OTHER", FILE);
    let (first, mut second) = (site.start(&[]).running(), site.start(&["-c", "OTHER"]).running());
    leave_session(&second, "of-second");
    let choices = complaint(&mut ctl(&site, &["drop-session", "of-second"]));
    for culex in [&first, &second] {
        assert!(
            choices.contains(&format!("-p {}, or -c ", culex.addresses()[0].port())),
            "{choices}"
        );
    }
    assert!(!said(ctl(&site, &["-c", "FILE", "clients"])).contains("of-second"));

    // A broker is known by its file while that is broken, and by the ports that a reload gives it.
    site.write("OTHER", "no_such_word 1");
    assert!(complaint(&mut ctl(&site, &["-c", "OTHER", "reload"])).contains("no_such_word"));
    site.write("OTHER", &format!("{FILE}listener 0 127.0.0.1"));
    assert_eq!(said(ctl(&site, &["-c", "OTHER", "reload"])), "Reloaded.\n");
    second.await_line("Config reloaded.");
    let port = second.addresses()[1].port().to_string();
    assert!(said(ctl(&site, &["-p", &port, "clients"])).contains("of-second"));

    let stale = socket(&first);
    drop(first);
    assert!(stale.exists() && said(ctl(&site, &["clients"])).contains("of-second"));
    let _third = site.start(&[]).running();
    assert!(!stale.parent().unwrap().exists() && socket(&second).exists());
}

#[test]
fn a_folder_that_others_can_enter_or_a_link_to_one_is_not_believed() {
    let site = Site::new(FILE);
    let culex = site.start(&[]).running();
    let folder = socket(&culex).parent().unwrap().to_owned();
    symlink(&folder, site.path("culex-control-link")).unwrap();
    assert_eq!(said(ctl(&site, &["health"])), "ok\n");
    site.set_mode(folder.to_str().unwrap(), 0o755);
    assert!(complaint(&mut ctl(&site, &["health"])).contains("no such broker"));
}

#[test]
fn a_socket_that_is_off_or_cannot_be_made_does_not_stop_the_start() {
    let long = "x".repeat(120);
    for (line, warns) in [
        ("control_socket false", false),
        ("control_socket_dir absent", true),
        (&format!("control_socket_dir {long}"), true),
    ] {
        let site = Site::new(&format!("{FILE}{line}"));
        fs::create_dir(site.path(&long)).unwrap();
        site.set_mode(&long, 0o777);
        let culex = site.start(&[]).running();
        assert_eq!((culex.connect(), culex.log.contains("no control socket")), (ACCEPTED, warns));
        assert!(complaint(&mut ctl(&site, &["status"])).contains("no such broker"));
        assert_eq!(fs::read_dir(site.path(&long)).unwrap().count(), 0);
    }
}

#[test]
fn the_history_is_kept_before_anybody_asks() {
    let site = Site::new(FILE);
    let mut culex = site.start(&[]).running();
    culex.signal(Signal::HUP);
    culex.await_line("Config reloaded");
    eventually(|| said(ctl(&site, &["events"])).contains("The configuration is reloaded."));
    assert!(said(ctl(&site, &["history", "--since", "1h"])).starts_with("MINUTE"));
}
