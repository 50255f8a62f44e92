//! Shared groups as an operator sees them.

use serde::{Deserialize, Serialize};

use super::backlogs::{Missed, ShareSummary};
use super::{Inspector, Page};
use crate::broker::base::{Fuel, GroupId, Recipient};
use crate::topic::TopicFilter;

/// How many of a group's members are named.
const NAMED: usize = 20;

/// One shared group, which is a name with a filter.
#[derive(Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct GroupDetail {
    pub name: String,
    pub filter: String,
    pub members: usize,
    pub online: usize,
    pub member_ids: Vec<String>,
    pub queued: usize,
    pub queued_bytes: usize,
    pub waiting_since: Option<u64>,
    pub share: ShareSummary,
    pub suspended: bool,
    pub missed: Option<Missed>,
}

impl Inspector<'_> {
    /// Up to `limit` groups from the place `start` on, or only those of that name.
    pub fn groups(
        self,
        name: Option<&str>,
        start: usize,
        limit: usize,
    ) -> Page<GroupDetail, usize> {
        let (mut page, mut fuel) = (Page { items: Vec::new(), next: None }, Fuel::SLICE);
        for (id, group) in self.sessions.groups().from(start) {
            if page.items.len() >= limit || fuel.is_spent() {
                page.next = Some(id.index());
                break;
            }
            fuel.spend(1);
            if name.is_none_or(|name| **group.name() == *name) {
                let detail = self.group_detail(id);
                fuel.spend(Fuel::UPDATE + detail.text_len() / 16);
                page.items.push(detail);
            }
        }
        page
    }

    /// The group with this name and this filter.
    pub fn group(self, name: &str, filter: TopicFilter<'_>) -> Option<GroupDetail> {
        let id = self.sessions.groups().find(name, filter, &self.topics.subscriptions)?;
        Some(self.group_detail(id))
    }

    fn group_detail(self, id: GroupId) -> GroupDetail {
        let (group, recipient) = (&self.sessions.groups()[id], Recipient::Group(id));
        let ids = group.members().take(NAMED).map(|it| self.sessions[it].client_id().to_string());
        let backlog = self.sessions.recipients().backlog(recipient);
        GroupDetail {
            name: group.name().to_string(),
            filter: self.topics.subscriptions.text(group.filter()),
            members: group.len(),
            online: group.online(),
            member_ids: ids.collect(),
            queued: self.sessions.recipients().queued(recipient),
            queued_bytes: backlog.map_or(0, |it| it.total_bytes()),
            waiting_since: self.waiting_since(backlog),
            share: self.share_summary(recipient),
            suspended: self.sessions.recipients().losses(recipient).is_suspended(),
            missed: self.missed(recipient),
        }
    }
}

impl GroupDetail {
    /// Adds what another shard has of the group. Each part of its queue has a share of its own, and
    /// the fullest is shown.
    pub fn include(&mut self, other: Self) {
        self.members += other.members;
        self.online += other.online;
        self.member_ids.extend(other.member_ids);
        self.member_ids.truncate(NAMED);
        self.queued += other.queued;
        self.queued_bytes += other.queued_bytes;
        self.waiting_since = self.waiting_since.into_iter().chain(other.waiting_since).min();
        self.suspended |= other.suspended;
        self.missed = self.missed.take().into_iter().chain(other.missed).reduce(Missed::add);
        let fullness = |it: ShareSummary| it.used as f64 / it.limit.max(1) as f64;
        if fullness(other.share) > fullness(self.share) {
            self.share = other.share;
        }
    }

    /// The length of all the text in it that clients have chosen.
    pub fn text_len(&self) -> usize {
        self.name.len() + self.filter.len() + self.member_ids.iter().map(String::len).sum::<usize>()
    }
}
