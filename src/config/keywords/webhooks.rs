//! The keywords of a `webhook` block.

use crate::config::forms::*;
use crate::config::keyword::{Section, sections};
use crate::config::webhook_forms::*;

pub(super) const SECTIONS: &[Section] = sections! {
    Works "Webhooks" {
        /// Starts a [webhook](webhooks.md), which needs a `webhook_url` and at least one `topic`.
        NewWebhook webhook: WEBHOOK_NAME = "none",
            |file, name| file.add_webhook(name);
        /// Where messages are posted.
        Webhook webhook_url: URL = "none",
            |it, url| it.url = Some(url);
        /// Topics whose messages are posted, whatever their QoS.
        Webhook topic: FILTER = "none",
            |it, filter| it.add_filter(filter);
        /// The most messages in one request. Above 1, each body is JSON lines.
        Webhook webhook_batch: BATCH = "`1`",
            |it, count| it.batch = count;
        /// How long the service may take to answer.
        Webhook webhook_timeout: DURATION = "`30s`",
            |it, timeout| it.timeout = timeout;
        /// A file of `Name: value` lines, which each request has as headers.
        Webhook webhook_header_file: PATH = "none",
            |it, path| it.header_file = Some(path);
        /// A file of secrets, one a line, with which each request is [signed](webhooks.md#signatures).
        Webhook webhook_secret_file: PATH = "none",
            |it, path| it.secret_file = Some(path);
        /// The CAs for the service's certificate.
        Webhook webhook_cafile: PATH = "the system's",
            |it, path| it.cafile = Some(path);
        /// Whether a login in the URL, or the headers from the file, may go unencrypted to another
        /// host than loopback.
        Webhook webhook_allow_plain_http: BOOLEAN = "`false`",
            |it, allow| it.allow_plain_http = allow;
    }
};
