//! The warnings about failed logins, and about client ids that two devices use.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::warnings::{MOST, Warning};
use crate::broker::ops::{ContestedId, HostFailures, RecentIncidents};

/// How many within five minutes make a pattern.
const TAKEOVERS: u64 = 3;
const REFUSALS: u64 = 5;

/// The worst few of each kind. One host's logins may be spread over the shards.
pub(super) fn warnings(incidents: RecentIncidents) -> impl Iterator<Item = Warning> {
    let RecentIncidents { mut failed_logins, mut takeovers, .. } = incidents;
    takeovers.retain(|it| it.count >= TAKEOVERS);
    takeovers.sort_by_key(|it| Reverse(it.count));

    failed_logins.sort_by_key(|it| Reverse(it.at));
    let mut hosts = BTreeMap::<_, HostFailures>::new();
    for part in failed_logins {
        let count = part.count;
        hosts.entry(part.host.clone()).and_modify(|sum| sum.count += count).or_insert(part);
    }
    let mut hosts = Vec::from_iter(hosts.into_values().filter(|it| it.count >= REFUSALS));
    hosts.sort_by_key(|it| Reverse(it.count));

    let conflicts = takeovers.into_iter().take(MOST).map(of_takeovers);
    conflicts.chain(hosts.into_iter().take(MOST).map(of_logins))
}

fn of_takeovers(ContestedId { id, count, mut hosts }: ContestedId) -> Warning {
    hosts.sort();
    let text = format!(
        "The client id {id} was taken over {count} times in five minutes, from {}. Two devices may \
         be using it: give each its own.",
        hosts.join(", "),
    );
    Warning::new("takeover", text).about_client(Some(id).filter(|id| !id.ends_with('…')))
}

fn of_logins(HostFailures { host, count, client, username, reason, .. }: HostFailures) -> Warning {
    let named = [("client", client), ("user", username)].into_iter();
    let named = String::from_iter(named.filter_map(|(what, it)| Some(format!(", {what} {}", it?))));
    let text =
        format!("{count} logins from {host} failed in five minutes. The last{named}: {reason}.");
    Warning::new("logins", text).about_host(host)
}
