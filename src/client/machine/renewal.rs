//! Logging in with a token, and renewing that login by AUTH before the token ends.

use std::time::{Duration, Instant};

use super::handshake::{authentication_method, authentication_properties};
use super::{LinkPhase, Machine, News};
use crate::client::{Error, Status, Token};
use crate::codec::{Packet, ReasonCode, Verdict};

/// The least time between two requests for a token. A source may keep giving the same one.
const MIN_WAIT: Duration = Duration::from_secs(1);
/// The longest wait after a source has failed.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(30);

/// How far the renewal of the present link's login has come.
#[derive(Clone, Copy)]
pub(super) enum Renewal {
    Never,
    /// The login lasts until `ends`, and a token is to be asked for `at` this time.
    Due {
        at: Instant,
        ends: Instant,
    },
    AwaitingToken {
        ends: Instant,
    },
    /// AUTH has been sent, with a token that lasts until `ends` if that is known.
    AwaitingAuth {
        ends: Option<Instant>,
    },
}

impl Renewal {
    fn before(ends: Option<Instant>, now: Instant) -> Self {
        let due = |ends| Self::Due { at: now + MIN_WAIT.max((ends - now) / 4 * 3), ends };
        ends.map_or(Self::Never, due)
    }
}

impl<T> Machine<T> {
    /// Whether the driver is to get a token from the options' source, for
    /// [`take_token`](Self::take_token).
    pub fn wants_token(&self) -> bool {
        match self.phase {
            LinkPhase::AwaitingToken { .. } => true,
            LinkPhase::Open(_) => matches!(self.renewal, Renewal::AwaitingToken { .. }),
            _ => false,
        }
    }

    /// Takes a token, or the reason why there is none. One that is no longer wanted is dropped.
    pub fn take_token(&mut self, outcome: Result<Token, Error>, now: Instant) {
        let outcome = outcome.and_then(|token| match token.bytes.len() {
            1..=0xFFFF => Ok((token.lifetime.and_then(|it| now.checked_add(it)), token.bytes)),
            _ => Err(Error::token("it must have from 1 to 65,535 bytes")),
        });
        match (&self.phase, self.renewal, outcome) {
            (LinkPhase::AwaitingToken { .. }, _, Ok((ends, token))) => {
                let can_renew = authentication_method(&self.options).is_some();
                self.renewal = Renewal::before(ends.filter(|_| can_renew), now);
                self.token = Some(token);
                self.connect(now);
            }
            (LinkPhase::AwaitingToken { .. }, _, Err(cause)) => self.link_down(cause, now),
            (LinkPhase::Open(_), Renewal::AwaitingToken { .. }, Ok((ends, token))) => {
                let properties = authentication_properties(&self.options, &token);
                let (code, properties) = (ReasonCode::Reauthenticate, properties.as_properties());
                self.send(Packet::Auth(Verdict { code, properties }));
                self.renewal = Renewal::AwaitingAuth { ends };
            }
            (LinkPhase::Open(_), Renewal::AwaitingToken { ends }, Err(cause)) => {
                let retry_in = ((ends - now) / 4).clamp(MIN_WAIT, MAX_RETRY_WAIT);
                self.renewal = Renewal::Due { at: now + retry_in, ends };
                self.news.push_back(News::Status(Status::NotRenewed { cause, retry_in }));
            }
            _ => {}
        }
    }

    /// Takes the broker's AUTH. A broker that refuses a token sends DISCONNECT instead.
    pub(super) fn renewed(&mut self, code: ReasonCode, now: Instant) -> Result<(), Error> {
        let (Renewal::AwaitingAuth { ends }, ReasonCode::Success) = (self.renewal, code) else {
            return Err(Error::protocol("unexpected AUTH"));
        };
        self.renewal = Renewal::before(ends, now);
        self.news.push_back(News::Status(Status::Renewed));
        Ok(())
    }

    pub(super) fn renewal_deadline(&self) -> Option<Instant> {
        let Renewal::Due { at, .. } = self.renewal else { return None };
        self.is_connected().then_some(at)
    }

    pub(super) fn tick_renewal(&mut self, now: Instant) {
        if let Renewal::Due { at, ends } = self.renewal
            && at <= now
        {
            self.renewal = Renewal::AwaitingToken { ends };
        }
    }
}
