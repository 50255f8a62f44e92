//! The server's answer to the HTTP request that opens a connection.

use std::sync::Arc;

use tungstenite::handshake::derive_accept_key;
use tungstenite::http::StatusCode;

use super::WebSocketError;
use super::frames::Content;
use super::head::RequestHead;
use crate::transport::{InputEnd, MAX_HELD};

/// A head this long is always taken. Browsers add every cookie of the host, whichever port set it.
pub(super) const MAX_REQUEST: usize = 16 * 1024;
const _: () = assert!(MAX_REQUEST <= MAX_HELD);

/// Which requests a server accepts. The target does not matter.
#[derive(Debug)]
pub struct UpgradeRules {
    /// The subprotocols that the server speaks, the usual one first. There is at least one.
    pub subprotocols: &'static [&'static str],
    /// Further subprotocols, whose messages may be text.
    pub text_subprotocols: &'static [&'static str],
    /// The origins from which web pages may connect. An empty list allows any.
    pub origins: Vec<String>,
    /// The longest request, if that is more than 16 KiB.
    pub headers_size: u16,
}

/// A request that is still coming. The bytes are gathered here, since a request may be longer than
/// [`MAX_HELD`].
#[derive(Debug)]
pub(super) struct Upgrade {
    rules: Arc<UpgradeRules>,
    request: Vec<u8>,
}

impl Upgrade {
    pub(super) fn new(rules: Arc<UpgradeRules>) -> Self {
        Self { rules, request: Vec::new() }
    }

    /// How much of the request has come.
    pub(super) fn received(&self) -> usize {
        self.request.len()
    }

    /// Answers the request if it ends in `input`, and returns where and what will follow. With `None`, all of `input`
    /// has been taken and more must come. A refusal is answered too.
    pub(super) fn answer(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<(usize, Content)>, InputEnd> {
        let (before, most) = (self.received(), MAX_REQUEST.max(self.rules.headers_size.into()));
        let part = &input[..input.len().min(most - before)];
        self.request.reserve_exact(part.len());
        self.request.extend_from_slice(part);
        let outcome = match RequestHead::parse(&self.request) {
            Ok(None) if self.received() < most => return Ok(None),
            Ok(None) => Err(WebSocketError::RequestTooLong(most)),
            Ok(Some(head)) if head.has_word("Upgrade", "websocket") => {
                self.rules.accept(&head).map(|response| (head.len(), response))
            }
            Ok(Some(head)) if head.values("Sec-WebSocket-Key").next().is_some() => {
                Err(WebSocketError::MissingHeader("Upgrade"))
            }
            // A health check, or someone who has typed the address into a browser.
            Ok(Some(head)) => {
                if head.is_get() {
                    refuse(StatusCode::UPGRADE_REQUIRED, "This port serves only WebSocket.\n", out);
                } else {
                    // The answer to HEAD may have no body.
                    refuse(StatusCode::METHOD_NOT_ALLOWED, "", out);
                }
                return Err(InputEnd::Closed);
            }
            Err(fault) => Err(fault),
        };
        let (len, (response, content)) = outcome.inspect_err(|fault| {
            let status = match fault {
                WebSocketError::Method => return refuse(StatusCode::METHOD_NOT_ALLOWED, "", out),
                WebSocketError::Origin(_) => StatusCode::FORBIDDEN,
                WebSocketError::Version => StatusCode::UPGRADE_REQUIRED,
                WebSocketError::RequestTooLong(_) => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                _ => StatusCode::BAD_REQUEST,
            };
            refuse(status, &format!("The connection is refused: {fault}.\n"), out);
        })?;
        out.extend_from_slice(response.as_bytes());
        Ok(Some((len - before, content)))
    }
}

impl UpgradeRules {
    fn accept(&self, head: &RequestHead<'_>) -> Result<(String, Content), WebSocketError> {
        if !head.is_get() {
            return Err(WebSocketError::Method);
        } else if !head.has_word("Connection", "upgrade") {
            return Err(WebSocketError::MissingHeader("Connection: Upgrade"));
        }
        let key = head.values("Sec-WebSocket-Key").next();
        let key = key.ok_or(WebSocketError::MissingHeader("Sec-WebSocket-Key"))?;
        if head.values("Sec-WebSocket-Version").next().is_some_and(|version| version != b"13") {
            return Err(WebSocketError::Version);
        }
        // Only browsers send an origin, and only they can be trusted to send the true one.
        if let Some(origin) = head.values("Origin").find(|origin| !self.allows(origin)) {
            return Err(WebSocketError::Origin(
                String::from_utf8_lossy(origin).chars().take(100).collect(),
            ));
        }

        // Spelled as Mosquitto spells it, since small clients compare headers byte for byte.
        let mut response = format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: WebSocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\n",
            derive_accept_key(key)
        );
        let mut content =
            if self.text_subprotocols.is_empty() { Content::Binary } else { Content::Undecided };
        if head.words("Sec-WebSocket-Protocol").any(|offered| !offered.is_empty()) {
            let known = || self.subprotocols.iter().chain(self.text_subprotocols);
            let chosen = head
                .words("Sec-WebSocket-Protocol")
                .find_map(|offered| known().find(|it| it.as_bytes() == offered))
                .ok_or(WebSocketError::Subprotocol(self.subprotocols[0]))?;
            response.extend(["Sec-WebSocket-Protocol: ", chosen, "\r\n"]);
            content =
                if self.subprotocols.contains(chosen) { Content::Binary } else { Content::Text };
        }
        Ok((response + "\r\n", content))
    }

    fn allows(&self, origin: &[u8]) -> bool {
        let mut allowed = self.origins.iter().map(|it| it.trim_end_matches('/').as_bytes());
        self.origins.is_empty() || allowed.any(|it| it.eq_ignore_ascii_case(origin))
    }
}

fn refuse(status: StatusCode, body: &str, out: &mut Vec<u8>) {
    let advice = match status {
        StatusCode::UPGRADE_REQUIRED => {
            "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nConnection: Upgrade, close"
        }
        StatusCode::METHOD_NOT_ALLOWED => "Allow: GET\r\nConnection: close",
        _ => "Connection: close",
    };
    let response = format!(
        "HTTP/1.1 {status}\r\n{advice}\r\nContent-Type: text/plain; charset=utf-8\r\n\
         X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    out.extend_from_slice(response.as_bytes());
}
