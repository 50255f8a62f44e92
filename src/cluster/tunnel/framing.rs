//! Messages in a tunnel, each behind its length.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

/// Above the size of a parcel with the largest PUBLISH.
const MAX_MESSAGE: u64 = 1 << 30;
/// No more is set aside for a message before its bytes have come.
const MAX_RESERVE: u64 = 4 << 20;

pub(crate) fn put_message(out: &mut Vec<u8>, message: &[u8]) {
    out.extend_from_slice(&(message.len() as u64).to_be_bytes());
    out.extend_from_slice(message);
}

pub(crate) async fn read_message(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let len = from.read_u64().await?;
    let mut message = Vec::with_capacity(len.min(MAX_RESERVE) as usize);
    from.take(len.min(MAX_MESSAGE)).read_to_end(&mut message).await?;
    if message.len() as u64 == len { Ok(message) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
