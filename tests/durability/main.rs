//! What outlives a crash: the real broker and store on a simulated disk, in virtual time.

#[path = "../../tests/support/mod.rs"]
mod support;

mod damage;
mod dates;
mod faults;
mod formats;
mod loss;
mod overload;
mod size;
mod spools;
mod survival;
mod writes;

use std::ops::Range;

use culex::codec::ReasonCode;

use self::support::stories::{self, list, subscribe_and_leave};
use self::support::{Client, FakeDisk, KIB, Message, Net, hello};

/// A broker with the default settings, on an empty disk.
fn fresh() -> (FakeDisk, Net) {
    with_budget(512 * KIB * KIB)
}

fn with_budget(queue_budget: usize) -> (FakeDisk, Net) {
    let disk = FakeDisk::new(0);
    let net = Net::on(&disk, |settings| settings.queue_budget = queue_budget);
    (disk, net)
}

/// QoS 1 messages of a kibibyte each, whose payloads are these numbers.
fn bulk(topic: &str, numbers: Range<usize>) -> impl Iterator<Item = Message> {
    stories::bulk(topic, 1, numbers)
}

fn resume(net: &Net, client_id: &str) -> Client {
    net.connect(hello(client_id).persistent())
}

/// The payloads of all retained messages, sorted.
fn retained(net: &Net) -> Vec<String> {
    let probe = net.connect("probe").subscribed("#", 0);
    probe.disconnect();
    let mut texts = probe.texts();
    texts.sort();
    texts
}

/// The size of the store, without its reserve.
fn size(disk: &FakeDisk) -> usize {
    disk.files().values().map(Vec::len).sum()
}

/// Publishes until one is held, and returns how many were acknowledged.
fn fill(writer: &Client, topic: &str) -> usize {
    let held = bulk(topic, 0..5000).position(|message| {
        writer.publish(message);
        writer.receipts() != [ReasonCode::Success]
    });
    held.expect("the disk fills")
}

/// Flips a bit in the middle of the store's first file.
fn damage_first_file(disk: &FakeDisk) {
    let (name, mut bytes) = disk.files().pop_first().unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    disk.put(&name, &bytes);
}
