//! Reading the files of each webhook.

use super::loading::{Fingerprint, InUse, KeywordFile};
use crate::http_client::{HttpClient, Roots, parse_headers};
use crate::server::StartError;
use crate::webhook::{Endpoint, PreparedWebhook, Signer, Webhook};

/// The endpoints that are in use. One whose settings and files have not changed keeps its
/// connection, and its wait for the next attempt.
#[derive(Default)]
pub(super) struct Endpoints(InUse<(Webhook, [Fingerprint; 3]), Endpoint>);

impl Endpoints {
    pub(super) fn load(&mut self, webhook: &Webhook) -> Result<PreparedWebhook, StartError> {
        let Webhook { url, timeout, .. } = webhook;
        let headers = KeywordFile::read("webhook_header_file", webhook.header_file.as_deref())?;
        let secrets = KeywordFile::read("webhook_secret_file", webhook.secret_file.as_deref())?;
        let cafile = KeywordFile::read("webhook_cafile", webhook.cafile.as_deref())?;
        let origin = (webhook.clone(), [&headers, &secrets, &cafile].map(KeywordFile::fingerprint));
        let endpoint = self.0.get_or_make(origin, || {
            let roots = Roots::new(url, cafile.bytes()).map_err(|cause| cafile.fault(cause))?;
            let client = HttpClient::new(url, roots, headers.parse(parse_headers)?, *timeout);
            Ok(Endpoint::new(client, secrets.parse(Signer::parse)?, webhook.is_batched()))
        })?;
        Ok(PreparedWebhook::new(webhook.clone(), endpoint))
    }
}
