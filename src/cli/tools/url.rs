//! The URLs of `-L` and `--proxy`. No message repeats one, as it may hold a password.

use std::ffi::{OsStr, OsString};

use percent_encoding::percent_decode_str;

use super::Error;
use crate::client::{Authority, Password, Socks5};

/// The flags that `-L` stands for. As in Mosquitto, nothing in it is percent-encoded.
pub(super) fn flags(url: &OsStr) -> Result<Vec<OsString>, Error> {
    let read = || {
        let (scheme, rest) = url.to_str()?.split_once("://")?;
        let (switches, usual_port): (&[&str], _) = match &*scheme.to_ascii_lowercase() {
            "mqtt" => (&[], 1883),
            "mqtts" => (&["--tls"], 8883),
            "ws" => (&["--ws"], 1883),
            "wss" => (&["--ws", "--tls"], 8883),
            _ => return None,
        };
        let (authority, topic) = rest.split_once('/')?;
        let Authority { user, password, host, port } = Authority::new(authority).ok()?;
        let port = port.unwrap_or(usual_port).to_string();
        let values = [
            ("h", Some(host)),
            ("p", Some(&port)),
            ("t", Some(topic)),
            ("u", user),
            ("P", password),
        ];
        let values =
            values.into_iter().filter_map(|(flag, it)| Some(format!("-{flag}={}", it?).into()));
        Some(values.chain(switches.iter().map(OsString::from)).collect())
    };
    read().ok_or_else(|| Error::usage("-L takes mqtt://[USER[:PASSWORD]@]HOST[:PORT]/TOPIC, or the same with mqtts, ws or wss"))
}

pub(super) fn proxy(url: &str) -> Result<Socks5, Error> {
    let read = || {
        let authority = url.strip_prefix("socks5h://")?.trim_end_matches('/');
        let Authority { user, password, host, port } = Authority::new(authority).ok()?;
        let port = port.unwrap_or(1080);
        let password =
            Password::new(percent_decode_str(password.unwrap_or("")).collect::<Vec<_>>());
        let user = user.map(|it| percent_decode_str(it).decode_utf8()).transpose().ok()?;
        Some(Socks5 { host: host.into(), port, login: user.map(|user| (user.into(), password)) })
    };
    read().ok_or_else(|| Error::usage("--proxy takes socks5h://[USER[:PASSWORD]@]HOST[:PORT]"))
}
