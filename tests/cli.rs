//! The real program, started as a user would start it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

const PROGRAM: &str = env!("CARGO_BIN_EXE_culex");
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

const ACCEPTED: u8 = 0;
const NOT_AUTHORIZED: u8 = 5;

/// A process, and what it has written to standard error.
struct Culex {
    child: Child,
    lines: Receiver<String>,
    log: String,
    file: Option<NamedTempFile>,
}

impl Culex {
    fn spawn(args: &[&str]) -> Self {
        let mut child = Command::new(PROGRAM).args(args).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { child, lines, log: String::new(), file: None }
    }

    fn with_file(contents: &str, args: &[&str]) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        let mut culex = Self::spawn(&[&["-c", file.path().to_str().unwrap()], args].concat());
        culex.file = Some(file);
        culex
    }

    fn running(mut self) -> Self {
        while !self.log.ends_with(" running\n") {
            assert!(self.read_line(), "it ended early:\n{}", self.log);
        }
        self
    }

    /// The addresses in the log so far.
    fn addresses(&self) -> Vec<SocketAddr> {
        let words = self.log.split_whitespace().map(|word| word.trim_end_matches([',', '.']));
        words.filter_map(|word| word.parse().ok()).collect()
    }

    /// The return code that an anonymous MQTT 3.1.1 client called `probe` gets.
    fn connect(&self) -> u8 {
        let mut socket = TcpStream::connect(self.addresses()[0]).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(b"\x10\x11\0\x04MQTT\x04\x02\0\x3C\0\x05probe").unwrap();
        let mut connack = [0; 4];
        socket.read_exact(&mut connack).unwrap();
        assert_eq!(connack[..3], [0x20, 2, 0]);
        connack[3]
    }

    /// The whole log of a process that stops cleanly at this signal.
    fn stop(self, signal: Signal) -> String {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.exits_with(0)
    }

    fn exits_with(mut self, code: i32) -> String {
        while self.read_line() {}
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.log);
        match &self.file {
            Some(file) => self.log.replace(file.path().to_str().unwrap(), "FILE"),
            None => self.log.clone(),
        }
    }

    fn read_line(&mut self) -> bool {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => self.log.extend([&line, "\n"]),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("it hangs after:\n{}", self.log),
        }
        true
    }
}

impl Drop for Culex {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn stdout(flag: &str) -> String {
    let output = Command::new(PROGRAM).arg(flag).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn help_lists_every_flag() {
    for help in [stdout("-h"), stdout("--help")] {
        for flag in ["-c, --config-file", "-p, --port", "-v, --verbose", "--version"] {
            assert!(help.contains(flag), "{help}");
        }
    }
}

#[test]
fn version_is_the_packages() {
    assert_eq!(stdout("--version"), format!("culex {VERSION}\n"));
}

#[test]
fn a_bad_flag_exits_3() {
    assert!(Culex::spawn(&["--prot", "1"]).exits_with(3).contains("--port"));
    assert!(Culex::spawn(&["-p", "65536"]).exits_with(3).contains("65536"));
}

#[test]
fn a_bad_file_exits_3_with_all_its_faults_even_if_the_log_is_off() {
    let log = Culex::with_file("log_type none\nlistner 1883\n\nmax_qos 3\n", &[]).exits_with(3);
    assert_eq!(
        log,
        "Error: FILE:2: unknown keyword \"listner\"; did you mean `listener`?\n\
         Error: FILE:4: `max_qos` takes `0`, `1` or `2`, not \"3\"\n"
    );
}

#[test]
fn a_taken_port_exits_1_and_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port().to_string();
    let log = Culex::spawn(&["-p", &port]).exits_with(1);
    let error = log.lines().last().unwrap();
    assert!(error.starts_with("Error: ") && error.contains(&port), "{log}");
    assert!(error.contains("in use"), "{log}");
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let log = Culex::spawn(&["-p", "0"]).running().stop(signal);
        let stages: Vec<_> = log
            .lines()
            .map(|line| line.split_once(": ").unwrap())
            .inspect(|(seconds, _)| assert!(seconds.parse::<u64>().is_ok(), "{log}"))
            .filter_map(|(_, text)| text.strip_prefix(&format!("culex version {VERSION} ")))
            .collect();
        assert_eq!(stages, ["starting", "running", "terminating"]);
    }
}

#[test]
fn with_no_file_it_serves_anyone_on_loopback_and_says_so() {
    let culex = Culex::spawn(&["-p", "0"]).running();
    assert_eq!(culex.connect(), ACCEPTED);
    assert!(culex.addresses().iter().all(|address| address.ip().is_loopback()));
    assert!(culex.log.contains("Only this machine can connect"));

    // Linux would refuse this if the broker held the port on every address.
    #[cfg(target_os = "linux")]
    TcpListener::bind(("127.0.0.2", culex.addresses()[0].port())).unwrap();
}

#[test]
fn each_port_flag_opens_a_port() {
    let culex = Culex::spawn(&["-p", "0", "--port", "0"]).running();
    assert_eq!(culex.addresses().iter().filter(|address| address.is_ipv4()).count(), 2);
}

#[test]
fn a_file_with_no_listener_takes_the_port_flag() {
    let culex = Culex::with_file("allow_anonymous false", &["-p", "0"]).running();
    assert_ne!(culex.addresses()[0].port(), 1883);
    assert_eq!(culex.connect(), NOT_AUTHORIZED);
}

#[test]
fn a_listener_overrides_the_port_flag_and_refuses_anonymous_clients() {
    let culex = Culex::with_file("listener 0 127.0.0.1", &["-p", "0"]).running();
    assert_eq!(culex.addresses().len(), 1);
    assert_eq!(culex.connect(), NOT_AUTHORIZED);
    let log = culex.stop(Signal::TERM);
    assert!(log.contains("FILE:1: -p is ignored") && !log.contains("Only this machine"), "{log}");
}

fn log_of_one_client(contents: &str, args: &[&str]) -> String {
    let culex = Culex::with_file(contents, &[args, &["-p", "0"]].concat()).running();
    assert_eq!(culex.connect(), ACCEPTED);
    culex.stop(Signal::TERM)
}

#[test]
fn a_cap_that_drops_messages_is_pointed_out() {
    let warns = |contents, text| log_of_one_client(contents, &[]).contains(text);
    assert!(warns("\nmax_queued_messages 1000", "FILE:2: `max_queued_messages 1000` drops"));
    assert!(warns("max_queued_bytes 1M", "removing this line ends the drops"));
    assert!(warns("max_queued_bytes 1M\nqueue_overflow drop_oldest", "and `queue_overflow` ends"));
    assert!(!warns("max_queued_messages 1000\nqueue_overflow hold", "drops"));
    assert!(!warns("max_queued_messages 0", "drops"));
}

#[test]
fn words_that_are_passed_over_are_pointed_out() {
    let log = log_of_one_client("max_connections 10 000 # plenty", &[]);
    assert!(log.contains(r#"FILE:1: `max_connections` is "10", and the "000" after"#), "{log}");
}

#[test]
fn the_file_chooses_what_is_logged_unless_verbose() {
    let logs_client = |contents, args| log_of_one_client(contents, args).contains("probe");
    assert!(logs_client("", &[]));
    assert!(!logs_client("connection_messages false", &[]));
    assert!(logs_client("log_type notice\nlog_type information", &[]));
    assert!(logs_client("log_type none", &["-v"]));

    let file = "log_type warning\nlog_type none\nlog_type information\nmax_queued_messages 1";
    let log = Culex::with_file(file, &["-p", "0"]).running().stop(Signal::TERM);
    assert!(!log.contains("drops"), "{log}");
}

/// Each test asserts the outcome for whoever runs it, root or not.
#[cfg(target_os = "linux")]
mod user {
    use std::fs;

    use nix::unistd::{User, geteuid};

    use super::*;

    /// The ids on that line of proc_pid_status(5), over all threads.
    fn ids(culex: &Culex, label: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        for thread in fs::read_dir(format!("/proc/{}/task", culex.child.id())).unwrap() {
            let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
            ids.extend(line.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    #[test]
    fn root_alone_becomes_the_files_user_in_every_thread() {
        let find = |name| User::from_name(name).unwrap();
        let nobody = find("nobody").unwrap();
        let default = find("mosquitto").unwrap_or(nobody.clone());
        for (contents, user) in [("user nobody", nobody), ("", default)] {
            let culex = Culex::with_file(contents, &["-p", "0"]).running();
            if geteuid().is_root() {
                assert_eq!(ids(&culex, "Uid:"), [user.uid.as_raw()]);
                assert_eq!(ids(&culex, "Gid:"), [user.gid.as_raw()]);
                assert!(ids(&culex, "Groups:").contains(&user.gid.as_raw()));
                assert!(!ids(&culex, "Groups:").contains(&0));
            } else {
                assert_eq!(ids(&culex, "Uid:"), [geteuid().as_raw()]);
            }
            assert_eq!(culex.connect(), ACCEPTED);
        }
    }

    #[test]
    fn with_no_file_or_user_root_it_stays_who_it_was() {
        for culex in [Culex::spawn(&["-p", "0"]), Culex::with_file("user root", &["-p", "0"])] {
            assert_eq!(ids(&culex.running(), "Uid:"), [geteuid().as_raw()]);
        }
    }

    #[test]
    fn an_absent_user_stops_root_alone() {
        let culex = Culex::with_file("user culex-absent", &["-p", "0"]);
        if geteuid().is_root() {
            assert!(culex.exits_with(3).contains("there is no user \"culex-absent\""));
        } else {
            assert_eq!(culex.running().connect(), ACCEPTED);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn it_says_when_descriptors_run_out_and_accepts_again_once_some_are_free() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let mut culex = Culex::spawn(&["-p", "0"]).running();
    let limit = Rlimit { current: Some(32), maximum: Some(32) };
    prlimit(Some(Pid::from_child(&culex.child)), Resource::Nofile, limit).unwrap();
    let crowd: Vec<_> =
        (0..64).map(|_| TcpStream::connect(culex.addresses()[0]).unwrap()).collect();
    while !culex.log.contains("limit on open files") {
        assert!(culex.read_line());
    }
    drop(crowd);
    assert_eq!(culex.connect(), ACCEPTED);
}
