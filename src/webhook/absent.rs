//! What becomes of the sessions of a webhook that is no longer configured.

use log::warn;

use super::connection::Connection;
use super::report::Report;
use super::subscriptions::Subscriptions;
use crate::broker::WebhookPart;
use crate::pipe::LocalSide;

/// Each such webhook keeps what it has, and gets no more: a queue that went on filling would hold
/// its publishers in the end. A shard's does go on, since another node's file may still have it.
pub(super) fn settle(local_side: &mut LocalSide<'_>) {
    for name in local_side.broker.inspect().absent_webhooks() {
        let report = Report::new(name.clone(), local_side.broker);
        if !local_side.broker.inspect().is_shard() {
            if report.queued + report.rejected == 0 {
                let end = |part: WebhookPart| {
                    local_side.broker.operate().end_own_session(&part.id(&name))
                };
                WebhookPart::ALL.into_iter().for_each(end);
                continue;
            } else if report.is_subscribed {
                let mut connection = Connection::open(&report.client, 1, local_side);
                Subscriptions::of(&report.client, local_side.broker)
                    .change_to(&[], &mut connection);
                connection.close(local_side);
            }
        }
        Report::new(name, local_side.broker).warnings().for_each(|text| warn!("{text}"));
    }
}
