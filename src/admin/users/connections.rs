//! Where users are connected from. One user's clients may be on any shards.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use crate::admin::error::ApiError;
use crate::admin::shards::{Missing, Question, Shards, Visit};
use crate::broker::Peer;
use crate::server::LoopView;

/// How many users one visit to a loop looks up, and how many sessions of each.
const USERS_PER_VISIT: usize = 50;
const SESSIONS_PER_USER: usize = 100;

/// The addresses of each user.
pub(super) async fn find(
    shards: &Shards,
    names: Vec<String>,
) -> Result<(Vec<Vec<String>>, Missing), ApiError> {
    let mut found = vec![Vec::new(); names.len()];
    let (parts, missing) = shards.ask_all(FindConnections { names }).await.at_least_one()?;
    for part in parts {
        for (all, more) in found.iter_mut().zip(part) {
            all.extend(more.into_iter().take(SESSIONS_PER_USER - all.len()));
        }
    }
    Ok((found, missing))
}

#[derive(Clone, Deserialize, Serialize)]
pub(in crate::admin) struct FindConnections {
    names: Vec<String>,
}

impl Question for FindConnections {
    const NAME: &str = "find_connections";
    type Answer = Vec<Vec<String>>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let mut found = Vec::new();
        for names in self.names.chunks(USERS_PER_VISIT) {
            let names = Vec::from_iter(names.iter().map(ArcStr::from));
            let look_up = move |it: LoopView<'_>| {
                let peers = |name| it.broker.inspect().addresses_of(name, SESSIONS_PER_USER);
                Vec::from_iter(names.iter().map(peers))
            };
            for peers in visit.event_loop().ask(look_up).await? {
                found.push(peers.into_iter().map(Peer::address).collect());
            }
        }
        Ok(found)
    }
}
