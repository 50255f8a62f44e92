//! Runs a broker whose logins the program decides, and confines each device to its own topics.

use std::time::{Duration, SystemTime};

use culex::client::{Client, Message};
use culex::login::{Action, Decision, Grant, Request, Rule, TopicRules};
use culex::{Config, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let own_topics = TopicRules::new([Rule::allow(Action::All, "devices/${username}/#")])?;
    let grant = Grant::default().with_rules(own_topics);
    let judge = move |request: &Request| match is_registered(request) {
        true => {
            Decision::Accept(grant.clone().until(SystemTime::now() + Duration::from_secs(3600)))
        }
        false => Decision::Refuse("it is not in the register".into()),
    };
    let broker = Server::start(Config::local(0).with_authenticator(judge))?;
    let address = broker.address();

    let pump = Client::connect(&format!("mqtt://pump:example@{address}"))?;
    for topic in ["devices/pump/state", "devices/valve/state"] {
        println!("{topic}: {:?}", pump.publish(Message::new(topic, "on")).wait());
    }
    if let Err(refusal) = Client::connect(&format!("mqtt://pump:guess@{address}")) {
        println!("a wrong password: {refusal}");
    }

    pump.disconnect();
    Ok(broker.stop()?)
}

/// A real program would ask its database here, which may block.
fn is_registered(request: &Request) -> bool {
    request.username.as_deref() == Some("pump") && request.password == b"example"
}
