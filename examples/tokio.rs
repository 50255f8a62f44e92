//! The client in an async program. It starts a broker of its own, so that it runs anywhere.

use std::error::Error;
use std::time::Duration;

use culex::client::{Client, Message, Options};
use futures_util::StreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let broker = culex::Server::start(culex::Config::local(0))?;

    // `start` returns at once, where `connect` would block until the broker has answered.
    let client = Client::start(Options::new(&format!("mqtt://{}", broker.address()))?)?;
    let mut messages = client.message_stream().take(3);
    client.subscribe("kitchen/#").await.ok()?;

    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                client.publish(Message::new("kitchen/temperature", "21.5")).await.ok()?;
            }
            message = messages.next() => match message {
                Some(it) => println!("{}: {}", it.topic, String::from_utf8_lossy(&it.payload)),
                None => break,
            },
        }
    }

    // Dropping the client waits for the broker.
    tokio::task::spawn_blocking(move || drop(client)).await?;
    Ok(())
}
