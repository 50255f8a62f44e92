//! Following a filter in the core, as the API does.

use std::task::Waker;

use culex::broker::Date;
use culex::broker::ops::{DatedMessage, FollowError, Next, Update};
use culex::topic::{TopicFilter, TopicName};

use super::Net;

pub(crate) struct Follower<'a> {
    net: &'a Net,
    id: u64,
    filter: TopicFilter<'a>,
}

impl Net {
    pub(crate) fn follow<'a>(
        &'a self,
        id: u64,
        filter: &'a str,
    ) -> Result<Follower<'a>, FollowError> {
        let filter = TopicFilter::new(filter.as_bytes()).unwrap();
        self.operate(|it| it.operate().follow(id, filter, Waker::noop().clone()))?;
        Ok(Follower { net: self, id, filter })
    }

    /// When a topic's retained message was retained, in milliseconds since 1970.
    #[track_caller]
    pub(crate) fn retained_at(&self, topic: &str) -> Option<u64> {
        let topic = TopicName::new(topic.as_bytes()).unwrap();
        self.inspect(|it| it.inspect().retained_message(topic)).unwrap().at.map(Date::unix_millis)
    }
}

impl Follower<'_> {
    /// All that is waiting, each as a word for its kind and its text, and when to ask again.
    pub(crate) fn take(&self) -> Result<(Vec<String>, Next), FollowError> {
        let text =
            |it: DatedMessage| String::from_utf8_lossy(it.message.parts().payload).into_owned();
        let mut briefs = Vec::new();
        loop {
            let updates = self.net.operate(|it| it.operate().updates(self.id, self.filter))?;
            briefs.extend(updates.items.into_iter().map(|update| match update {
                Update::Retained(message) => format!("retained {}", text(message)),
                Update::Published(message) => format!("published {}", text(message)),
                Update::Deleted(topic) => format!("deleted {topic}"),
            }));
            if updates.next != Next::Now {
                return Ok((briefs, updates.next));
            }
        }
    }

    #[track_caller]
    pub(crate) fn briefs(&self) -> Vec<String> {
        self.take().unwrap().0
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        self.net.operate(|it| it.operate().stop_reading(self.id));
    }
}
