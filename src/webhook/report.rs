//! What an operator is shown of a webhook.

use serde::{Deserialize, Serialize};

use crate::broker::{Broker, WebhookPart};

/// How one webhook is doing. `openapi.json` describes each field.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Report {
    pub(crate) name: String,
    pub(crate) configured: bool,
    pub(crate) url: String,
    pub(crate) client: String,
    #[serde(rename = "subscribed")]
    pub(crate) is_subscribed: bool,
    pub(crate) queued: usize,
    pub(crate) rejected: usize,
    pub(crate) resending: usize,
    pub(crate) suspended: bool,
    pub(crate) missed: u64,
    pub(crate) delivered: u64,
    pub(crate) failed_requests: u64,
    pub(crate) error: Option<String>,
    pub(crate) failing_since: Option<u64>,
    pub(crate) retry_at: Option<u64>,
    pub(crate) next_topic: Option<String>,
    pub(crate) rejection: Option<String>,
}

impl Report {
    /// Fills in what the broker alone knows. For a webhook that is not configured, that is
    /// everything.
    pub(super) fn new(name: String, broker: &Broker) -> Self {
        let (broker, [client, aside]) = (broker.inspect(), WebhookPart::ALL.map(|it| it.id(&name)));
        let (suspended, missed) = broker.losses_of(&client);
        Self {
            is_subscribed: !broker.filters_of(&client).is_empty(),
            queued: broker.kept_for(&client),
            rejected: broker.kept_for(&aside),
            suspended,
            missed: missed.total() + broker.losses_of(&aside).1.total(),
            client,
            name,
            ..Self::default()
        }
    }

    /// A sentence or two for each thing that an operator should see to.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let Self { name, url, client, queued, rejected, .. } = self;
        let absent = (!self.configured).then(|| {
            let fate = if self.is_subscribed { ", and more go on coming," } else { "" };
            format!(
                "Webhook {name} is not configured. Its {} messages wait{fate} until `webhook \
                 {name}` is back, or the session {client} is dropped.",
                queued + rejected
            )
        });
        let failing = self.error.as_ref().map(|why| {
            format!("Webhook {name} cannot deliver to {url}: {why}. {queued} messages wait.")
        });
        let aside = (self.configured && *rejected > 0).then(|| {
            let last = self.rejection.as_ref().map(|why| format!(" The last was on {why}."));
            format!(
                "Webhook {name} has set {rejected} messages aside.{} See them with `culex ctl \
                 webhooks rejected {name}`.",
                last.unwrap_or_default()
            )
        });
        [absent, failing, aside].into_iter().flatten()
    }
}
