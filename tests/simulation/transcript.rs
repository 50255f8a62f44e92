//! All that happens in a history, a line at a time.

use std::fmt;

use culex::codec::Packet;

use crate::model::number_in;
use crate::support::Got;

/// `None` if nobody will read it.
pub(crate) struct Transcript(pub(crate) Option<Vec<String>>);

impl Transcript {
    pub(crate) fn note(&mut self, millis: u64, what: fmt::Arguments<'_>) {
        if let Some(lines) = &mut self.0 {
            let line = format!("{millis:>8} {what}");
            println!("{line}");
            lines.push(line);
        }
    }
}

/// A packet, without its padding.
pub(crate) struct Brief<'a>(pub(crate) Packet<'a>);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        match self.0 {
            Packet::Publish(it) => {
                let (number, topic) = (number_in(it.payload), text(it.topic));
                write!(f, "#{} {topic} QoS {} ", number.unwrap_or(0), it.delivery.qos())?;
                write!(f, "{}, retain {}, {} bytes", it.delivery, it.retain, it.payload.len())?;
                it.properties.iter().try_for_each(|property| write!(f, ", {property:?}"))
            }
            Packet::Connect(it) => write!(f, "CONNECT, clean {}", it.clean_start),
            Packet::Subscribe(it) => it.filters().try_for_each(|(filter, options)| {
                write!(f, "SUBSCRIBE {} {} {options:?}", it.id, text(filter))
            }),
            Packet::Unsubscribe(it) => it
                .filters()
                .try_for_each(|filter| write!(f, "UNSUBSCRIBE {} {}", it.id, text(filter))),
            Packet::PingReq => write!(f, "PINGREQ"),
            packet => write!(f, "{:?}", Got::of(packet).0),
        }
    }
}
