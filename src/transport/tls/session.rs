//! One connection's records, through rustls's interface that has no buffers of its own.

use std::fmt;
use std::sync::Arc;

use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus,
};
use rustls::{ClientConfig, CommonState, ServerConfig};

use super::certificate::Certificate;
use super::{Fault, name};
use crate::transport::{End, MAX_HELD};

/// What an end can begin with: a handshake, or an alert in answer to one.
const FIRST_RECORDS: [u8; 2] = [0x16, 0x15];

/// One end of a TLS connection.
pub struct Session {
    connection: Connection,
    /// Whether the peer has sent anything.
    begun: bool,
    /// Whether rustls has reported an error, after which it must not be driven further.
    failed: bool,
}

enum Connection {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// rustls has the same methods for both ends, and no trait for them.
macro_rules! either {
    ($connection:expr, $end:ident => $body:expr) => {
        match $connection {
            Connection::Server($end) => $body,
            Connection::Client($end) => $body,
        }
    };
}

impl std::ops::Deref for Connection {
    type Target = CommonState;

    fn deref(&self) -> &CommonState {
        either!(self, end => end)
    }
}

impl Session {
    /// The server's end, which waits for a ClientHello.
    pub fn accept(config: Arc<ServerConfig>) -> Result<Self, Fault> {
        let connection = Connection::Server(UnbufferedServerConnection::new(config)?);
        Ok(Self { connection, begun: false, failed: false })
    }

    /// The client's end. Its ClientHello is appended to `wire`.
    pub(crate) fn connect(
        config: Arc<ClientConfig>,
        host: &str,
        wire: &mut Vec<u8>,
    ) -> Result<Self, End> {
        let host = ServerName::try_from(host.to_owned()).map_err(|_| Fault::HostName)?;
        let end = UnbufferedClientConnection::new(config, host).map_err(Fault::from)?;
        let mut session = Self { connection: Connection::Client(end), begun: false, failed: false };
        session.process(&mut [], &mut Vec::new(), wire).map(|_| session)
    }

    /// Whether the peer has sent anything.
    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed
    }

    /// Whether the handshake has been completed.
    pub fn is_established(&self) -> bool {
        !self.connection.is_handshaking()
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
            Some(byte) if is_first && !FIRST_RECORDS.contains(byte) => Err(Fault::NotTls.into()),
            _ => self.process(input, plain, wire),
        };
        self.failed = matches!(outcome, Err(End::Tls(_)));
        // The alert that tells the peer why.
        while self.failed && self.connection.wants_write() {
            either!(&mut self.connection, end => match end.process_tls_records(input).state {
                Ok(ConnectionState::EncodeTlsData(record)) => encode(record, wire),
                _ => break,
            });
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
        while either!(&mut self.connection, end => {
            step(end.process_tls_records(&mut input[used..]), &mut used, plain, wire)?
        }) {}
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
        self.write(Some(plain), held, wire, room)
    }

    /// Appends close_notify, or says that the handshake never came to an end.
    pub(crate) fn close(&mut self, held: &mut [u8], wire: &mut Vec<u8>) -> Result<(), Fault> {
        match (self.connection.is_handshaking(), self.begun) {
            (true, true) => Err(Fault::Unfinished),
            (true, false) => Ok(()),
            (false, _) => self.write(None, held, wire, 32),
        }
    }

    fn write(
        &mut self,
        plain: Option<&[u8]>,
        held: &mut [u8],
        wire: &mut Vec<u8>,
        room: usize,
    ) -> Result<(), Fault> {
        // `held` has no whole record that is unread, but rustls may have marked places in it.
        self.failed = self.failed
            || !either!(&mut self.connection, end => seal(end.process_tls_records(held), plain, wire, room));
        if self.failed { Err(Fault::Unwritable) } else { Ok(()) }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("failed", &self.failed).finish_non_exhaustive()
    }
}

/// Does what one state asks for, and returns whether another follows.
fn step<D>(
    UnbufferedStatus { discard, state }: UnbufferedStatus<'_, '_, D>,
    used: &mut usize,
    plain: &mut Vec<u8>,
    wire: &mut Vec<u8>,
) -> Result<bool, End> {
    *used += discard;
    match state.map_err(Fault::from)? {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record() {
                let record = record.map_err(Fault::from)?;
                plain.extend_from_slice(record.payload);
                *used += record.discard;
            }
        }
        ConnectionState::EncodeTlsData(record) => encode(record, wire),
        ConnectionState::TransmitTlsData(records) => records.done(),
        ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => return Ok(false),
        // Early data is never accepted, so this is close_notify.
        _ => return Err(End::Closed),
    }
    Ok(true)
}

/// Appends `plain`, or close_notify for `None`. Returns whether the session could.
fn seal<D>(
    status: UnbufferedStatus<'_, '_, D>,
    plain: Option<&[u8]>,
    wire: &mut Vec<u8>,
    mut room: usize,
) -> bool {
    let Ok(ConnectionState::WriteTraffic(mut traffic)) = status.state else { return false };
    let start = wire.len();
    loop {
        wire.resize(start + room, 0);
        let outcome = match plain {
            Some(plain) => traffic.encrypt(plain, &mut wire[start..]),
            None => traffic.queue_close_notify(&mut wire[start..]),
        };
        wire.truncate(start + outcome.as_ref().map_or(0, |&len| len));
        match outcome {
            // A key update goes first.
            Err(EncryptError::InsufficientSize(error)) => room = error.required_size,
            outcome => return outcome.is_ok(),
        }
    }
}

fn encode<D>(mut record: EncodeTlsData<'_, D>, wire: &mut Vec<u8>) {
    let start = wire.len();
    while let Err(EncodeError::InsufficientSize(error)) = record.encode(&mut wire[start..]) {
        wire.resize(start + error.required_size, 0);
    }
}
