//! The manual's recipe for PostgreSQL, with the example's program and a real server.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use culex::QoS::AtLeastOnce;
use culex::client::Message;
use rustix::process::{Signal, geteuid};

use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::library::{numbered, send};
use crate::support::program::{Culex, Site, feed};
use crate::support::wait::{eventually, holds_in_time};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const NOBODY: u32 = 65534;

/// A server that listens only on a socket in its folder.
struct Postgres {
    site: Site,
    server: Option<Culex>,
}

impl Postgres {
    fn new() -> Self {
        let mut this = Self { site: Site::new(""), server: None };
        let flags = ["-D", "data", "-U", "culex", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"];
        feed(this.program("initdb").args(flags), "").ok();
        this.start();
        this
    }

    /// Debian keeps these programs out of the `PATH`, and they refuse to run as root.
    fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|it| it.unwrap().path());
        let mut command = Command::new(versions.max().unwrap().join("bin").join(name));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        self.aim(command.current_dir(self.site.path("")));
        command
    }

    fn aim(&self, command: &mut Command) {
        command
            .env("PGHOST", self.site.path(""))
            .env("PGUSER", "culex")
            .env("PGDATABASE", "postgres");
    }

    fn start(&mut self) {
        let mut command = self.program("postgres");
        let mut server =
            Culex::start(command.args(["-D", "data", "-h", "", "-k"]).arg(self.site.path("")));
        server.await_line("ready to accept connections");
        self.server = Some(server);
    }

    /// Ends the server with no checkpoint, so that its next start has to recover.
    fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::QUIT);
            server.child.wait().unwrap();
        }
    }

    fn query(&self, sql: &str) -> String {
        feed(self.program("psql").args(["-XAt", "-c", sql]), "").ok().trim().into()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

#[test]
#[ignore = "needs PostgreSQL, psycopg and standardwebhooks"]
fn each_message_becomes_one_row_whatever_crashes() {
    let (mut database, site) = (Postgres::new(), Site::new(""));
    site.write("hook.secret", &format!("{SECRET}\n"));
    let mut python = Command::new("python3");
    python.args([&format!("{ROOT}/examples/postgres.py"), "0"]).arg(site.path("hook.secret"));
    database.aim(python.env("PYTHONPATH", format!("{ROOT}/target/interop/python")));
    let mut receiver = Culex::start(&mut python);
    receiver.await_line("Listening");

    let manual = fs::read_to_string(format!("{ROOT}/docs/webhooks.md")).unwrap();
    let recipe = manual.split("```\n").find(|block| block.contains("webhook postgres")).unwrap();
    let recipe = recipe.replace("127.0.0.1:8080", &receiver.addresses()[0].to_string());
    site.write("FILE", &format!("{LISTENERS}{}", recipe.replace("/etc/culex/", "")));
    site.write("hook.secret", &"B".repeat(32));
    let mut broker = AdminBroker::on(site);
    let report = |broker: &AdminBroker| broker.get("/webhooks")["items"][0].clone();
    let publish = |broker: &AdminBroker, round: usize| {
        let numbers = round * 3000..(round + 1) * 3000;
        send(&broker.client("sensor"), numbers.map(|it| numbered("sensors/1", it, AtLeastOnce)));
    };

    // The receiver knows the second secret, as one does in the middle of a change of secrets.
    publish(&broker, 0);
    eventually(|| report(&broker)["error"] == "it answers 401 Unauthorized");
    broker.site.write("hook.secret", &format!("{}\n{SECRET}", "B".repeat(32)));
    broker.culex.signal(Signal::HUP);
    publish(&broker, 1);
    broker.start_again();
    publish(&broker, 2);
    database.crash();
    publish(&broker, 3);
    eventually(|| report(&broker)["error"] == "it answers 503 Service Unavailable");
    broker.start_again();
    database.start();

    database.query("ALTER TABLE messages ADD CHECK (topic <> 'sensors/bad')");
    let mut binary = Message::new("sensors/raw", [0, 0xFF, b'\n']);
    binary.properties.content_type = Some("image/png".into());
    let text = Message::new("sensors/text", "'; DROP TABLE messages; -- é\u{2028}\\");
    send(&broker.client("sensor"), [Message::new("sensors/bad", ""), binary, text.clone()]);
    assert!(holds_in_time(|| report(&broker)["queued"] == 0), "{}", report(&broker));

    let numbers =
        "SELECT convert_from(payload, 'UTF8') FROM messages WHERE topic = 'sensors/1' ORDER BY id";
    let numbers =
        Vec::from_iter(database.query(numbers).lines().map(|it| it.parse::<usize>().unwrap()));
    assert_eq!(numbers, Vec::from_iter(0..12_000));
    let raw =
        "SELECT payload, properties->>'content_type' FROM messages WHERE topic = 'sensors/raw'";
    assert_eq!(database.query(raw), r"\x00ff0a|image/png");
    let stored = "SELECT convert_from(payload, 'UTF8') FROM messages WHERE topic = 'sensors/text'";
    assert_eq!(database.query(stored).as_bytes(), text.payload);
    let rejected = broker.get("/webhook/rejected?name=postgres");
    assert!(rejected["items"][0]["reason"].to_string().contains("check constraint"), "{rejected}");
}
