//! Making one request, on the thread of the webhook's HTTP client.

use std::sync::Arc;
use std::time::SystemTime;

use base64ct::{Base64UrlUnpadded, Encoding};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};

use super::answer::Answer;
use super::body;
use super::message::WebhookMessage;
use super::signature::Signer;
use crate::clock::unix_millis;
use crate::http_client::HttpClient;
use crate::time::Time;

/// A webhook's service, and how to speak to it.
pub(crate) struct Endpoint {
    client: HttpClient,
    signer: Signer,
    is_batched: bool,
}

impl Endpoint {
    pub(crate) fn new(client: HttpClient, signer: Signer, is_batched: bool) -> Self {
        Self { client, signer, is_batched }
    }

    /// Posts these messages, and calls `reply` on another thread. An error says why it never will.
    pub(super) fn post(
        self: Arc<Self>,
        messages: Vec<WebhookMessage>,
        now: Time,
        reply: impl FnOnce(Answer) + Send + 'static,
    ) -> std::io::Result<()> {
        let this = Arc::clone(&self);
        self.client.spawn(async move {
            let (headers, body) = this.request(&messages, now);
            reply(match this.client.post(headers, body.into()).await {
                Ok(response) => Answer::of(&response, SystemTime::now()),
                Err(error) => Answer::failed(error),
            });
        })
    }

    fn request(&self, messages: &[WebhookMessage], now: Time) -> (HeaderMap, Vec<u8>) {
        let mut body = Vec::with_capacity(messages.iter().map(|it| it.size() + 96).sum());
        for message in messages {
            body::write(message, now, &mut body);
            body.extend(self.is_batched.then_some(b'\n'));
        }
        let (id, seconds) = (request_id(messages), unix_millis() / 1000);
        let signature = self.signer.sign(&id, seconds, &body);
        let kind = if self.is_batched { "application/x-ndjson" } else { "application/json" };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        headers.insert("webhook-timestamp", seconds.into());
        for (name, text) in [("webhook-id", Some(id)), ("webhook-signature", signature)] {
            if let Some(text) = text {
                headers.insert(name, text.try_into().expect("both are printable ASCII"));
            }
        }
        (headers, body)
    }
}

/// A service may skip a request whose id it has seen, so the id of a batch depends on each message.
fn request_id(messages: &[WebhookMessage]) -> String {
    if let [only] = messages {
        return only.id().to_string();
    }
    let digest = messages.iter().fold(Sha256::new(), |digest, it| digest.chain_update(it.id()));
    format!("batch_{}", Base64UrlUnpadded::encode_string(&digest.finalize()[..18]))
}
