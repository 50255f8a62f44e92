//! Shared groups. Every shard has each group, with its own members and its own part of the queue.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Params, Reply};
use super::paging::{PageLimit, Room};
use super::scope::FilterParam;
use super::shards::{Listing, Missing, Question, Shards, Visit};
use crate::broker::ops::{ActionError, GroupDetail, Owed, Page};
use crate::server::LoopView;
use crate::shards::{ShardId, ShardSet};

/// How many groups one turn of a loop looks up.
const GROUPS_PER_TURN: usize = 50;
const ABSENT: &str = "there is no such group";

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct GroupKey {
    name: String,
    filter: FilterParam,
}

impl GroupKey {
    /// The group in a `$share/NAME/FILTER`.
    pub(super) fn of_subscription(text: &str) -> Option<Self> {
        let (name, filter) = text.strip_prefix("$share/")?.split_once('/')?;
        Self::new(name, filter).ok()
    }

    pub(super) fn new(name: &str, filter: &str) -> Result<Self, ApiError> {
        Ok(Self { name: name.into(), filter: filter.to_owned().try_into()? })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupListParams {
    name: Option<String>,
    after: Option<usize>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn list(
    shared: State,
    params: Params<GroupListParams>,
) -> Reply<Listing<GroupDetail, usize>> {
    find(&shared.shards, params?.0).await.map(Json)
}

/// One shard gives the page, in an order of its own, and the others add their parts. So a place is
/// a place on that shard, times the count of shards, plus that shard's number.
async fn find(
    shards: &Shards,
    GroupListParams { name, after, limit }: GroupListParams,
) -> Result<Listing<GroupDetail, usize>, ApiError> {
    let count = shards.count()?;
    let start = after.map_or(0, |place| place / count.get());
    let question = ListGroups { name, start, room: Room::whole(limit) };
    let leads = |it: &ShardId| after.is_none_or(|place| place % count.get() == it.index());
    let mut candidates = count.all().iter().filter(leads).peekable();
    let (leader, Page { mut items, next }) = loop {
        let shard = candidates.next().expect("the last candidate ends the loop");
        match shards.ask(shard, question.clone()).await {
            Err(_) if candidates.peek().is_some() => {}
            page => break (shard, page?),
        }
    };
    let keys = items.iter().map(|it| GroupKey::new(&it.name, &it.filter));
    let keys = keys.collect::<Result<_, _>>()?;
    let (parts, missing) = look_up(shards, count.all().without(leader), keys).await;
    items
        .iter_mut()
        .zip(parts)
        .for_each(|(group, rest)| rest.into_iter().for_each(|it| group.include(it)));
    // A shard keeps a group for a while after its last member anywhere has left.
    if count.get() > 1 && missing.is_empty() {
        items.retain(|it| it.members > 0 || it.queued > 0);
    }
    Ok(Listing { items, next: next.map(|place| place * count.get() + leader.index()), missing })
}

/// The sum of what these shards have of each group.
pub(super) async fn look_up(
    shards: &Shards,
    whom: ShardSet,
    keys: Vec<GroupKey>,
) -> (Vec<Option<GroupDetail>>, Missing) {
    let mut sums = Vec::from_iter(keys.iter().map(|_| None::<GroupDetail>));
    let (answers, missing) = shards.ask_each(whom, ShowGroups { keys }).await.split();
    for parts in answers {
        for (sum, part) in sums.iter_mut().zip(parts) {
            match (sum.as_mut(), part) {
                (Some(sum), Some(part)) => sum.include(part),
                (None, part) => *sum = part,
                (_, None) => {}
            }
        }
    }
    (sums, missing)
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListGroups {
    name: Option<String>,
    start: usize,
    room: Room,
}

impl Question for ListGroups {
    const NAME: &str = "list_groups";
    type Answer = Page<GroupDetail, usize>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let mut page = Page { items: Vec::new(), next: Some(self.start) };
        loop {
            let (name, start) = (self.name.clone(), page.next.unwrap_or(0));
            let left = self.room.left(&page);
            let slice = visit
                .event_loop()
                .ask(move |it| it.broker.inspect().groups(name.as_deref(), start, left));
            if self.room.add(slice.await?, &mut page, GroupDetail::text_len) {
                return Ok(page);
            }
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ShowGroups {
    keys: Vec<GroupKey>,
}

impl Question for ShowGroups {
    const NAME: &str = "show_groups";
    type Answer = Vec<Option<GroupDetail>>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let mut groups = Vec::new();
        for keys in self.keys.chunks(GROUPS_PER_TURN) {
            let keys = keys.to_vec();
            let look = move |it: LoopView<'_>| {
                let group = |key: &GroupKey| it.broker.inspect().group(&key.name, key.filter.get());
                Vec::from_iter(keys.iter().map(group))
            };
            groups.extend(visit.event_loop().ask(look).await?);
        }
        Ok(groups)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupParams {
    name: String,
    filter: Option<FilterParam>,
}

impl GroupParams {
    /// The log gives only a group's name, which is enough unless several filters share it.
    async fn key(self, shards: &Shards) -> Result<GroupKey, ApiError> {
        match self {
            Self { name, filter: Some(filter) } => Ok(GroupKey { name, filter }),
            Self { name, filter: None } => only_group(shards, name).await,
        }
    }
}

pub(super) async fn one(shared: State, params: Params<GroupParams>) -> Reply<Value> {
    let key = params?.0.key(&shared.shards).await?;
    let (mut found, missing) =
        look_up(&shared.shards, shared.shards.count()?.all(), vec![key]).await;
    let group = found.pop().flatten().filter(|it| it.members > 0 || it.queued > 0);
    let mut answer = match (group, missing.clause()) {
        (Some(group), _) => json!(group),
        (None, None) => return Err(ApiError::not_found(ABSENT)),
        (None, Some(clause)) => return Err(ApiError::unavailable(clause)),
    };
    missing.note_in(&mut answer);
    Ok(Json(answer))
}

pub(super) async fn drop_backlog(shared: State, params: Params<GroupParams>) -> Reply<Value> {
    let key = params?.0.key(&shared.shards).await?;
    let (parts, missing) = shared.shards.ask_all(DropBacklog(key)).await.at_least_one()?;
    let parts = Vec::from_iter(parts.into_iter().flatten());
    let dropped: usize = parts.iter().map(|it| it.queued).sum();
    if let Some(clause) = missing.clause() {
        return Err(ApiError::unavailable(format!(
            "{dropped} messages were dropped, and more may be left, as {clause}"
        )));
    } else if parts.is_empty() {
        return Err(ApiError::not_found(ABSENT));
    }
    let bytes: usize = parts.iter().map(|it| it.queued_bytes).sum();
    Ok(Json(json!({ "dropped": dropped, "dropped_bytes": bytes })))
}

async fn only_group(shards: &Shards, name: String) -> Result<GroupKey, ApiError> {
    let query = GroupListParams { name: Some(name), after: None, limit: PageLimit::default() };
    match &find(shards, query).await? {
        Listing { items, next: None, .. } if items.len() <= 1 => {
            let only = items.first().ok_or_else(|| ApiError::not_found(ABSENT))?;
            GroupKey::new(&only.name, &only.filter)
        }
        _ => Err(ApiError::invalid(
            "several groups have that name, so give the filter too; `culex ctl groups` lists them",
        )),
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct DropBacklog(GroupKey);

impl Question for DropBacklog {
    const NAME: &str = "drop_backlog";
    const IS_ACTION: bool = true;
    /// `None` if the shard does not have the group.
    type Answer = Option<Owed>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let (Self(GroupKey { name, filter }), event_loop) = (self, visit.event_loop());
        let done =
            event_loop.ask(move |it| it.broker.operate().drop_group_backlog(&name, filter.get()));
        match done.await? {
            Err(ActionError::Absent(_)) => Ok(None),
            done => event_loop.await_durable(done?).await.map(Some),
        }
    }
}
