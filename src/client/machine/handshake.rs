//! What the client asks for in CONNECT, and what the broker grants in CONNACK.

use std::sync::Arc;
use std::time::Duration;

use crate::client::message::{self, check_len, check_text, whole_seconds};
use crate::client::{ExtraProperties, Options, Unsent};
use crate::codec::{
    Connect, MAX_PACKET_SIZE, Properties, Property, PropertyList, QoS, Version, Will,
};

/// The window in MQTT 3, where a broker cannot state one. Mosquitto hangs up on more than this at
/// QoS 2.
const MQTT3_WINDOW: usize = 20;
/// The largest window, which leaves packet ids free for subscribing.
pub(super) const MAX_WINDOW: usize = 32 * 1024;

/// The parts of CONNECT that are checked and encoded once.
pub(super) struct ConnectTemplate {
    properties: PropertyList,
    will_properties: PropertyList,
}

/// The limits and features that hold for one connection.
pub(super) struct Negotiated {
    pub(super) version: Version,
    pub(super) keep_alive: Duration,
    /// How many messages may be unacknowledged.
    pub(super) window: usize,
    pub(super) max_packet_size: usize,
    pub(super) max_qos: QoS,
    pub(super) retain: bool,
    pub(super) wildcards: bool,
    pub(super) subscription_ids: bool,
    pub(super) shared: bool,
    pub(super) extra: Arc<ExtraProperties>,
}

impl ConnectTemplate {
    pub(super) fn new(options: &Options) -> Result<Self, Unsent> {
        let Options { client_id, username, password, receive_maximum, max_packet_size, .. } =
            options;
        if check_text(client_id, "the client id")?.is_empty() {
            return Err(Unsent::invalid("the client id is empty, so no session could be resumed"));
        }
        username.as_deref().map(|it| check_text(it, "the user name")).transpose()?;
        password.as_ref().map(|it| check_len(&it.0, "the password")).transpose()?;
        let method = authentication_method(options);
        method.map(|it| check_text(it, "the Authentication Method")).transpose()?;
        let has_secret = password.is_some() || options.token.is_some();
        if has_secret && username.is_none() && !options.version.is_v5() {
            return Err(Unsent::invalid("in MQTT 3, a password needs a user name"));
        } else if *receive_maximum == 0 || *max_packet_size == 0 || options.patience.is_zero() {
            return Err(Unsent::invalid("receive_maximum, max_packet_size or patience is 0"));
        }
        let mut properties = message::user_properties(&options.user_properties)?;
        properties.push(Property::SessionExpiry(whole_seconds(options.session_expiry)));
        properties.push(Property::ReceiveMaximum(*receive_maximum));
        if *max_packet_size < MAX_PACKET_SIZE {
            properties.push(Property::MaximumPacketSize(*max_packet_size as u32));
        }
        options.extra.connect.as_properties().iter().for_each(|it| properties.push(it));
        let mut will_properties = PropertyList::default();
        if let Some(will) = &options.will {
            check_len(&will.payload, "the will's payload")?;
            will_properties = will.check()?;
            will_properties.push(Property::WillDelay(whole_seconds(options.will_delay)));
            if let Some(expiry) = will.properties.expiry {
                will_properties.push(message::expiry_property(expiry));
            }
        }
        Ok(Self { properties, will_properties })
    }

    pub(super) fn encode(
        &self,
        options: &Options,
        token: Option<&[u8]>,
        clean_start: bool,
        bridge: bool,
        out: &mut Vec<u8>,
    ) {
        options.tap.iter().for_each(|tap| tap.opened());
        let mut properties =
            token.map(|it| authentication_properties(options, it)).unwrap_or_default();
        self.properties.as_properties().iter().for_each(|it| properties.push(it));
        let password = match token {
            Some(_) if authentication_method(options).is_some() => None,
            Some(token) => Some(token),
            None => options.password.as_ref().map(|it| &*it.0),
        };
        let connect = Connect {
            version: options.version,
            bridge,
            clean_start,
            keep_alive: keep_alive(options),
            properties: properties.as_properties(),
            client_id: &options.client_id,
            will: options.will.as_ref().map(|will| Will {
                qos: will.qos,
                retain: will.retain,
                properties: self.will_properties.as_properties(),
                topic: will.topic.as_bytes(),
                payload: &will.payload,
            }),
            username: options.username.as_deref(),
            password,
        };
        connect.encode(out);
    }
}

impl Negotiated {
    pub(super) fn new(options: &Options, granted: Properties<'_>) -> Self {
        let usual = if options.version.is_v5() { MAX_WINDOW } else { MQTT3_WINDOW };
        let mut negotiated = Self {
            version: options.version,
            keep_alive: Duration::from_secs(keep_alive(options).into()),
            window: options.send_maximum.map_or(usual, |most| MAX_WINDOW.min(most.get().into())),
            max_packet_size: MAX_PACKET_SIZE,
            max_qos: QoS::ExactlyOnce,
            retain: true,
            wildcards: true,
            subscription_ids: true,
            shared: true,
            extra: Arc::clone(&options.extra),
        };
        for property in granted.iter() {
            match property {
                Property::ServerKeepAlive(it) => {
                    negotiated.keep_alive = Duration::from_secs(it.into())
                }
                Property::ReceiveMaximum(most) => {
                    negotiated.window = negotiated.window.min(most.into())
                }
                Property::MaximumPacketSize(most) => {
                    negotiated.max_packet_size = MAX_PACKET_SIZE.min(most as usize);
                }
                Property::MaximumQoS(most) => {
                    negotiated.max_qos = most.try_into().unwrap_or_default()
                }
                Property::RetainAvailable(flag) => negotiated.retain = flag == 1,
                Property::WildcardSubscriptionAvailable(flag) => negotiated.wildcards = flag == 1,
                Property::SubscriptionIdAvailable(flag) => negotiated.subscription_ids = flag == 1,
                Property::SharedSubscriptionAvailable(flag) => negotiated.shared = flag == 1,
                _ => {}
            }
        }
        negotiated
    }
}

/// The method under which tokens are sent, unless they go as the password.
pub(super) fn authentication_method(options: &Options) -> Option<&str> {
    options.token.as_ref()?.method.as_deref().filter(|_| options.version.is_v5())
}

/// The properties that carry a token in CONNECT or AUTH. There are none without a method.
pub(super) fn authentication_properties(options: &Options, token: &[u8]) -> PropertyList {
    let both =
        |method| [Property::AuthenticationMethod(method), Property::AuthenticationData(token)];
    authentication_method(options).into_iter().flat_map(both).collect()
}

/// The properties of DISCONNECT.
pub(super) fn disconnect_properties(options: &Options) -> PropertyList {
    let mut properties = options.extra.disconnect.clone();
    let is_expiry = |property| matches!(property, Property::SessionExpiry(_));
    if options.clean_start && !properties.as_properties().iter().any(is_expiry) {
        properties.push(Property::SessionExpiry(0));
    }
    properties
}

fn keep_alive(options: &Options) -> u16 {
    whole_seconds(options.keep_alive).try_into().unwrap_or(u16::MAX)
}
