//! Each client subscribes in each version, and gets a message from each client at each QoS.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use culex::{Config, Server};

const VERSIONS: [&str; 3] = ["31", "311", "5"];
const CLIENTS: [Client; 3] = [Client::Mosquitto, Client::Paho, Client::MqttJs];

#[derive(Clone, Copy, Debug)]
enum Client {
    Mosquitto,
    Paho,
    MqttJs,
}

impl Client {
    /// The two scripts take the same flags as Mosquitto's tools.
    fn command(self, role: &str, port: u16, version: &str) -> Command {
        let (program, script) = match self {
            Self::Mosquitto => (format!("mosquitto_{role}"), None),
            Self::Paho => ("python3".into(), Some("paho_client.py")),
            Self::MqttJs => ("node".into(), Some("mqttjs_client.js")),
        };
        let mut command = Command::new(program);
        if let Some(script) = script {
            command.arg(crate::sources().join(script)).arg(role);
        }
        command
            .env("PYTHONPATH", crate::installed().join("python"))
            .env("NODE_PATH", crate::installed().join("node_modules"))
            .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-V", version]);
        command
    }

    fn publish(self, port: u16, version: &str, qos: u8, text: &str, retain: &[&str]) {
        let mut command = self.command("pub", port, version);
        command.args(["-t", "interop/ü", "-q", &qos.to_string(), "-m", text]).args(retain);
        assert!(command.status().unwrap().success(), "{command:?}");
    }
}

struct Subscriber {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs mosquitto-clients, paho-mqtt and MQTT.js"]
fn every_client_hears_every_other_in_each_version_at_each_qos() {
    let broker = Server::start(Config::local(0)).unwrap();
    let port = broker.address().port();
    let everyone =
        || CLIENTS.into_iter().flat_map(|client| VERSIONS.map(|version| (client, version)));

    // A subscriber that has printed the retained message is ready for the rest.
    Client::Mosquitto.publish(port, "311", 1, "ready", &["-r"]);
    let subscribe = |(client, version): (Client, &'static str)| {
        let mut command = client.command("sub", port, version);
        command.args(["-t", "interop/+", "-q", "2", "-W", "120", "-F", "%q %p"]);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut subscriber = Subscriber { process, lines };
        assert_eq!(subscriber.lines.next().unwrap().unwrap(), "1 ready", "{client:?} {version}");
        (client, version, subscriber)
    };
    let subscribers: Vec<_> = everyone().map(subscribe).collect();

    let mut expected = BTreeSet::new();
    for ((client, version), qos) in everyone().flat_map(|from| [0, 1, 2].map(|qos| (from, qos))) {
        let text = format!("from {client:?} {version}");
        client.publish(port, version, qos, &text, &[]);
        expected.insert(format!("{qos} {text}"));
    }
    for (client, version, mut subscriber) in subscribers {
        let lines = subscriber.lines.by_ref().take(expected.len()).map(Result::unwrap);
        assert_eq!(lines.collect::<BTreeSet<_>>(), expected, "{client:?} {version}");
    }
}
