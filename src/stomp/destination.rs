//! Destinations as topics and filters, and back.

use percent_encoding::percent_decode_str;

use super::fault::Fault;
use crate::topic::{Subscription, TopicName};

/// A queue's subscribers are this shared group.
const GROUP: &str = "$share/stomp/";

/// What a destination begins with. Both kinds name the same topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Topic,
    Queue,
}

impl Kind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Topic => "/topic/",
            Self::Queue => "/queue/",
        }
    }
}

/// The valid topic name that a message for this destination is published to.
pub(super) fn to_topic(destination: &str) -> Result<String, Fault> {
    let (_, topic) = translate(destination)?;
    TopicName::new(topic.as_bytes()).map_err(|cause| invalid(destination, cause))?;
    Ok(topic)
}

/// A destination's kind, and the valid entry of a SUBSCRIBE for it.
pub(super) fn to_filter(destination: &str) -> Result<(Kind, String), Fault> {
    let (kind, mut filter) = translate(destination)?;
    if kind == Kind::Queue {
        filter.insert_str(0, GROUP);
    }
    Subscription::new(filter.as_bytes()).map_err(|cause| invalid(destination, cause))?;
    Ok((kind, filter))
}

/// The destination that names this topic and no other.
pub(super) fn of_topic(kind: Kind, topic: &str) -> String {
    let mut destination = String::with_capacity(kind.prefix().len() + topic.len());
    destination.push_str(kind.prefix());
    for (at, c) in topic.char_indices() {
        match c {
            '/' => destination.push('.'),
            '.' => destination.push_str("%2E"),
            '*' => destination.push_str("%2A"),
            '>' => destination.push_str("%3E"),
            '%' => destination.push_str("%25"),
            // Several clients trim a header's value.
            ' ' if at + 1 == topic.len() => destination.push_str("%20"),
            c => destination.push(c),
        }
    }
    destination
}

fn translate(destination: &str) -> Result<(Kind, String), Fault> {
    let strip = |kind: Kind| Some((kind, destination.strip_prefix(kind.prefix())?));
    let (kind, name) = strip(Kind::Topic).or_else(|| strip(Kind::Queue)).ok_or_else(|| {
        Fault::with("a destination must begin with /topic/ or /queue/", destination)
    })?;
    let mut topic = String::with_capacity(name.len());
    for level in name.split(['.', '/']) {
        match level {
            "*" => topic.push('+'),
            "**" | ">" => topic.push('#'),
            // Taken as it stands, a pattern such as `a*` would match nothing, and never say so.
            _ if level.contains('*') => {
                return Err(invalid(destination, "* must fill a level, or be written %2A"));
            }
            _ => {
                let level = percent_decode_str(level).decode_utf8();
                topic.push_str(&level.map_err(|_| invalid(destination, "it is not UTF-8"))?);
            }
        }
        topic.push('/');
    }
    topic.pop();
    Ok((kind, topic))
}

fn invalid(destination: &str, cause: impl std::fmt::Display) -> Fault {
    Fault::with("a destination is not valid", format_args!("{cause}, in {destination}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_and_wildcards_become_those_of_mqtt() {
        for (destination, filter) in [
            ("/topic/a.b", "a/b"),
            ("/topic/a/b.c", "a/b/c"),
            ("/topic/a.*.c", "a/+/c"),
            ("/topic/a.**", "a/#"),
            ("/topic/#", "#"),
            ("/topic/a.>", "a/#"),
            ("/topic/v1%2e2.%2A.100%", "v1.2/*/100%"),
            ("/topic/.a.", "/a/"),
            ("/queue/jobs.*", "$share/stomp/jobs/+"),
        ] {
            assert_eq!(to_filter(destination).unwrap().1, filter);
        }
    }

    #[test]
    fn what_names_no_topic_is_refused() {
        for destination in ["", "a", "/topic/", "/queue/", "/topic/**.a", "/topic/a*", "/topic/%FF"]
        {
            assert!(to_filter(destination).is_err(), "{destination}");
        }
        for destination in ["/topic/a.*", "/queue/#", "/topic/%00", "/topic/%2B"] {
            assert!(to_topic(destination).is_err(), "{destination}");
        }
    }

    #[test]
    fn every_short_topic_has_a_destination_that_names_it() {
        let mut topics = vec![String::new()];
        for _ in 0..4 {
            let longer =
                |topic: &String| "/.*>%2Eü ".chars().map(|c| format!("{topic}{c}")).collect();
            topics = topics.iter().flat_map::<Vec<_>, _>(longer).collect();
            for topic in &topics {
                assert_eq!(&to_topic(of_topic(Kind::Topic, topic).trim()).unwrap(), topic);
            }
        }
    }
}
