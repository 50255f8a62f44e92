//! What an operator sees of the core and does to it, in virtual time.

#[path = "../../tests/support/mod.rs"]
mod support;

mod clients;
mod control;
mod events;
mod incidents;
mod rates;
mod receipts;
mod samples;
mod stakes;
mod trace;

use culex::topic::{TopicFilter, TopicName};

fn name(text: &str) -> TopicName<'_> {
    TopicName::new(text.as_bytes()).unwrap()
}

fn pattern(text: &str) -> TopicFilter<'_> {
    TopicFilter::new(text.as_bytes()).unwrap()
}
