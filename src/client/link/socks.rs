//! Asking a SOCKS5 proxy for a connection (RFC 1928 and 1929).

use std::io::{self, Read, Write};
use std::net::IpAddr;

use crate::client::Socks5;

const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;

/// A host name goes to the proxy as it is, for the proxy to look up.
pub(super) fn connect(
    stream: &mut (impl Read + Write),
    proxy: &Socks5,
    host: &str,
    port: u16,
) -> io::Result<()> {
    stream.write_all(if proxy.login.is_some() {
        &[5, 2, NO_LOGIN, PASSWORD]
    } else {
        &[5, 1, NO_LOGIN]
    })?;
    match (read(stream)?, &proxy.login) {
        ([5, NO_LOGIN], _) => {}
        ([5, PASSWORD], Some((user, password))) => {
            stream
                .write_all(&[vec![1], counted(user.as_bytes())?, counted(&password.0)?].concat())?;
            if !matches!(read(stream)?, [_, 0]) {
                return Err(refusal("refuses the user name or password"));
            }
        }
        ([5, _], _) => return Err(refusal("wants a login, or another kind of login")),
        _ => return Err(refusal("does not speak SOCKS5")),
    }
    let (kind, address) = match host.parse() {
        Ok(IpAddr::V4(address)) => (1, address.octets().into()),
        Ok(IpAddr::V6(address)) => (4, address.octets().into()),
        Err(_) => (3, counted(host.as_bytes())?),
    };
    stream.write_all(&[&[5, 1, 0, kind], &*address, &port.to_be_bytes()].concat())?;
    let bound_len = match read(stream)? {
        [5, 0, _, 1] => 4,
        [5, 0, _, 4] => 16,
        [5, 0, _, 3] => u8::from_be_bytes(read(stream)?).into(),
        [5, 2, ..] => return Err(refusal("does not allow that connection")),
        [5, 5, ..] => return Err(refusal("was refused by the broker's host")),
        _ => return Err(refusal("cannot reach the broker")),
    };
    stream.read_exact(&mut vec![0; bound_len + 2])
}

fn read<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let len = u8::try_from(bytes.len()).map_err(|_| refusal("takes no name over 255 bytes"))?;
    Ok([&[len], bytes].concat())
}

fn refusal(what: &str) -> io::Error {
    io::Error::other(format!("the proxy {what}"))
}
