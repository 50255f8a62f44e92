//! Taking TLS handshakes to the workers and back.
//!
//! ```text
//! readable → queue → read → worker → write, and any MQTT to the broker
//!            └── the connection's clock stands ──┘
//! ```
//!
//! A stream is read only when a worker will soon be free. Until then its input stays in the kernel,
//! where it takes nothing of `input_budget`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use log::error;
use mio::{Token, Waker};

use super::acceptors::Acceptors;
use super::filters::HandshakeJob;
use super::intake;
use super::jobs::{Jobs, Outcome};
use super::stream::{ClientStream, InputState, ReadBuffers, Step};
use super::streams::ClientStreams;
use super::workers::{Kind, Workers};
use crate::broker::{Broker, ConnectionHandle};

/// How many steps are handed out for each worker. They must keep it busy through a long turn of the
/// loop, and a newcomer waits for them all.
const STEPS_PER_WORKER: usize = 32;
/// How long taking steps back may go on in one turn, and then how long handing them out may.
const SLICE: Duration = Duration::from_micros(500);

pub(super) struct Handshakes {
    jobs: Jobs<HandshakeJob>,
    most_outstanding: usize,
    /// Whether the last slice ended before all finished steps had been taken back.
    is_behind: bool,
}

impl Handshakes {
    pub(super) fn new(workers: Workers, waker: Arc<Waker>) -> Self {
        let most_outstanding = workers.per_kind() * STEPS_PER_WORKER;
        Self {
            jobs: Jobs::new(workers, Kind::Handshake, waker),
            most_outstanding,
            is_behind: false,
        }
    }

    /// Whether any handshake waits for the broker.
    #[inline]
    pub(super) fn is_busy(&self, streams: &ClientStreams) -> bool {
        self.jobs.outstanding() > 0 || streams.has_queued_handshakes()
    }

    /// Whether there is work for which no worker will wake the loop.
    #[inline]
    pub(super) fn is_due(&self, streams: &ClientStreams) -> bool {
        self.is_behind || streams.has_queued_handshakes() && self.has_room()
    }

    fn has_room(&self) -> bool {
        self.jobs.outstanding() < self.most_outstanding
    }

    #[inline(never)]
    pub(super) fn turn(
        &mut self,
        acceptors: &Acceptors,
        streams: &mut ClientStreams,
        buffers: &mut ReadBuffers,
        broker: &mut Broker,
    ) {
        let mut turn = Turn { acceptors, streams, buffers, broker };
        let start = Instant::now();
        self.is_behind = false;
        while !self.is_behind
            && let Some((token, outcome)) = self.jobs.next_outcome()
        {
            turn.finish_step(token, outcome);
            self.is_behind = self.jobs.outstanding() > 0 && start.elapsed() >= SLICE;
        }
        let start = Instant::now();
        while self.has_room()
            && start.elapsed() < SLICE
            && let Some(token) = turn.streams.next_handshake()
        {
            turn.begin_step(token, &mut self.jobs);
        }
    }
}

/// What the steps of one turn borrow from the loop.
struct Turn<'a> {
    acceptors: &'a Acceptors,
    streams: &'a mut ClientStreams,
    buffers: &'a mut ReadBuffers,
    broker: &'a mut Broker,
}

impl Turn<'_> {
    fn begin_step(&mut self, token: Token, jobs: &mut Jobs<HandshakeJob>) {
        let Some((stream, connection)) = waiting(self.streams, token) else { return };
        if !still_passes(stream, connection, self.acceptors, self.broker) {
            return;
        }
        match stream.begin_step(self.buffers, self.broker) {
            Step::ForWorker(claim, job) => jobs.submit(token, claim, job),
            Step::Done(received) => {
                stream.input = InputState::Wanted;
                self.broker.resume_clock(connection);
                intake::deliver(token, received, Some(connection), self.streams, self.broker);
            }
        }
    }

    fn finish_step(&mut self, token: Token, outcome: Outcome<HandshakeJob>) {
        let Some((stream, connection)) = waiting(self.streams, token) else { return };
        let Outcome::Done(job) = outcome else {
            error!("A connection is closed, because its TLS handshake has met an internal error.");
            return self.broker.lost(connection);
        };
        self.broker.resume_clock(connection);
        stream.input = InputState::Wanted;
        let bytes = stream.finish_step(job, self.buffers);
        // A reload or a renewal could not judge the session while it was away.
        if still_passes(stream, connection, self.acceptors, self.broker) {
            let received = stream.report(bytes, connection, self.broker);
            intake::deliver(token, received, Some(connection), self.streams, self.broker);
        }
    }
}

/// The stream, unless it has been closed or expelled since it was queued.
fn waiting(
    streams: &mut ClientStreams,
    token: Token,
) -> Option<(&mut ClientStream, ConnectionHandle)> {
    let stream = streams.get_mut(token).filter(|it| it.input == InputState::Handshaking)?;
    stream.connection.map(|connection| (stream, connection))
}

/// Has the broker close a connection that does not pass its listener's present files.
fn still_passes(
    stream: &mut ClientStream,
    connection: ConnectionHandle,
    acceptors: &Acceptors,
    broker: &mut Broker,
) -> bool {
    let passes = stream.listener.is_some_and(|it| stream.passes(acceptors.transport(it.get())));
    if !passes {
        stream.input = InputState::Expelled;
        broker.distrust(connection);
    }
    passes
}
