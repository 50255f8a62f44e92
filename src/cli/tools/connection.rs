//! The flags that the three tools share, and the client options that they come to.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, process};

use clap::ArgAction;

use super::arguments::misplaced;
use super::properties::PropertyFlags;
use super::tls::{self, TlsFlags};
use super::trace::PacketTrace;
use super::{Error, url};
use crate::client::{Endpoint, Message, Options, Password};
use crate::codec::{Property, QoS, Version};
use crate::lines::{self, LineError};
use crate::topic::{Subscription, TopicName};

const PASSWORD_VARIABLE: &str = "CULEX_PASSWORD";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection", disable_help_flag = true)]
#[command(version, disable_version_flag = true)]
pub(super) struct ConnectionFlags {
    /// The broker's host
    #[arg(short, long, default_value = "localhost")]
    host: String,
    /// Its port [default: 1883, or 8883 with TLS]
    #[arg(short, long)]
    port: Option<u16>,
    /// Connect to a Unix socket
    #[arg(long, value_name = "PATH")]
    unix: Option<PathBuf>,
    /// Host, port, login and topic in one, as in mqtts://user:password@host:8883/topic
    #[arg(short = 'L', long, value_parser = misplaced)]
    url: Option<String>,
    /// Connect by WebSocket
    #[arg(long)]
    ws: bool,
    /// Find the broker in the DNS SRV records of the domain that -h names
    #[arg(short = 'S', conflicts_with = "unix")]
    srv: bool,
    /// The DNS server for -S, as in 127.0.0.1:8600 [default: the system's]
    #[arg(long, value_name = "ADDRESS", value_parser = name_server)]
    dns_server: Option<SocketAddr>,
    /// Connect through a proxy, as in socks5h://user:password@host:1080
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// The local address to connect from
    #[arg(short = 'A', value_name = "ADDRESS")]
    bind_address: Option<String>,
    /// The user name
    #[arg(short, long)]
    username: Option<String>,
    /// The password, which other users can see; prefer --pw-file or CULEX_PASSWORD
    #[arg(short = 'P', long, value_name = "PASSWORD", overrides_with = "pw_file")]
    pw: Option<OsString>,
    /// Take the password from the first line of a file
    #[arg(long, value_name = "FILE")]
    pw_file: Option<PathBuf>,
    /// The client id [default: random]
    #[arg(short, long, conflicts_with = "id_prefix")]
    id: Option<String>,
    /// Make the client id of this and the process id
    #[arg(short = 'I', long, value_name = "PREFIX")]
    id_prefix: Option<String>,
    /// The quality of service: 0, 1 or 2
    #[arg(short, long, default_value = "0", value_parser = qos)]
    pub(super) qos: QoS,
    /// 31, 311 or 5 [default: 311, or 5 for rr and with -D or -x]
    #[arg(short = 'V', long, value_name = "VERSION", value_parser = version)]
    protocol_version: Option<Version>,
    /// How often to check an idle link; 0 for never
    #[arg(short, long, value_name = "SECONDS", default_value_t = 60)]
    keepalive: u16,
    /// Resume the session of -i, and leave it behind
    #[arg(short = 'c', long)]
    disable_clean_session: bool,
    /// How long the session outlasts the connection; -1 for ever [default: 0, or -1 with -c]
    #[arg(short = 'x', value_name = "SECONDS", value_parser = expiry)]
    session_expiry: Option<u32>,
    /// How many messages to send ahead [default: 20, or what an MQTT 5 broker allows]
    #[arg(short = 'M', value_name = "COUNT")]
    max_inflight: Option<u16>,
    /// Set an MQTT 5 property of connect, publish, subscribe, unsubscribe, disconnect or will. The
    /// VALUE of user-property is two arguments
    #[arg(short = 'D', long = "property", num_args = 3, allow_hyphen_values = true)]
    #[arg(value_names = ["COMMAND", "NAME", "VALUE"])]
    properties: Vec<OsString>,
    /// The topic of a message that the broker publishes if the connection is lost
    #[arg(long, value_name = "TOPIC", value_parser = topic)]
    will_topic: Option<String>,
    /// That message's payload
    #[arg(long, value_name = "PAYLOAD", requires = "will_topic")]
    will_payload: Option<OsString>,
    /// Its quality of service
    #[arg(long, value_name = "QOS", default_value = "0", value_parser = qos)]
    will_qos: QoS,
    /// Have it retained
    #[arg(long, requires = "will_topic")]
    will_retain: bool,
    /// Has no effect: Nagle's algorithm is always off
    #[arg(long)]
    nodelay: bool,

    #[command(flatten)]
    tls: TlsFlags,

    /// Read defaults from this file, in place of ~/.config/mosquitto_pub, _sub or _rr
    #[arg(short, value_name = "FILE", value_parser = misplaced, help_heading = "General")]
    options_file: Option<String>,
    /// Print each packet that is sent or received
    #[arg(short, long, help_heading = "General")]
    debug: bool,
    /// Print no error or warning, other than of usage
    #[arg(long, help_heading = "General")]
    pub(super) quiet: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help, help_heading = "General")]
    help: (),
    /// Print the version
    #[arg(long, action = ArgAction::Version, help_heading = "General")]
    version: (),
}

impl ConnectionFlags {
    /// Whether the client id is the same in every run.
    pub(super) fn has_id(&self) -> bool {
        self.id.as_ref().is_some_and(|id| !id.is_empty())
    }

    /// Options that neither reconnect nor set a deadline, and the properties left to the tool.
    pub(super) fn options(&self, usual: Version) -> Result<(Options, PropertyFlags), Error> {
        let mut options = Options::new("localhost").map_err(Error::usage)?;
        let mut given = PropertyFlags::new(&self.properties, &mut options)?;
        options.tls = self.tls.settings(self.port)?;
        options.endpoint = self.endpoint(options.tls.is_some());
        options.websocket_path = self.ws.then(|| "/mqtt".into());
        options.socks5 = self.proxy.as_deref().map(url::proxy).transpose()?;
        options.bind_address.clone_from(&self.bind_address);
        options.username.clone_from(&self.username);
        options.password = self.password()?;
        options.keep_alive = Duration::from_secs(self.keepalive.into());
        options.send_maximum =
            self.max_inflight.map(|it| NonZeroU16::new(it).unwrap_or(NonZeroU16::MAX));
        (options.deadline, options.reconnect, options.manual_ack) = (Duration::MAX, None, true);
        options.version = match self.protocol_version {
            _ if !self.properties.is_empty() => Version::V5,
            None if self.session_expiry.is_some() => Version::V5,
            version => version.unwrap_or(usual),
        };
        options.will = self.will_topic.as_ref().map(|topic| Message {
            retain: self.will_retain,
            properties: given.will.clone(),
            qos: self.will_qos,
            ..Message::new(topic, self.will_payload.clone().unwrap_or_default().into_vec())
        });
        self.choose_session(&mut options, &mut given)?;
        options.extra = Arc::new(std::mem::take(&mut given.extra));
        if self.debug {
            options.tap = Some(Arc::new(PacketTrace::new(&options)));
        }
        Ok((options, given))
    }

    fn endpoint(&self, has_tls: bool) -> Endpoint {
        let port = self.port.unwrap_or(if has_tls { tls::PORT } else { 1883 });
        match &self.unix {
            Some(path) => Endpoint::Unix(path.clone()),
            None if self.srv => {
                Endpoint::Srv { domain: self.host.clone(), name_server: self.dns_server }
            }
            None => Endpoint::Tcp(self.host.clone(), port),
        }
    }

    fn choose_session(
        &self,
        options: &mut Options,
        given: &mut PropertyFlags,
    ) -> Result<(), Error> {
        let usual = if self.disable_clean_session { u32::MAX } else { 0 };
        let expiry = self.session_expiry.or(given.session_expiry).unwrap_or(usual);
        let is_endless = if options.version.is_v5() { expiry } else { usual } == u32::MAX;
        match (self.id.as_ref().filter(|id| !id.is_empty()), &self.id_prefix) {
            (Some(id), _) => options.client_id.clone_from(id),
            _ if is_endless => {
                return Err(Error::usage(
                    "a session that never expires needs a client id. Add -i ID.",
                ));
            }
            (None, Some(prefix)) => options.client_id = format!("{prefix}{}", process::id()),
            (None, None) => {}
        }
        options.clean_start = !self.disable_clean_session;
        options.session_expiry = Duration::from_secs(expiry.into());
        if expiry == 0 && given.final_expiry.is_some_and(|it| it > 0) {
            return Err(Error::usage(
                "DISCONNECT cannot prolong a session that expires at once. Add -x.",
            ));
        }
        // Left alone, the client would end a session that started clean.
        given.extra.disconnect.push(Property::SessionExpiry(given.final_expiry.unwrap_or(expiry)));
        Ok(())
    }

    fn password(&self) -> Result<Option<Password>, Error> {
        let Some(path) = &self.pw_file else {
            let inherited = || self.username.as_ref().and(env::var_os(PASSWORD_VARIABLE));
            return Ok(self.pw.clone().or_else(inherited).map(|it| Password::new(it.as_bytes())));
        };
        let file = fs::read(path).map_err(Error::reading(path))?;
        let first = lines::split(&file).map_err(Error::in_file(path))?.next().map(|it| it.text());
        match first.filter(|text| !text.is_empty()) {
            Some(text) => Ok(Some(Password::new(text))),
            None => Err(Error::in_file(path)(LineError {
                line: 1,
                cause: "the password is missing".into(),
            })),
        }
    }
}

pub(super) fn topic(text: &str) -> Result<String, String> {
    TopicName::new(text.as_bytes()).map(|_| text.into()).map_err(|error| error.to_string())
}

pub(super) fn filter(text: &str) -> Result<String, String> {
    Subscription::new(text.as_bytes()).map(|_| text.into()).map_err(|error| error.to_string())
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    span.ok_or("it must be a number of seconds")
}

fn name_server(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| (ip, 53).into()));
    address.map_err(|_| "it must be an IP address, with or without a port")
}

fn qos(text: &str) -> Result<QoS, &'static str> {
    text.parse::<u8>().ok().and_then(|it| it.try_into().ok()).ok_or("it must be 0, 1 or 2")
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text.strip_prefix("mqttv").unwrap_or(text) {
        "31" => Ok(Version::V31),
        "311" => Ok(Version::V311),
        "5" => Ok(Version::V5),
        _ => Err("it must be 31, 311 or 5"),
    }
}

fn expiry(text: &str) -> Result<u32, &'static str> {
    match text {
        "-1" | "∞" => Ok(u32::MAX),
        _ => text.parse().map_err(|_| "it must be from 0 to 4294967295, or -1 for ever"),
    }
}
