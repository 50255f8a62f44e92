//! When a heart-beat is due, and when a client has been silent for too long.

use std::time::Duration;

use super::fault::Fault;
use super::frame::{Frame, invalid_header};
use crate::time::Time;

/// The shortest interval that is agreed to.
const SHORTEST: Duration = Duration::from_secs(1);

/// The agreed intervals, and their timers. The timers stand until [`start`](Self::start).
pub(super) struct HeartBeats {
    outgoing: Option<Duration>,
    incoming: Option<Duration>,
    /// When the output is next looked at, and whether there has been any since the last look.
    next_look: Time,
    has_sent: bool,
    last_heard: Time,
}

impl HeartBeats {
    pub(super) const NONE: Self = Self {
        outgoing: None,
        incoming: None,
        next_look: Time::NEVER,
        has_sent: false,
        last_heard: Time::NEVER,
    };

    /// Agrees to what a CONNECT offers and asks for.
    pub(super) fn agree(connect: &Frame<'_>) -> Result<Self, Fault> {
        let value = connect.get("heart-beat").unwrap_or("0,0");
        let interval = |millis: &str| {
            let interval = Duration::from_millis(millis.trim().parse::<u32>().ok()?.into());
            Some((!interval.is_zero()).then(|| interval.max(SHORTEST)))
        };
        let both = value.split_once(',').and_then(|(its, ours)| interval(its).zip(interval(ours)));
        let (incoming, outgoing) = both.ok_or_else(|| invalid_header("heart-beat", value))?;
        Ok(Self { outgoing, incoming, ..Self::NONE })
    }

    /// The `heart-beat` header of the CONNECTED.
    pub(super) fn header(&self) -> String {
        let [outgoing, incoming] = [self.outgoing, self.incoming].map(Option::unwrap_or_default);
        format!("{},{}", outgoing.as_millis(), incoming.as_millis())
    }

    /// The Keep Alive to name to the broker. The broker's own timeout then comes after this one.
    pub(super) fn keep_alive(&self) -> u16 {
        let seconds = self.longest_silence().unwrap_or_default().as_millis().div_ceil(1000);
        seconds.try_into().unwrap_or(0)
    }

    pub(super) fn start(&mut self, now: Time) {
        self.last_heard = now;
        self.schedule_look(now);
    }

    pub(super) fn note_heard(&mut self, now: Time) {
        if self.last_heard != Time::NEVER {
            self.last_heard = now;
        }
    }

    pub(super) fn note_sent(&mut self) {
        self.has_sent = true;
    }

    pub(super) fn is_silent(&self, now: Time) -> bool {
        self.silence_ends() <= now
    }

    /// Whether a heart-beat must be sent now.
    pub(super) fn take_due(&mut self, now: Time) -> bool {
        if now < self.next_look {
            return false;
        }
        self.schedule_look(now);
        !std::mem::take(&mut self.has_sent)
    }

    pub(super) fn deadline(&self) -> Time {
        self.next_look.min(self.silence_ends())
    }

    /// Output moves no timer, so a pause can last from one look to the second after it. Two looks
    /// therefore take less than an interval.
    fn schedule_look(&mut self, now: Time) {
        self.next_look = self.outgoing.map_or(Time::NEVER, |interval| now + interval * 2 / 5);
    }

    fn longest_silence(&self) -> Option<Duration> {
        self.incoming.map(|interval| interval * 2)
    }

    fn silence_ends(&self) -> Time {
        self.longest_silence().map_or(Time::NEVER, |silence| self.last_heard + silence)
    }
}
