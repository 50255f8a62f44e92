//! Runs a broker inside a program, on a free port, and exchanges one message through it.

use culex::{Config, Server};
use rumqttc::{Client, Event, MqttOptions, Packet, QoS};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Server::start(Config::local(0))?;
    let address = broker.address();

    let options = MqttOptions::new("example", address.ip().to_string(), address.port());
    let (client, mut connection) = Client::new(options, 10);
    client.subscribe("greeting", QoS::AtLeastOnce)?;
    client.publish("greeting", QoS::AtLeastOnce, false, "hello")?;
    for event in connection.iter() {
        if let Event::Incoming(Packet::Publish(message)) = event? {
            println!("{address} delivered {:?}", String::from_utf8_lossy(&message.payload));
            break;
        }
    }

    Ok(broker.stop()?)
}
