//! The server's answer to the HTTP request that opens a connection.

use tungstenite::error::{Error, ProtocolError};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::Request;
use tungstenite::http::StatusCode;

use super::Fault;
use crate::transport::{End, MAX_HELD};

/// Browsers add every cookie of the host, whichever port set it.
pub(super) const MAX_REQUEST: usize = 16 * 1024;
const _: () = assert!(MAX_REQUEST <= MAX_HELD);

/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

/// Which requests a server accepts. The path does not matter.
#[derive(Debug)]
pub struct Rules {
    /// The subprotocols that it speaks, the usual one first. There is at least one.
    pub subprotocols: &'static [&'static str],
    /// The origins from which web pages may connect. Empty, any may.
    pub origins: Vec<String>,
}

impl Rules {
    /// Answers the request at the start of `input` and returns its length, or `None` if more must
    /// come. A refusal is answered too.
    pub(super) fn answer(&self, input: &[u8], out: &mut Vec<u8>) -> Result<Option<usize>, End> {
        let outcome = match Request::try_parse(&input[..input.len().min(MAX_REQUEST)]) {
            Ok(Some((len, request))) if has_word(&request, "Upgrade", "websocket") => {
                self.accept(&request).map(|response| (len, response))
            }
            Ok(None) if input.len() < MAX_REQUEST => return Ok(None),
            Ok(None) | Err(Error::Capacity(_)) => Err(Fault::RequestTooLong),
            Ok(Some((_, request))) if request.headers().contains_key("Sec-WebSocket-Key") => {
                Err(Fault::MissingHeader("Upgrade"))
            }
            // A health check, or someone who has typed the address into a browser.
            Ok(Some(_)) | Err(Error::Protocol(ProtocolError::WrongHttpVersion)) => {
                refuse(StatusCode::UPGRADE_REQUIRED, "This port serves only WebSocket.\n", out);
                return Err(End::Closed);
            }
            Err(Error::Protocol(ProtocolError::WrongHttpMethod)) => {
                // The answer to HEAD may have no body.
                refuse(StatusCode::METHOD_NOT_ALLOWED, "", out);
                return Err(End::Closed);
            }
            Err(_) if input.first() == Some(&TLS_HANDSHAKE) => Err(Fault::UnexpectedTls),
            Err(_) => Err(Fault::NotHttp),
        };
        let (len, response) = outcome.inspect_err(|fault| {
            let status = match fault {
                Fault::Origin(_) => StatusCode::FORBIDDEN,
                Fault::Version => StatusCode::UPGRADE_REQUIRED,
                Fault::RequestTooLong => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                _ => StatusCode::BAD_REQUEST,
            };
            refuse(status, &format!("The connection is refused: {fault}.\n"), out);
        })?;
        out.extend_from_slice(response.as_bytes());
        Ok(Some(len))
    }

    fn accept(&self, request: &Request) -> Result<String, Fault> {
        let headers = request.headers();
        if !has_word(request, "Connection", "upgrade") {
            return Err(Fault::MissingHeader("Connection: Upgrade"));
        }
        let key = headers.get("Sec-WebSocket-Key");
        let key = key.ok_or(Fault::MissingHeader("Sec-WebSocket-Key"))?;
        if headers.get("Sec-WebSocket-Version").is_some_and(|version| version != "13") {
            return Err(Fault::Version);
        }
        // Only browsers send an origin, and only they can be trusted to send the true one.
        let mut origins = headers.get_all("Origin").iter().map(|origin| origin.as_bytes());
        if let Some(origin) = origins.find(|origin| !self.allows(origin)) {
            return Err(Fault::Origin(String::from_utf8_lossy(origin).chars().take(100).collect()));
        }

        // Spelled as Mosquitto spells it, since small clients compare headers byte for byte.
        let mut response = format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: WebSocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\n",
            derive_accept_key(key.as_bytes())
        );
        if headers.contains_key("Sec-WebSocket-Protocol") {
            let chosen = words(request, "Sec-WebSocket-Protocol")
                .find(|offered| self.subprotocols.contains(offered))
                .ok_or(Fault::Subprotocol(self.subprotocols[0]))?;
            response.extend(["Sec-WebSocket-Protocol: ", chosen, "\r\n"]);
        }
        Ok(response + "\r\n")
    }

    fn allows(&self, origin: &[u8]) -> bool {
        let mut allowed = self.origins.iter().map(|it| it.trim_end_matches('/').as_bytes());
        self.origins.is_empty() || allowed.any(|it| it.eq_ignore_ascii_case(origin))
    }
}

/// The items of a header that is a list, over all its lines.
fn words<'a>(request: &'a Request, header: &'static str) -> impl Iterator<Item = &'a str> {
    let lines = request.headers().get_all(header).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

fn has_word(request: &Request, header: &'static str, word: &str) -> bool {
    words(request, header).any(|it| it.eq_ignore_ascii_case(word))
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
