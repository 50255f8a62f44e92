//! The field encodings of journal records: LEB128 numbers, and bytes behind their length.

use std::borrow::Cow;
use std::num::NonZeroU64;

use crate::codec::{PacketId, Properties, QoS};
use crate::shards::{ChannelId, ChannelKind, ShardId, ShardSet};
use crate::text;
use crate::time::{Date, Time};
use crate::topic::{TopicFilter, TopicName};

/// Names a session or a shared group in the journal, for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub NonZeroU64);

impl Key {
    /// In a shard's journal, the keys up to this one are those of the channels.
    pub(crate) const LAST_RESERVED: u64 = ChannelId::COUNT as u64;

    /// The key under which a channel's blocks are queued.
    pub(crate) fn of_channel(channel: ChannelId) -> Self {
        Self(NonZeroU64::MIN.saturating_add(channel.index() as u64))
    }

    /// The channel that has this key in a shard's journal.
    #[cfg(feature = "cluster")]
    pub(crate) fn channel(self) -> Option<ChannelId> {
        ChannelId::at(usize::try_from(self.0.get() - 1).ok()?)
    }
}

/// A value that can stand in a record. Reading checks all that the type promises.
pub(crate) trait Field<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(from: &mut &'a [u8]) -> Option<Self>;
}

impl Field<'_> for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn take(from: &mut &[u8]) -> Option<Self> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *from.split_off_first()?;
            value |= Self::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }

    #[inline]
    fn take(from: &mut &'a [u8]) -> Option<Self> {
        let len: usize = u64::take(from)?.try_into().ok()?;
        from.split_off(..len)
    }
}

/// Defines fields that are written as another.
macro_rules! written_as {
    ($($name:ty => $base:ty, |$value:ident| $put:expr, |$raw:ident| $take:expr;)+) => {$(
        impl<'a> Field<'a> for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                let $value = *self;
                <$base>::put(&$put, out);
            }

            #[inline]
            fn take(from: &mut &'a [u8]) -> Option<Self> {
                let $raw = <$base>::take(from)?;
                $take
            }
        }
    )+};
}

written_as! {
    u32 => u64, |number| number.into(), |number| number.try_into().ok();
    u16 => u64, |number| number.into(), |number| number.try_into().ok();
    bool => u64, |flag| flag.into(), |number| (number <= 1).then_some(number == 1);
    QoS => u64, |qos| qos as u64, |number| u8::try_from(number).ok()?.try_into().ok();
    PacketId => u16, |id| id.get(), |number| PacketId::new(number);
    Key => u64, |key| key.0.get(), |number| NonZeroU64::new(number).map(Key);
    ShardId => u16, |shard| shard.index() as u16, |number| ShardId::new(number.into());
    ShardSet => u64, |set| set.bits(), |bits| Some(ShardSet::from_bits(bits));
    ChannelId => u16, |channel| channel.index() as u16, |number| ChannelId::at(number.into());
    ChannelKind => bool, |kind| kind == ChannelKind::Filters, |flag| Some(ChannelKind::ALL[usize::from(flag)]);
    // "Never" is the usual value, so it wraps round to the shortest.
    Time => u64, |time| time.as_millis().wrapping_add(1), |number| Some(Time::from_millis(number.wrapping_sub(1)));
    Date => u64, |date| date.unix_millis(), |number| Date::from_unix_millis(number);
    &'a str => &'a [u8], |text| text.as_bytes(), |bytes| text::check(bytes).filter(|text| text.len() <= 0xFFFF);
    TopicName<'a> => &'a [u8], |name| name.as_bytes(), |bytes| TopicName::new(bytes).ok();
    TopicFilter<'a> => &'a [u8], |filter| filter.as_bytes(), |bytes| TopicFilter::new(bytes).ok();
    Properties<'a> => &'a [u8], |properties| properties.as_bytes(), |bytes| Properties::of_message(bytes).ok();
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    #[inline]
    fn take(from: &mut &'a [u8]) -> Option<Self> {
        if bool::take(from)? { T::take(from).map(Some) } else { Some(None) }
    }
}

/// Subscription identifiers.
impl<'a> Field<'a> for Cow<'a, [u32]> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|id| id.put(out));
    }

    #[inline]
    fn take(from: &mut &'a [u8]) -> Option<Self> {
        match u64::take(from)? {
            0 => Some(Cow::Borrowed(&[])),
            count => {
                (0..count).map(|_| u32::take(from).filter(|id| (1..1 << 28).contains(id))).collect()
            }
        }
    }
}

/// Counts.
impl<'a> Field<'a> for Cow<'a, [u64]> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|count| count.put(out));
    }

    fn take(from: &mut &'a [u8]) -> Option<Self> {
        (0..u64::take(from)?).map(|_| u64::take(from)).collect()
    }
}

/// Defines a struct's encoding: these fields, in this order.
macro_rules! fields {
    ($($name:ty { $($field:ident),+ })+) => {$(
        impl<'a> Field<'a> for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)+
            }

            #[inline]
            fn take(from: &mut &'a [u8]) -> Option<Self> {
                Some(Self { $($field: Field::take(from)?),+ })
            }
        }
    )+};
}
pub(crate) use fields;

/// Defines an enum whose encoding is a variant's tag in one byte, and then its fields in order.
///
/// A variant can end in `or TAG { FIELD: TYPE }`. That field is optional, and a value that has it
/// takes the second tag. A value without it thus keeps the encoding that older stores have.
macro_rules! tagged {
    (
        $(#[$about:meta])+ $vis:vis enum $enum:ident;
        $(
            $(#[$doc:meta])+ $tag:literal $name:ident { $($field:ident: $type:ty),+ }
            $(or $longer:literal { $extra:ident: $extra_type:ty })?
        )+
    ) => {
        $(#[$about])+
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each variant explains its fields")]
        $vis enum $enum<'a> {
            $($(#[$doc])+ $name { $($field: $type,)+ $($extra: Option<$extra_type>)? },)+
        }

        impl<'a> $enum<'a> {
            /// Appends the value to `out`.
            #[inline(always)]
            $vis fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field,)+ $($extra)? } => {
                        let tag = $tag;
                        $(let tag = if $extra.is_some() { $longer } else { tag };)?
                        out.push(tag);
                        $($field.put(out);)+
                        $($extra.iter().for_each(|it| it.put(out));)?
                    })+
                }
            }

            /// Takes a value off the front of `from`. `None` if there is no valid one.
            #[inline]
            $vis fn decode(from: &mut &'a [u8]) -> Option<Self> {
                let tag = *from.split_off_first()?;
                match tag {
                    $($tag $(| $longer)? => Some(Self::$name {
                        $($field: Field::take(from)?,)+
                        $($extra: if tag == $longer { Some(Field::take(from)?) } else { None })?
                    }),)+
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use tagged;
