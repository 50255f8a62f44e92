//! The user database of the real program: its file, its commands, and Mosquitto's tools. The tests
//! that need Mosquitto run with `--ignored`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod commands;
mod file;
mod mosquitto;

use std::net::SocketAddr;

use serde_json::{Value, json};

use self::support::peer::Peer;
use self::support::program::{Culex, Site};
use self::support::socket::dial;
use self::support::{hello, msg};

const PASSWORD: &str = "0123456789abcdefghij";
const PLUGIN: &str = "listener 0 127.0.0.1\nplugin /usr/lib/mosquitto_dynamic_security.so\n\
                      plugin_opt_config_file users.json\nplugin_opt_password_init_file first\n";

/// A folder for a broker whose first start makes the user `admin`.
fn site() -> Site {
    let site = Site::new(PLUGIN);
    site.write("first", &format!("{PASSWORD}\r\n"));
    site
}

fn start(site: &Site) -> (Culex, Administrator) {
    let culex = site.start(&[]).running();
    let peer = log_in(culex.addresses()[0], "admin").unwrap();
    (culex, Administrator(peer.subscribed("$CONTROL/#", 0)))
}

fn log_in(address: SocketAddr, name: &str) -> Result<Peer, String> {
    Peer::on(dial(address)).greet(hello(name).user(name).password(PASSWORD))
}

struct Administrator(Peer);

impl Administrator {
    /// The responses to a list of commands.
    fn run(&mut self, commands: Value) -> Vec<Value> {
        let payload = json!({ "commands": commands });
        self.0.publish(msg("$CONTROL/dynamic-security/v1", payload).qos(1));
        let mut answer: Value = serde_json::from_slice(&self.0.take(1)[0].payload).unwrap();
        serde_json::from_value(answer["responses"].take()).unwrap()
    }

    #[track_caller]
    fn change(&mut self, commands: Value) {
        for response in self.run(commands) {
            assert_eq!(response.get("error"), None);
        }
    }

    /// All that the commands can show.
    fn dump(&mut self) -> Vec<Value> {
        let queries = [
            "listClients",
            "listGroups",
            "listRoles",
            "getDefaultACLAccess",
            "getAnonymousGroup",
            "getDetails",
        ];
        self.run(queries.map(|name| json!({ "command": name, "verbose": true })).into())
    }
}

fn create(name: &str) -> Value {
    json!({ "command": "createClient", "username": name, "password": PASSWORD })
}
