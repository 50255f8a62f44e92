//! The real program with sources of logins, and clients that try it.

use std::net::SocketAddr;

use culex::codec::{Packet, Property, PropertyList, ReasonCode, Verdict, Version};
use serde_json::Value;

use crate::support::admin::AdminBroker;
use crate::support::peer::Peer;
use crate::support::program::Site;
use crate::support::socket::dial;
use crate::support::{Got, Hello, encode, hello, msg};

const LISTENERS: &str = "listener 0 127.0.0.1\nlistener 0 127.0.0.1\nprotocol http_api\n";

pub(crate) struct Broker(pub(crate) AdminBroker);

/// A folder with these lines in its configuration, and these files.
pub(crate) fn site(lines: &str, files: &[(&str, &str)]) -> Site {
    let site = Site::new(&format!("{LISTENERS}{lines}"));
    files.iter().for_each(|(name, contents)| site.write(name, contents));
    site
}

impl Broker {
    pub(crate) fn new(lines: &str, files: &[(&str, &str)]) -> Self {
        Self(AdminBroker::on(site(lines, files)))
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.culex.addresses()[0]
    }

    /// Sends a CONNECT, and does not wait for the answer.
    pub(crate) fn knock(&self, hello: &Hello) -> Peer {
        let mut peer = Peer::on(dial(self.address()));
        assert!(peer.send(&hello.encode()));
        peer
    }

    pub(crate) fn answers(&self, hello: &Hello) -> ReasonCode {
        connack(&mut self.knock(hello))
    }

    #[track_caller]
    pub(crate) fn admits(&self, hello: &Hello) -> Peer {
        let mut peer = self.knock(hello);
        assert_eq!(connack(&mut peer), ReasonCode::Success);
        peer
    }

    /// The login must be refused as not authorised, and the log must give this cause.
    #[track_caller]
    pub(crate) fn refuses(&mut self, hello: &Hello, cause: &str) {
        assert_eq!(self.answers(hello), ReasonCode::NotAuthorized, "{cause}");
        self.0.culex.await_line("Refusing the CONNECT");
        let line = self.0.culex.log.lines().last().unwrap();
        assert!(line.contains(cause), "{cause:?} is not in {line:?}");
    }

    #[track_caller]
    pub(crate) fn reload(&self) {
        assert_eq!(self.0.call("POST", "/reload", Value::Null).0, 200);
    }

    pub(crate) fn reload_with(&self, lines: &str) {
        self.0.site.write("FILE", &format!("{LISTENERS}{lines}"));
        self.reload();
    }

    /// The page's warnings, as JSON.
    /// The warnings of what is wrong now. One about a host's failed logins also quotes a cause, but
    /// for five minutes after it.
    pub(crate) fn warnings(&self) -> String {
        let mut warnings = self.0.get("/status")["warnings"].take();
        warnings.as_array_mut().unwrap().retain(|it| it["kind"] != "logins");
        warnings.to_string()
    }
}

#[track_caller]
pub(crate) fn connack(peer: &mut Peer) -> ReasonCode {
    match peer.next().unwrap() {
        Got::ConnAck { code, .. } => code,
        other => panic!("{other:?}"),
    }
}

/// A client with no user name, whose id the broker chooses.
pub(crate) fn bearing(token: &str) -> Hello {
    hello("").password(token)
}

pub(crate) fn by_method(method: &str, token: &str) -> Hello {
    let data = Property::AuthenticationData(token.as_bytes());
    hello("").with(Property::AuthenticationMethod(method)).with(data)
}

/// The broker's answer to a renewal under the method `JWT`.
pub(crate) fn renew(peer: &mut Peer, token: &str) -> Got {
    let properties =
        [Property::AuthenticationMethod("JWT"), Property::AuthenticationData(token.as_bytes())];
    let properties = PropertyList::from_iter(properties);
    let auth = Verdict { code: ReasonCode::Reauthenticate, properties: properties.as_properties() };
    assert!(peer.send(&encode(Packet::Auth(auth), Version::V5)));
    peer.next().unwrap()
}

pub(crate) fn may_publish(peer: &mut Peer, topic: &str) -> bool {
    let is_accepted = peer.publish_all([msg(topic, "").qos(1)]) == 1;
    assert!(peer.ping());
    is_accepted
}
