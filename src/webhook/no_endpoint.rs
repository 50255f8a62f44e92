//! Without the feature `http-client` there is no endpoint, and so no webhook starts.

use std::sync::Arc;

use super::answer::Answer;
use super::message::WebhookMessage;
use crate::time::Time;

pub(crate) enum Endpoint {}

impl Endpoint {
    pub(super) fn post(
        self: Arc<Self>,
        _: Vec<WebhookMessage>,
        _: Time,
        _: impl FnOnce(Answer),
    ) -> std::io::Result<()> {
        match *self {}
    }
}
