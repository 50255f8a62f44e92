//! MQTT 5 properties: checked once, then kept as the bytes they came in.

use super::reader::Reader;
use super::{DecodeError, Version, writer};

const CONTENT_TYPE: u8 = 0x03;
const USER_PROPERTY: u8 = 0x26;

/// Where a block of properties stands, which decides what it may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PropertyScope {
    Connect,
    Will,
    ConnAck,
    Publish,
    /// PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK and UNSUBACK.
    Ack,
    Subscribe,
    Unsubscribe,
    Disconnect,
    Auth,
}

macro_rules! properties {
    ($($id:literal $name:ident($value:ty) as $field:ident in $($place:ident)|+;)+) => {
        /// One property (MQTT 5, 2.2.2.2).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the specification's names")]
        pub enum Property<'a> {
            $($name($value),)+
        }

        impl<'a> Property<'a> {
            #[inline(always)]
            fn read(id: u8, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                match id {
                    $($id => reader.$field().map(Self::$name),)+
                    _ => Err(DecodeError::PropertyMisplaced(id)),
                }
            }

            #[inline(always)]
            fn write(self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name(value) => {
                        out.push($id);
                        writer::$field(out, value);
                    })+
                }
            }

            #[inline(always)]
            fn may_stand_in(self, place: PropertyScope) -> bool {
                matches!((self, place), $((Self::$name(_), $(PropertyScope::$place)|+))|+)
            }
        }
    };
}

properties! {
    0x01 PayloadFormat(u8) as u8 in Publish | Will;
    0x02 MessageExpiry(u32) as u32 in Publish | Will;
    0x03 ContentType(&'a str) as string in Publish | Will;
    0x08 ResponseTopic(&'a str) as string in Publish | Will;
    0x09 CorrelationData(&'a [u8]) as binary in Publish | Will;
    0x0B SubscriptionId(u32) as varint in Publish | Subscribe;
    0x11 SessionExpiry(u32) as u32 in Connect | ConnAck | Disconnect;
    0x12 AssignedClientId(&'a str) as string in ConnAck;
    0x13 ServerKeepAlive(u16) as u16 in ConnAck;
    0x15 AuthenticationMethod(&'a str) as string in Connect | ConnAck | Auth;
    0x16 AuthenticationData(&'a [u8]) as binary in Connect | ConnAck | Auth;
    0x17 RequestProblemInformation(u8) as u8 in Connect;
    0x18 WillDelay(u32) as u32 in Will;
    0x19 RequestResponseInformation(u8) as u8 in Connect;
    0x1A ResponseInformation(&'a str) as string in ConnAck;
    0x1C ServerReference(&'a str) as string in ConnAck | Disconnect;
    0x1F ReasonString(&'a str) as string in ConnAck | Ack | Disconnect | Auth;
    0x21 ReceiveMaximum(u16) as u16 in Connect | ConnAck;
    0x22 TopicAliasMaximum(u16) as u16 in Connect | ConnAck;
    0x23 TopicAlias(u16) as u16 in Publish;
    0x24 MaximumQoS(u8) as u8 in ConnAck;
    0x25 RetainAvailable(u8) as u8 in ConnAck;
    0x26 User((&'a str, &'a str)) as pair in Connect | Will | ConnAck | Publish | Ack | Subscribe
        | Unsubscribe | Disconnect | Auth;
    0x27 MaximumPacketSize(u32) as u32 in Connect | ConnAck;
    0x28 WildcardSubscriptionAvailable(u8) as u8 in ConnAck;
    0x29 SubscriptionIdAvailable(u8) as u8 in ConnAck;
    0x2A SharedSubscriptionAvailable(u8) as u8 in ConnAck;
}

impl Property<'_> {
    /// Whether a broker acts on this property of a PUBLISH, and does not pass it on as it is.
    #[inline]
    pub fn is_per_hop(self) -> bool {
        matches!(self, Self::TopicAlias(_) | Self::MessageExpiry(_) | Self::SubscriptionId(_))
    }

    #[inline(always)]
    fn has_valid_value(self) -> bool {
        match self {
            Self::PayloadFormat(flag)
            | Self::RequestProblemInformation(flag)
            | Self::RequestResponseInformation(flag)
            | Self::MaximumQoS(flag)
            | Self::RetainAvailable(flag)
            | Self::WildcardSubscriptionAvailable(flag)
            | Self::SubscriptionIdAvailable(flag)
            | Self::SharedSubscriptionAvailable(flag) => flag <= 1,
            Self::SubscriptionId(number) | Self::MaximumPacketSize(number) => number > 0,
            Self::ReceiveMaximum(number) => number > 0,
            Self::ResponseTopic(topic) => !topic.is_empty() && !topic.contains(['+', '#']),
            _ => true,
        }
    }

    #[inline(always)]
    fn may_repeat_in(self, place: PropertyScope) -> bool {
        matches!(
            (self, place),
            (Self::User(_), _) | (Self::SubscriptionId(_), PropertyScope::Publish)
        )
    }
}

/// A well-formed sequence of properties, without its length prefix. Always empty for MQTT 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Properties<'a> {
    bytes: &'a [u8],
}

impl Default for Properties<'_> {
    #[inline]
    fn default() -> Self {
        Self::NONE
    }
}

impl<'a> Properties<'a> {
    /// No properties.
    // Not `&[]`, which dangles: an AVX-512 `memcpy` of no bytes from there takes over 100 ns.
    pub const NONE: Self = Self { bytes: [0].split_at(0).0 };

    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    #[inline]
    pub(crate) fn from_checked(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    /// Checks properties that every subscriber to a message could be sent as they are.
    pub fn of_message(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let properties = Self { bytes };
        properties.check(PropertyScope::Publish)?;
        match properties.iter_encoded().find(|(property, _)| property.is_per_hop()) {
            Some((_, encoded)) => Err(DecodeError::PropertyMisplaced(encoded.bytes[0])),
            None => Ok(properties),
        }
    }

    /// The encoded properties.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// Each property, in order.
    pub fn iter(self) -> impl Iterator<Item = Property<'a>> {
        self.iter_encoded().map(|(property, _)| property)
    }

    /// The Reason String, if there is one.
    pub(crate) fn reason_string(self) -> Option<&'a str> {
        self.iter().find_map(|property| match property {
            Property::ReasonString(text) => Some(text),
            _ => None,
        })
    }

    /// Each property, in order, with its own bytes.
    pub fn iter_encoded(self) -> impl Iterator<Item = (Property<'a>, Self)> {
        let mut reader = Reader::new(self.bytes);
        std::iter::from_fn(move || {
            let start = reader.rest();
            let property = Property::read(reader.u8().ok()?, &mut reader).ok()?;
            Some((property, Self { bytes: &start[..start.len() - reader.rest().len()] }))
        })
    }

    #[inline(always)]
    pub(super) fn decode(
        reader: &mut Reader<'a>,
        version: Version,
        place: PropertyScope,
    ) -> Result<Self, DecodeError> {
        let properties = Self::take_unchecked(reader, version)?;
        if !properties.is_empty() {
            properties.check(place)?;
        }
        Ok(properties)
    }

    /// Takes a block of properties, which the caller must then check.
    #[inline(always)]
    pub(super) fn take_unchecked(
        reader: &mut Reader<'a>,
        version: Version,
    ) -> Result<Self, DecodeError> {
        if !version.is_v5() {
            return Ok(Self::NONE);
        }
        let length = reader.varint()?;
        Ok(Self { bytes: reader.take(length as usize)? })
    }

    fn check(self, place: PropertyScope) -> Result<(), DecodeError> {
        self.check_each(place, |_, _| {})
    }

    /// Checks the properties in one pass, and shows `each` of them with its offset. A Content Type
    /// and a User Property are shown without their text.
    #[inline(always)]
    pub(super) fn check_each(
        self,
        place: PropertyScope,
        mut each: impl FnMut(Property<'a>, usize),
    ) -> Result<(), DecodeError> {
        let (mut reader, mut seen) = (Reader::new(self.bytes), 0u64);
        while let Ok(id) = reader.u8() {
            let at = self.bytes.len() - reader.rest().len() - 1;
            let property = match id {
                CONTENT_TYPE => reader.skip_string().map(|()| Property::ContentType(""))?,
                USER_PROPERTY => {
                    reader.skip_string()?;
                    reader.skip_string().map(|()| Property::User(("", "")))?
                }
                _ => Property::read(id, &mut reader)?,
            };
            if !property.may_stand_in(place) {
                return Err(DecodeError::PropertyMisplaced(id));
            } else if seen & 1 << id != 0 && !property.may_repeat_in(place) {
                return Err(DecodeError::PropertyRepeated(id));
            } else if !property.has_valid_value() {
                return Err(DecodeError::PropertyValue(id));
            }
            seen |= 1 << id;
            each(property, at);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn encoded_len(self, version: Version) -> usize {
        if version.is_v5() { writer::varint_len(self.bytes.len()) + self.bytes.len() } else { 0 }
    }

    #[inline]
    pub(super) fn encode(self, version: Version, out: &mut Vec<u8>) {
        if version.is_v5() {
            writer::varint(out, self.bytes.len() as u32);
            self.encode_bare(out);
        }
    }

    #[inline]
    pub(super) fn encode_bare(self, out: &mut Vec<u8>) {
        if !self.is_empty() {
            out.extend_from_slice(self.bytes);
        }
    }
}

/// Properties being put together for a packet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PropertyList(Vec<u8>);

impl PropertyList {
    /// Keeps the encoded properties that are valid in this scope, as far as they can be told apart.
    pub(super) fn valid_in(bytes: &[u8], place: PropertyScope) -> Self {
        let (mut reader, mut list, mut seen) = (Reader::new(bytes), Self::default(), 0u64);
        while let Ok(id) = reader.u8() {
            let value = reader;
            match Property::read(id, &mut reader) {
                Ok(it) if !it.may_stand_in(place) || !it.has_valid_value() => {}
                Ok(it) if seen & 1 << id != 0 && !it.may_repeat_in(place) => {}
                Ok(it) => {
                    list.push(it);
                    seen |= 1 << id;
                }
                // The reader has stopped after the name of a user property, or after its value.
                Err(DecodeError::Text) if id == USER_PROPERTY => {
                    reader = value;
                    if reader.binary().and_then(|_| reader.binary()).is_err() {
                        break;
                    }
                }
                Err(DecodeError::Text) => {}
                Err(_) => break,
            }
        }
        list
    }

    /// Adds one property.
    #[inline(always)]
    pub fn push(&mut self, property: Property<'_>) {
        property.write(&mut self.0);
    }

    /// Adds properties that are already encoded.
    #[inline]
    pub fn append(&mut self, properties: Properties<'_>) {
        properties.encode_bare(&mut self.0);
    }

    /// Empties the list and keeps its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The properties, as a packet holds them.
    #[inline]
    pub fn as_properties(&self) -> Properties<'_> {
        Properties { bytes: &self.0 }
    }
}

impl<'a> FromIterator<Property<'a>> for PropertyList {
    fn from_iter<I: IntoIterator<Item = Property<'a>>>(properties: I) -> Self {
        let mut list = Self::default();
        properties.into_iter().for_each(|property| list.push(property));
        list
    }
}
