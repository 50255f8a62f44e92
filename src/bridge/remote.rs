//! How a bridge reaches the other broker.

use std::path::Path;
use std::time::{Duration, Instant};

use super::capabilities::Capabilities;
use super::{Bridge, BridgeTls, Remote};
use crate::broker::Part;
use crate::client::link;
use crate::client::machine::{Machine, Relaying};
use crate::client::{Endpoint, Error, Options, Password, Tls};

/// How long a link may be silent. This is longer than a program's default, because no receipt
/// waits, and a needless reconnect costs `restart_timeout` and sends every retained message again.
const PATIENCE: Duration = Duration::from_secs(10);

/// Carries out the orders of a bridge's remote machine, and moves its bytes. Each turn is a pull
/// and then a push.
pub trait RemoteLink {
    /// A random number, by which a fleet's reconnects are spread.
    fn seed(&mut self) -> u64;

    /// Notes a poll event for this link.
    fn mark_ready(&mut self);

    /// Gives the machine the time and some input. Without room for messages, only a CONNACK is
    /// read, and the machine is told that the silence says nothing.
    fn pull(&mut self, machine: &mut Machine<()>, has_room: bool, now: Instant);

    /// Writes what the link takes. Returns whether another turn should follow at once.
    fn push(&mut self, machine: &mut Machine<()>, now: Instant) -> bool;

    /// Cancels any probe, and begins one of the address in `options`, if there are any.
    fn probe(&mut self, options: Option<&Options>);

    /// Whether the probe has connected.
    fn has_reached(&mut self) -> bool;
}

/// Finds what would keep a bridge from ever connecting, in its settings or their files.
pub(crate) fn check(bridge: &Bridge) -> Result<(), Error> {
    let local = [Part::Refused, Part::Queue].map(|part| bridge.local_options(part, None));
    let remote = |address| bridge.remote_options(address, Capabilities::configured(bridge));
    for options in local.into_iter().chain((0..bridge.addresses.len()).map(remote)) {
        link::LinkDriver::check(&options)?;
        Machine::<()>::new(options, 0, Instant::now())?;
    }
    Ok(())
}

impl Bridge {
    /// The files that the bridge's settings name, each with its keyword.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let keywords = ["bridge_cafile", "bridge_capath", "bridge_certfile", "bridge_keyfile"];
        let paths =
            self.tls.iter().flat_map(|it| [&it.cafile, &it.capath, &it.certfile, &it.keyfile]);
        keywords
            .into_iter()
            .zip(paths)
            .filter_map(|(keyword, path)| Some((keyword, path.as_deref()?)))
    }

    /// The options that the local and the remote client have in common.
    pub(super) fn base_options(&self, client_id: String) -> Options {
        let mut options = Options::with(self.addresses[0].endpoint(), client_id);
        options.clean_start = false;
        options
    }

    /// The remote client's options for the address with this index.
    pub(super) fn remote_options(&self, address: usize, capabilities: Capabilities) -> Options {
        let mut options = self.base_options(self.remote_clientid.clone());
        options.endpoint = self.addresses[address].endpoint();
        options.websocket_path.clone_from(&self.addresses[address].websocket_path);
        options.tls = self.tls.clone().map(Tls::from);
        options.bind_address.clone_from(&self.bind_address);
        options.version = capabilities.version;
        options.username.clone_from(&self.remote_username);
        // MQTT 3 cannot send a password alone, and Mosquitto leaves it out.
        let may_send = self.remote_username.is_some() || capabilities.version.is_v5();
        options.password = self.remote_password.as_deref().filter(|_| may_send).map(Password::new);
        options.clean_start = self.cleansession;
        options.session_expiry = match self.session_expiry_interval {
            Some(seconds) => Duration::from_secs(seconds.into()),
            None if self.cleansession => Duration::ZERO,
            None => Duration::MAX,
        };
        options.keep_alive = Duration::from_secs(self.keepalive_interval.into());
        options.patience = PATIENCE;
        options.will = self.remote_notice(false, capabilities);
        options.receive_maximum = self.receive_maximum.unwrap_or(options.receive_maximum);
        options.reconnect = Some((self.restart_timeout.base, self.restart_timeout.cap));
        options
    }

    pub(super) fn relaying(&self, capabilities: Capabilities) -> Relaying {
        Relaying {
            is_private: capabilities.is_private,
            stable_after: self.restart_timeout.stable_after,
            max_packet_size: self.max_packet_size,
            max_qos: capabilities.max_qos,
            retain: capabilities.retain,
            wildcards: capabilities.wildcards,
            shared: capabilities.shared,
        }
    }
}

impl Remote {
    fn endpoint(&self) -> Endpoint {
        Endpoint::Tcp(self.host.clone(), self.port)
    }
}

impl From<BridgeTls> for Tls {
    fn from(tls: BridgeTls) -> Self {
        Self {
            groups: None,
            cafile: tls.cafile,
            capath: tls.capath,
            use_os_certs: tls.use_os_certs,
            identity: tls.certfile.zip(tls.keyfile),
            insecure: tls.insecure,
            only_tls13: tls.only_tls13,
            alpn: tls.alpn,
            ciphers: tls.ciphers,
            ciphers_tls13: tls.ciphers_tls13,
            allow_tls11: tls.allow_tls11,
            psk: tls.psk,
            require_ocsp: tls.require_ocsp,
            keylog: None,
        }
    }
}
