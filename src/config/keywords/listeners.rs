//! The keywords for ports and what they speak.

use crate::config::forms::*;
use crate::config::keyword::{Section, sections};
use crate::server::Address;

const HOSTS: Form<String> = HOST.adding_up();

pub(super) const SECTIONS: &[Section] = sections! {
    Works "Listeners" {
        /// Opens a port, on every IPv4 and IPv6 address unless an address, a host name or a network
        /// device is given, or a Unix socket. Port 0 before an IP address takes a free port.
        NewListener listener: LISTENER = "1883 on loopback",
            |file, listener| file.add_listener(listener);
        /// Opens the default listener on this port. `listener` is the newer way.
        DefaultListener port: PORT = "1883",
            |port, number| port.listener.port = number;
        /// Opens the default listener on this address.
        DefaultListener bind_address: HOST = "every address",
            |port, host| port.listener.address = Address::Host(host);
        /// Binds only the addresses of this family.
        ListenerOrDefault socket_domain: FAMILY = "both",
            |port, family| port.listener.socket_domain = Some(family);
        /// Takes connections only on this network device.
        Listener bind_interface: NAME = "any",
            |port, name| port.listener.bind_interface = Some(name);
        /// What the port speaks. `websockets` takes both MQTT and [STOMP](stomp.md). `http_api` is
        /// the [admin listener](admin.md).
        ListenerOrDefault protocol: PROTOCOL = "`mqtt`",
            |port, protocol| port.protocol = protocol;
        /// An origin from which web pages may connect. Repeat it for several. A request with no
        /// Origin header passes.
        Listener websockets_origin: ORIGIN = "any",
            |port, origin| port.origins.push(origin);
        /// The longest HTTP request that opens a WebSocket, in bytes. A value below the default
        /// changes nothing.
        Global websockets_headers_size | packet_buffer_size: SHORT = "16384",
            |file, size| file.websockets_headers_size = size;
        /// Expects a PROXY header of this version at the start of each connection.
        Listener enable_proxy_protocol: PROXY_VERSION = "off",
            |port, version| port.proxy_version = Some(version);
        /// Whether to refuse a client that did not reach the proxy over TLS.
        Listener proxy_protocol_v2_require_tls: BOOLEAN = "`false`",
            |port, on| port.proxy_require_tls = on;
        /// The versions of MQTT that clients may speak.
        Listener accept_protocol_versions: VERSIONS = "`3,4,5`",
            |port, versions| port.listener.policy.accept_protocol_versions = versions;
        /// The most sockets open at once. A further one takes the place of a
        /// [silent one](security.md#connections-that-have-not-logged-in), or is closed unanswered.
        ListenerOrDefault max_connections: COUNT_LIMIT = "`-1`",
            |port, limit| port.listener.max_connections = limit;
        /// The most new connections a second. Further ones wait to be accepted.
        Listener max_connection_rate: COUNT_LIMIT = "`0`",
            |port, limit| port.listener.max_connection_rate = limit;
        /// The highest QoS that is accepted or granted.
        ListenerOrDefault max_qos | maximum_qos: QOS = "`2`",
            |port, qos| port.listener.policy.max_qos = qos;
        /// The most topic aliases that a client may define.
        Listener max_topic_alias: SHORT = "`10`",
            |port, most| port.listener.policy.max_topic_alias = most;
        /// The most topic aliases that the broker defines toward a client.
        Listener max_topic_alias_broker: SHORT = "`10`",
            |port, most| port.listener.policy.max_topic_alias_broker = most;
        /// What is put before its clients' topics and filters, and taken off the topics that they
        /// get. No `/` is added.
        ListenerOrDefault mount_point: TOPIC = "none",
            |port, prefix| port.listener.policy.mount_point = Some(prefix);
    }

    Works "Admin" {
        /// The file with the admin token. It is made if it is missing.
        Global admin_token_file: PATH = "admin-token in the store's folder, or else a temporary file",
            |file, path| file.admin.token_file = Some(path);
        /// A host name by which the page and the API may be asked for without TLS. Repeat it for
        /// several.
        Global admin_host: HOSTS = "addresses, localhost and this machine's name",
            |file, name| file.admin.hosts.push(name);
        /// Whether root and the broker's user can run `culex ctl` over a
        /// [Unix socket](admin.md#the-control-socket).
        Global control_socket: BOOLEAN = "`true`",
            |file, on| file.admin.control.is_on = on;
        /// The folder in which the broker makes a private one for that socket.
        Global control_socket_dir: PATH = "/run/culex, /run/mosquitto, /tmp or /dev/shm",
            |file, path| file.admin.control.folder = Some(path);
    }

    Works "TLS" {
        /// The server's certificate, and perhaps its chain, in PEM. With `keyfile`, it turns TLS
        /// on.
        ListenerOrDefault certfile: PATH = "none",
            |port, path| port.tls.certfile = path;
        /// Its private key, in PEM.
        ListenerOrDefault keyfile: PATH = "none",
            |port, path| port.tls.keyfile = path;
        /// The roots that client certificates must lead to. It may also hold the server's chain.
        ListenerOrDefault cafile: PATH = "none",
            |port, path| port.tls.cafile = Some(path);
        /// A folder of further roots.
        ListenerOrDefault capath: PATH = "none",
            |port, path| port.tls.capath = Some(path);
        /// Revoked client certificates.
        ListenerOrDefault crlfile: PATH = "none",
            |port, path| port.tls.crlfile = Some(path);
        /// Whether a client must show a certificate. Otherwise none is asked for.
        ListenerOrDefault require_certificate: BOOLEAN = "`false`",
            |port, on| port.tls.require_certificate = on;
        /// Whether a client certificate passes outside its dates.
        Listener disable_client_cert_date_checks: BOOLEAN = "`false`",
            |port, on| port.tls.disable_client_cert_date_checks = on;
        /// Whether the certificate's first common name, or the PSK identity, is the user name, in
        /// place of any login.
        ListenerOrDefault use_identity_as_username: BOOLEAN = "`false`",
            |port, on| port.use_identity = on;
        /// Whether the certificate's subject is the user name. `use_identity_as_username` wins.
        ListenerOrDefault use_subject_as_username: BOOLEAN = "`false`",
            |port, on| port.use_subject = on;
        /// The oldest version served. `tlsv1.1` also needs `@SECLEVEL=0` in `ciphers`.
        Listener tls_version: TLS_VERSION = "tlsv1.2",
            |port, version| port.tls_version = Some(version);
        /// The TLS 1.2 suites, as an OpenSSL cipher list.
        ListenerOrDefault ciphers: TEXT = "AES-GCM and ChaCha20, without RSA key exchange",
            |port, list| port.tls.ciphers = Some(list);
        /// The TLS 1.3 suites, separated by colons.
        Listener ciphers_tls1.3: TEXT = "AES-GCM and ChaCha20",
            |port, list| port.tls.ciphers_tls13 = Some(list);
        /// What clients are told of which pre-shared key to use. It turns TLS-PSK on.
        ListenerOrDefault psk_hint: TEXT = "none",
            |port, hint| port.tls.psk_hint = Some(hint);
        /// The keys for listeners with a `psk_hint`: one `IDENTITY:KEY` a line, in hexadecimal.
        Security psk_file: PATH = "none",
            |security, path| security.psk_file = Some(path);
    }
};
