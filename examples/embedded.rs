//! Runs a broker inside a program, on a free port, and exchanges one message through it.

use culex::client::{Client, Message};
use culex::{Config, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Server::start(Config::local(0))?;
    let address = broker.address();

    let client = Client::connect(&format!("mqtt://{address}"))?;
    client.subscribe("greeting").wait().ok()?;
    client.publish(Message::new("greeting", "hello")).wait().ok()?;
    for message in client.messages().take(1) {
        println!("{address} delivered {:?}", String::from_utf8_lossy(&message.payload));
    }

    client.disconnect();
    Ok(broker.stop()?)
}
