//! A broker, and the tools pointed at it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Once;
use std::thread;

use rustix::process::Signal;

use crate::harness::{Culex, PROGRAM, Site};

pub(crate) const OPEN: &str = "allow_anonymous true\n";

pub(crate) struct Broker {
    pub(crate) port: u16,
    _process: Option<Culex>,
    pub(crate) site: Site,
    ready: Once,
}

/// A tool that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

/// A tool that is running.
pub(crate) struct Running {
    pub(crate) process: Culex,
    pub(crate) input: ChildStdin,
    pub(crate) output: BufReader<ChildStdout>,
}

impl Broker {
    pub(crate) fn open() -> Self {
        Self::culex(Site::new(""), OPEN)
    }

    /// `settings` follow the line of its one listener.
    pub(crate) fn culex(site: Site, settings: &str) -> Self {
        site.write("FILE", &format!("listener 0 127.0.0.1\n{settings}"));
        let process = site.start(&[]).running();
        Self {
            port: process.addresses()[0].port(),
            _process: Some(process),
            site,
            ready: Once::new(),
        }
    }

    pub(crate) fn mosquitto(site: Site, settings: &str) -> Self {
        let (_, broker) = Self::scripted();
        let port = broker.port;
        site.write(
            "FILE",
            &format!("listener {port} 127.0.0.1\nmax_queued_messages 0\n{settings}"),
        );
        let mut command = Command::new("/usr/sbin/mosquitto");
        let process = Culex::start(command.current_dir(site.path("")).args(["-c", "FILE"]));
        Self { port, _process: Some(process.running()), site, ready: Once::new() }
    }

    /// A port on which the test plays the broker.
    pub(crate) fn scripted() -> (TcpListener, Self) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, Self { port, _process: None, site: Site::new(""), ready: Once::new() })
    }

    /// A program that works in the site, and takes no settings from elsewhere.
    pub(crate) fn program(&self, path: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(path);
        command.current_dir(self.site.path("")).env("XDG_CONFIG_HOME", self.site.path(""));
        command.env_remove("CULEX_PASSWORD");
        command
    }

    /// `line` is a tool and its flags, split at blanks.
    pub(crate) fn tool(&self, line: &str) -> Command {
        let (name, flags) = line.split_once(' ').unwrap();
        let mut command = self.program(PROGRAM);
        self.aim(command.arg(name), flags);
        command
    }

    pub(crate) fn aim<'a>(&self, command: &'a mut Command, flags: &str) -> &'a mut Command {
        command
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string()])
            .args(flags.split_whitespace())
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        feed(&mut self.tool(line), "")
    }

    /// The output of a tool that must succeed, and say nothing else.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    pub(crate) fn start(&self, line: &str) -> Running {
        let mut process =
            Culex::start(self.tool(line).stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (input, output) = (process.child.stdin.take(), process.child.stdout.take());
        Running { process, input: input.unwrap(), output: BufReader::new(output.unwrap()) }
    }

    /// A `sub` whose subscriptions are in place, as its last one has brought a retained message.
    pub(crate) fn subscriber(&self, flags: &str) -> Running {
        self.ready.call_once(|| _ = self.ok("pub -t ready -m ready -r -q 1"));
        let mut sub = self.start(&format!("sub -W 60 {flags} -t ready"));
        assert!(sub.line().contains("ready"));
        sub
    }
}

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

impl Running {
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    /// Sends SIGTERM to a tool that must die of it.
    pub(crate) fn terminate(&mut self) {
        use std::os::unix::process::ExitStatusExt;
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }
}

#[cfg(feature = "tls")]
pub(crate) const SECURE: &str = "allow_anonymous true\ncertfile server.crt\nkeyfile server.key\n";

/// A site with the files of [`SECURE`]. The certificate is its own CA.
#[cfg(feature = "tls")]
pub(crate) fn certified(name: &str) -> Site {
    let (site, made) = (Site::new(""), rcgen::generate_simple_self_signed([name.into()]).unwrap());
    site.write("server.crt", &made.cert.pem());
    site.write("server.key", &made.signing_key.serialize_pem());
    site
}
