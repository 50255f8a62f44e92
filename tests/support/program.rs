//! Real programs: a folder to run in, and a process to watch.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::certificates::Party;
use super::socket::{connect, free_address};
use super::wait::{PATIENCE, eventually};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_culex");
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A process, and what it has written to standard error.
pub(crate) struct Culex {
    pub(crate) child: Child,
    lines: Receiver<String>,
    pub(crate) log: String,
    _site: Option<Site>,
}

impl Culex {
    pub(crate) fn spawn(args: &[&str]) -> Self {
        Self::start(Command::new(PROGRAM).args(args))
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { child, lines, log: String::new(), _site: None }
    }

    pub(crate) fn with_file(contents: &str, args: &[&str]) -> Self {
        let site = Site::new(contents);
        let mut culex = Self::start(site.command().args(args));
        culex._site = Some(site);
        culex
    }

    pub(crate) fn running(mut self) -> Self {
        self.await_line(" running");
        self
    }

    /// Reads on until a line holds `text`.
    pub(crate) fn await_line(&mut self, text: &str) {
        loop {
            assert!(self.read_line(), "it ended before {text:?}:\n{}", self.log);
            if self.log.lines().last().unwrap().contains(text) {
                return;
            }
        }
    }

    /// The addresses in the log so far.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        addresses(&self.log)
    }

    /// The return code that an anonymous MQTT 3.1.1 client called `probe` gets.
    pub(crate) fn connect(&self) -> u8 {
        connect(self.addresses()[0], None).1
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        // A process's other threads run on until the one that takes the signal has been scheduled.
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT).unwrap();
        }
    }

    /// The whole log of a process that stops cleanly at this signal.
    pub(crate) fn stop(self, signal: Signal) -> String {
        self.signal(signal);
        self.exits_with(0)
    }

    pub(crate) fn exits_with(mut self, code: i32) -> String {
        while self.read_line() {}
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.log);
        self.log.clone()
    }

    /// Returns false at the end of the log.
    pub(crate) fn read_line(&mut self) -> bool {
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

/// A working directory with a configuration called `FILE`, open to whomever root becomes.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new(contents: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.set_mode("", 0o777);
        site.write("FILE", contents);
        site
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(PROGRAM);
        command.current_dir(&self.0).args(["-c", "FILE"]);
        command
    }

    pub(crate) fn start(&self, args: &[&str]) -> Culex {
        Culex::start(self.command().args(args))
    }

    /// Runs a broker that cannot choose its own port, from the file that `contents` makes for one.
    pub(crate) fn start_on_free_port(
        &self,
        program: fn() -> Command,
        contents: impl Fn(u16) -> String,
    ) -> (Culex, SocketAddr) {
        loop {
            let address = free_address();
            let file = format!("{}.conf", address.port());
            self.write(&file, &contents(address.port()));
            let mut process = Culex::start(program().current_dir(&self.0).args(["-c", &file]));
            while !process.log.contains(" running") && process.read_line() {}
            if process.log.contains(" running") {
                return (process, address);
            }
            // Another test may have taken the port meanwhile.
            assert!(process.log.contains("already in use"), "{}", process.log);
        }
    }

    /// Compiles a C file under `tests/` to a library for `LD_PRELOAD`, and returns its path.
    pub(crate) fn compile_preload(&self, source: &str) -> PathBuf {
        let source = format!("{}/tests/{source}", env!("CARGO_MANIFEST_DIR"));
        let library = self.path("preload.so");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", &source, "-o"]).arg(&library);
        assert!(compiler.status().unwrap().success());
        library
    }

    /// Writes `server.crt`, which is its own CA, and `server.key`.
    pub(crate) fn certify(&self, host: &str) {
        let server = Party::for_host(host);
        self.write("server.crt", &server.pem());
        self.write("server.key", &server.key.serialize_pem());
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
        self.set_mode(name, 0o644);
    }

    pub(crate) fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// Makes `passwd` hold that user alone, with the password `secret`.
    pub(crate) fn set_user(&self, name: &str) {
        self.set_hashed_user(name, &["-H", "sha512"]);
    }

    /// Likewise, with these flags for `culex passwd`.
    pub(crate) fn set_hashed_user(&self, name: &str, flags: &[&str]) {
        let mut passwd = Command::new(PROGRAM);
        passwd.arg("passwd").args(flags).args(["-c", "-b"]).arg(self.path("passwd"));
        assert!(passwd.args([name, "secret"]).output().unwrap().status.success());
        self.set_mode("passwd", 0o644);
    }

    /// The contents of a file, once they hold `text`.
    pub(crate) fn await_text(&self, name: &str, text: &str) -> String {
        let read = || fs::read_to_string(self.path(name)).unwrap_or_default();
        eventually(|| read().contains(text));
        read()
    }
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

/// Runs a command to its end, with this standard input.
pub(crate) fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, input) = (command.spawn().unwrap(), input.as_ref().to_vec());
    let mut stdin = child.stdin.take().unwrap();
    thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    Ran { code: output.status.code(), out, err }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!((self.code, &*self.err), (Some(0), ""));
        self.out
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &str) -> String {
        assert!(self.code == Some(code) && self.err.contains(words), "{self:?}");
        self.err
    }
}

/// The installed Mosquitto. Debian keeps it in a folder that only root has in its `PATH`.
pub(crate) fn mosquitto() -> Command {
    let mut command = Command::new("mosquitto");
    command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
    command
}

/// What a command prints, which must succeed.
pub(crate) fn stdout(args: &[&str]) -> String {
    let output = Command::new(PROGRAM).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The addresses that a log says are listened on.
pub(crate) fn addresses(log: &str) -> Vec<SocketAddr> {
    let words =
        log.lines().filter(|line| line.contains("Listening")).flat_map(str::split_whitespace);
    words.filter_map(|word| word.trim_end_matches([',', '.']).parse().ok()).collect()
}
