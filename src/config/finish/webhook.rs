//! The rules between the lines of a `webhook` block, and between such blocks.

use std::collections::HashSet;
use std::mem;

use crate::config::draft::{Draft, WebhookDraft};
use crate::config::error::{Remarks, quote};
use crate::webhook::Webhook;

impl Draft {
    pub(super) fn finish_webhooks(&mut self) -> Vec<Webhook> {
        let (drafts, mut names) = (mem::take(&mut self.webhooks), HashSet::new());
        for WebhookDraft { name, position, .. } in &drafts {
            if !names.insert(name) {
                self.remarks
                    .fault(position, format!("a `webhook` above is called {} too", quote(name)));
            }
        }
        drafts.into_iter().filter_map(|draft| draft.finish(&mut self.remarks)).collect()
    }
}

impl WebhookDraft {
    fn finish(self, remarks: &mut Remarks) -> Option<Webhook> {
        for needed in ["webhook_url", "topic"] {
            if !self.positions.contains_key(needed) {
                remarks.fault(&self.position, format!("this webhook has no `{needed}` line"));
            }
        }
        let Self { name, url, filters, batch, timeout, header_file, secret_file, cafile, .. } =
            self;
        let url = url?;
        if url.is_exposed() && (url.has_login() || header_file.is_some()) && !self.allow_plain_http
        {
            let cause = "this would send the webhook's login or headers across the network \
                         unencrypted; use https://, or set `webhook_allow_plain_http true`";
            remarks.fault(&self.positions["webhook_url"], cause);
        }
        Some(Webhook { name, url, filters, batch, timeout, header_file, secret_file, cafile })
    }
}
