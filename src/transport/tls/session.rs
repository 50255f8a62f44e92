//! One connection's records, through rustls's interface that has no buffers of its own.

use std::fmt;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};

use super::certificate::Certificate;
use super::{Fault, name};
use crate::transport::{End, MAX_HELD};

/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;

/// One end of a TLS connection.
pub struct Session {
    connection: UnbufferedServerConnection,
    /// Whether the peer has sent anything.
    begun: bool,
    /// Whether rustls has reported an error, after which it must not be driven further.
    failed: bool,
}

impl Session {
    /// The server's end, which waits for a ClientHello.
    pub fn accept(config: Arc<ServerConfig>) -> Result<Self, Fault> {
        let connection = UnbufferedServerConnection::new(config)?;
        Ok(Self { connection, begun: false, failed: false })
    }

    /// Whether the peer has sent anything.
    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed
    }

    /// Whether the next input may take public-key operations, which are slow.
    pub fn is_handshaking(&self) -> bool {
        !self.failed && self.connection.is_handshaking()
    }

    /// The first common name in the peer's certificate, if it is fit to be a name.
    pub fn peer_common_name(&self) -> Option<String> {
        name::common_name(self.peer_certificate()?.subject())
    }

    /// The subject of the peer's certificate, as RFC 2253 text.
    pub fn peer_subject(&self) -> Option<String> {
        name::rfc2253(self.peer_certificate()?.subject())
    }

    fn peer_certificate(&self) -> Option<Certificate<'_>> {
        let chain =
            self.connection.peer_certificates().filter(|_| !self.connection.is_handshaking());
        Certificate::parse(chain?.first()?)
    }

    /// Appends the stream's bytes to `plain` and any answer to `wire`, and returns how much of
    /// `input` was used. The rest, as it is now, must lead the next input and is `held` till then.
    pub(crate) fn decrypt(
        &mut self,
        input: &mut [u8],
        plain: &mut Vec<u8>,
        wire: &mut Vec<u8>,
    ) -> Result<usize, End> {
        let is_first = !std::mem::replace(&mut self.begun, true);
        let outcome = match input.first() {
            Some(&byte) if is_first && byte != HANDSHAKE_RECORD => Err(Fault::NotTls.into()),
            _ => self.process(input, plain, wire),
        };
        self.failed = matches!(outcome, Err(End::Tls(_)));
        // The alert that tells the peer why.
        while self.failed && self.connection.wants_write() {
            match self.connection.process_tls_records(input).state {
                Ok(ConnectionState::EncodeTlsData(record)) => encode(record, wire),
                _ => break,
            }
        }
        outcome
    }

    fn process(
        &mut self,
        input: &mut [u8],
        plain: &mut Vec<u8>,
        wire: &mut Vec<u8>,
    ) -> Result<usize, End> {
        let mut used = 0;
        loop {
            let UnbufferedStatus { discard, state } =
                self.connection.process_tls_records(&mut input[used..]);
            used += discard;
            match state.map_err(Fault::from)? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record() {
                        let record = record.map_err(Fault::from)?;
                        plain.extend_from_slice(record.payload);
                        used += record.discard;
                    }
                }
                ConnectionState::EncodeTlsData(record) => encode(record, wire),
                ConnectionState::TransmitTlsData(records) => records.done(),
                ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => break,
                // Early data is never accepted, so this is close_notify.
                _ => return Err(End::Closed),
            }
        }
        if input.len() - used > MAX_HELD { Err(Fault::TooLong.into()) } else { Ok(used) }
    }

    /// Appends `plain` to `wire` in as few records as can be.
    pub(crate) fn encrypt(
        &mut self,
        plain: &[u8],
        held: &mut [u8],
        wire: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        // A record adds at most 29 bytes to its 16 KiB.
        let room = plain.len() + plain.len() / 512 + 32;
        self.write(held, wire, room, |traffic, space| traffic.encrypt(plain, space))
    }

    /// Appends close_notify, or says that the handshake never came to an end.
    pub(crate) fn close(&mut self, held: &mut [u8], wire: &mut Vec<u8>) -> Result<(), Fault> {
        match (self.connection.is_handshaking(), self.begun) {
            (true, true) => Err(Fault::Unfinished),
            (true, false) => Ok(()),
            (false, _) => {
                self.write(held, wire, 32, |traffic, out| traffic.queue_close_notify(out))
            }
        }
    }

    fn write(
        &mut self,
        held: &mut [u8],
        wire: &mut Vec<u8>,
        mut room: usize,
        mut write: impl FnMut(
            &mut WriteTraffic<'_, ServerConnectionData>,
            &mut [u8],
        ) -> Result<usize, EncryptError>,
    ) -> Result<(), Fault> {
        if self.failed {
            return Err(Fault::Unwritable);
        }
        // `held` has no whole record that is unread, but rustls may have marked places in it.
        let state = self.connection.process_tls_records(held).state;
        let Ok(ConnectionState::WriteTraffic(mut traffic)) = state else {
            self.failed = true;
            return Err(Fault::Unwritable);
        };
        let start = wire.len();
        loop {
            wire.resize(start + room, 0);
            let outcome = write(&mut traffic, &mut wire[start..]);
            wire.truncate(start + outcome.as_ref().map_or(0, |&len| len));
            match outcome {
                Ok(_) => return Ok(()),
                // A key update goes first.
                Err(EncryptError::InsufficientSize(error)) => room = error.required_size,
                Err(EncryptError::EncryptExhausted) => {
                    self.failed = true;
                    return Err(Fault::Unwritable);
                }
            }
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("failed", &self.failed).finish_non_exhaustive()
    }
}

fn encode(mut record: EncodeTlsData<'_, ServerConnectionData>, wire: &mut Vec<u8>) {
    let start = wire.len();
    while let Err(EncodeError::InsufficientSize(error)) = record.encode(&mut wire[start..]) {
        wire.resize(start + error.required_size, 0);
    }
}
