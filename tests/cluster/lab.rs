//! One NATS server and some nodes, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::Command;

use culex::shards::ShardCount;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::peer::Peer;
use crate::support::program::{Culex, PROGRAM, Ran, Site, feed};
use crate::support::socket::{dial, free_address};
use crate::support::wait::eventually;
use crate::support::{Hello, Message};

pub(crate) const SECRET: &str = "0123456789abcdef0123456789abcdef";
pub(crate) const SHARDS: usize = 6;
const NATS_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/interop/nats-server");

pub(crate) struct Engine {
    pub(crate) server: Culex,
    pub(crate) address: SocketAddr,
    pub(crate) site: Site,
}

impl Engine {
    /// A server with a cluster of one shard in it.
    pub(crate) fn new() -> Self {
        let engine = Self::bare(Site::new(""), "");
        engine.create(&[]).ok();
        engine
    }

    /// A server with a cluster of [`SHARDS`] shards in it.
    pub(crate) fn sharded() -> Self {
        let engine = Self::bare(Site::new(""), "");
        engine.create_sharded(&[]).ok();
        engine
    }

    /// A server with these lines in its configuration, and no stream.
    pub(crate) fn bare(site: Site, lines: &str) -> Self {
        site.write(
            "nats.conf",
            &format!("listen: 127.0.0.1:-1\njetstream {{ store_dir: nats }}\n{lines}"),
        );
        let mut command = Command::new(NATS_SERVER);
        let mut server = Culex::start(command.current_dir(site.path("")).args(["-c", "nats.conf"]));
        server.await_line("Server is ready");
        Self { address: server.addresses()[0], server, site }
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://localhost:{}", self.address.port())
    }

    /// Runs `culex` in the server's folder.
    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        feed(Command::new(PROGRAM).current_dir(self.site.path("")).args(args), "")
    }

    pub(crate) fn create(&self, flags: &[&str]) -> Ran {
        self.create_sharded(&[&["--shards", "1"], flags].concat())
    }

    /// Creates a cluster with the usual number of shards.
    pub(crate) fn create_sharded(&self, flags: &[&str]) -> Ran {
        self.run(&[&["cluster", "create", &self.url(), "--replicas", "1"], flags].concat())
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.run(&["cluster", "status", &self.url(), "--json"]).out).unwrap()
    }

    /// A node's folder, whose configuration ends in these lines.
    pub(crate) fn site(&self, lines: &str) -> Site {
        let (url, address) = (self.url(), free_address());
        let cluster =
            format!("cluster_engine {url}\ncluster_listener {address}\ncluster_secret_file secret");
        let site = Site::new(&format!("{LISTENERS}{cluster}\n{lines}\n"));
        site.write("secret", SECRET);
        site
    }

    /// A node that takes clients. The first is the owner.
    pub(crate) fn node(&self, lines: &str) -> AdminBroker {
        ready(AdminBroker::on(self.site(lines)))
    }

    /// The owner and a follower, with the same lines.
    pub(crate) fn pair(&self, lines: &str) -> [AdminBroker; 2] {
        [self.node(lines), self.node(lines)]
    }

    /// Three nodes with the same lines, once they have shared the shards out.
    pub(crate) fn trio(&self, lines: &str) -> [AdminBroker; 3] {
        let nodes = [(); 3].map(|()| AdminBroker::on(self.site(lines)));
        await_balance(&nodes.each_ref());
        nodes
    }

    /// Makes a request of JetStream's API.
    pub(crate) fn ask(&self, subject: &str, body: &Value) -> Value {
        self.request(&format!("$JS.API.{subject}"), &body.to_string())
    }

    pub(crate) fn request(&self, subject: &str, body: &str) -> Value {
        let mut socket = BufReader::new(dial(self.address));
        let request = format!(
            "CONNECT {{}}\r\nSUB reply 1\r\nPUB {subject} reply {}\r\n{body}\r\n",
            body.len()
        );
        socket.get_mut().write_all(request.as_bytes()).unwrap();
        let head = (&mut socket).lines().map(Result::unwrap).find(|line| line.starts_with("MSG"));
        let len = head.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        let answer: Value = serde_json::from_reader(socket.take(len)).unwrap();
        assert_eq!(answer["error"], Value::Null);
        answer
    }

    /// Changes one setting of the journal's stream.
    pub(crate) fn set(&self, key: &str, value: impl Into<Value>) {
        let mut config =
            self.ask("STREAM.INFO.culex-0-journal", &serde_json::json!({}))["config"].take();
        config[key] = value.into();
        self.ask("STREAM.UPDATE.culex-0-journal", &config);
    }
}

pub(crate) fn is_ready(node: &AdminBroker) -> bool {
    node.request("GET /readyz", &[], "").status == 200
}

#[track_caller]
pub(crate) fn ready(node: AdminBroker) -> AdminBroker {
    eventually(|| is_ready(&node));
    node
}

/// Ends the owner with this signal, and waits until the follower has taken its place.
#[track_caller]
pub(crate) fn fail_over(owner: &mut AdminBroker, signal: Signal, follower: &AdminBroker) {
    owner.culex.signal(signal);
    owner.culex.child.wait().unwrap();
    await_owner(follower);
}

#[track_caller]
pub(crate) fn await_owner(node: &AdminBroker) {
    eventually(|| node.metric(r#"culex_cluster_owner{shard="0"}"#) == Some(1.0));
}

/// Waits until these nodes own equally many shards, and each knows that every shard has a standby.
#[track_caller]
pub(crate) fn await_balance(nodes: &[&AdminBroker]) {
    let is_even = |node: &&AdminBroker| {
        let status = node.get("/cluster");
        let owned = status["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["owns"].as_array().unwrap().len());
        let has_standby = |shard: &Value| nodes.len() == 1 || shard["standby"].is_string();
        owned.filter(|&count| count == SHARDS / nodes.len()).count() == nodes.len()
            && status["shards"].as_array().unwrap().iter().all(has_standby)
    };
    eventually(|| nodes.iter().all(is_even));
}

/// A client id that begins with `prefix`, and whose session is in this one of [`SHARDS`] shards.
pub(crate) fn id_in(shard: usize, prefix: &str) -> String {
    let count = ShardCount::new(SHARDS).unwrap();
    (0..).map(|n| format!("{prefix}-{n}")).find(|id| count.shard_of(id).index() == shard).unwrap()
}

pub(crate) fn address_of(node: &AdminBroker) -> String {
    let file = std::fs::read_to_string(node.site.path("FILE")).unwrap();
    file.lines().find_map(|line| line.strip_prefix("cluster_listener ")).unwrap().into()
}

/// The shards that a node owns, in its own view.
pub(crate) fn shards_of(node: &AdminBroker) -> Vec<usize> {
    let (address, status) = (address_of(node), node.get("/cluster"));
    let own = status["nodes"].as_array().unwrap().iter().find(|it| it["address"] == address);
    serde_json::from_value(own.unwrap()["owns"].clone()).unwrap()
}

pub(crate) fn mqtt(node: &AdminBroker) -> SocketAddr {
    node.culex.addresses()[0]
}

pub(crate) fn peer(node: &AdminBroker, hello: impl Into<Hello>) -> Peer {
    Peer::on(dial(mqtt(node))).greet(hello).unwrap()
}

pub(crate) fn texts(peer: &mut Peer, count: usize) -> Vec<String> {
    peer.take(count).iter().map(Message::text).collect()
}

/// Whether a node's view of the cluster has a warning with these words.
pub(crate) fn warns(node: &AdminBroker, words: &str) -> bool {
    node.get("/cluster")["warnings"].to_string().contains(words)
}
