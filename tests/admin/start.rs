//! Where the listener opens, and the file that its token is in.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::admin::{AdminBroker, LISTENERS, announced, request};
use crate::support::program::{Culex, Site};
use crate::support::socket::ACCEPTED;

#[test]
fn with_no_file_a_taken_port_is_only_a_notice() {
    // If this fails, the port is taken as well.
    let _taken = TcpListener::bind("127.0.0.1:9883");
    let culex = Culex::spawn(&["-p", "0"]).running();
    assert!(culex.log.contains("There is no admin page, as 127.0.0.1:9883"), "{}", culex.log);
    assert_eq!(culex.connect(), ACCEPTED);
    assert!(!Culex::spawn(&["-p", "0", "--no-admin"]).running().log.contains("admin"));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert!(
        Culex::spawn(&["-p", "0", "--admin-port", &port]).exits_with(1).contains("already in use")
    );
}

#[test]
fn a_file_opens_none_unless_it_or_a_flag_asks() {
    assert!(!Culex::with_file("listener 0 127.0.0.1", &[]).running().log.contains("admin"));
    let culex = Culex::with_file("listener 0 127.0.0.1", &["--admin-port", "0"]).running();
    let (address, file) = announced(&culex.log);
    let file = Path::new(file).to_owned();
    assert!(address.ip().is_loopback() && file.exists());
    assert_eq!(request(address, "GET /healthz", &[], "").status, 200);
    culex.stop(Signal::TERM);
    assert!(!file.exists());
}

#[test]
fn a_token_of_ones_own_is_read_as_it_was_saved_or_refused_with_the_cause() {
    let site = Site::new(&format!("user root\n{LISTENERS}admin_token_file token"));
    let refusal = || site.start(&["--test-config"]).exits_with(1);
    site.write("token", "\u{FEFF} a-token-of-my-own-choosing\t\r\n");
    assert!(refusal().contains("chmod"));
    site.set_mode("token", 0o640);
    let culex = site.start(&[]).running();
    let header = ["Authorization: bearer a-token-of-my-own-choosing"];
    assert_eq!(request(announced(&culex.log).0, "GET /api/v1/status", &header, "").status, 200);

    site.write("token", "short");
    site.set_mode("token", 0o600);
    assert!(refusal().contains("20 to 1024"));
}

#[test]
fn new_connections_wait_for_their_rate() {
    let broker =
        AdminBroker::on(Site::new(&LISTENERS.replacen('\n', "\nmax_connection_rate 20\n", 1)));
    let start = Instant::now();
    let _early: Vec<_> =
        (0..29).map(|_| TcpStream::connect(broker.culex.addresses()[0]).unwrap()).collect();
    assert_eq!(broker.culex.connect(), ACCEPTED);
    assert!(start.elapsed() >= Duration::from_millis(490));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root and unshare"]
fn a_token_that_all_can_read_is_taken_only_from_a_kubernetes_secret() {
    use crate::support::program::{Culex, PROGRAM};

    let site = Site::new(&format!("{LISTENERS}admin_token_file secret/token"));
    std::fs::create_dir_all(site.path("secret/..1")).unwrap();
    site.write("secret/token", "a-token-of-twenty-characters");
    let test_config = |mode: &str| {
        let script =
            format!("mount --bind -o {mode} secret secret && exec $0 -c FILE --test-config");
        let mut command = std::process::Command::new("unshare");
        Culex::start(
            command.current_dir(site.path("")).args(["--mount", "sh", "-c", &script, PROGRAM]),
        )
    };
    // A systemd unit with ProtectSystem sees all of /etc like this.
    assert!(test_config("ro").exits_with(1).contains("any user can open"));
    std::os::unix::fs::symlink("..1", site.path("secret/..data")).unwrap();
    assert!(test_config("rw").exits_with(1).contains("any user can open"));
    test_config("ro").exits_with(0);
}
