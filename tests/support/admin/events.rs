//! Reading the server-sent events of `/follow`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines};
use std::net::TcpStream;

use serde_json::Value;

use super::{AdminBroker, encode, schema};

/// Each item is an event's name and its data.
pub(crate) struct Events(Lines<BufReader<TcpStream>>);

impl Events {
    #[track_caller]
    pub(crate) fn open(broker: &AdminBroker, filter: &str) -> Self {
        let answer = broker.open("GET", &format!("/follow?filter={}", encode(filter)), "");
        assert_eq!(
            (answer.status, answer.header("content-type")),
            (200, Some("text/event-stream"))
        );
        Self(answer.body.lines())
    }

    /// A stream of a filter with no retained message, once it is ready.
    #[track_caller]
    pub(crate) fn ready(broker: &AdminBroker, filter: &str) -> Self {
        let mut events = Self::open(broker, filter);
        assert_eq!(events.briefs(1), ["ready"]);
        events
    }

    /// The next events, each as its name, or `retained` for such a message, its topic and its text.
    #[track_caller]
    pub(crate) fn briefs(&mut self, count: usize) -> Vec<String> {
        let brief = |(name, data): (String, Value)| {
            if name == "message" {
                schema::check("GET", "/follow", 200, &data);
            }
            let name = if data["retain"] == true { "retained" } else { &name };
            let words = [Some(name), data["topic"].as_str(), data["payload"].as_str()];
            Vec::from_iter(words.into_iter().flatten()).join(" ")
        };
        self.take(count).map(brief).collect()
    }

    /// Applies the events to a copy of the retained messages, up to the one that `is_last`.
    #[track_caller]
    pub(crate) fn mirror(
        &mut self,
        state: &mut BTreeMap<String, String>,
        is_last: impl Fn(&str, &Value) -> bool,
    ) {
        loop {
            let (name, data) = self.next().expect("the stream has ended");
            let text = |key: &str| data[key].as_str().unwrap().to_owned();
            match &*name {
                "message" if data["retain"] == true => {
                    _ = state.insert(text("topic"), text("payload"))
                }
                "delete" => _ = state.remove(&text("topic")),
                _ => {}
            }
            if is_last(&name, &data) {
                return;
            }
        }
    }
}

impl Iterator for Events {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let mut name = "message".to_owned();
        self.0.by_ref().find_map(|line| match line.unwrap().split_once(": ")? {
            ("data", data) => Some((name.clone(), serde_json::from_str(data).unwrap())),
            ("event", given) => {
                name = given.into();
                None
            }
            _ => None,
        })
    }
}
