//! `culex sub`.

use std::num::NonZeroU64;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clap::ValueEnum;

use super::connection::{self, ConnectionFlags};
use super::outcomes::PublishOutcomes;
use super::output::{MessagePrinter, OutputFlags};
use super::session::{OnInterrupt, RECONNECT, ToolSession};
use super::{Error, exec};
use crate::client::{Event, Message, Outcome, Receipt, Received, RetainHandling, Subscription};
use crate::codec::{QoS, Version};
use crate::topic::text_matches;

/// The most messages to take, write and acknowledge at once.
const BATCH: usize = 1024;
const SECOND: Duration = Duration::from_secs(1);
/// Room to clear about a million retained messages, should the broker send them all first.
const QUEUE_LIMIT: usize = 256 * 1024 * 1024;

#[derive(clap::Args)]
pub(in crate::cli) struct Sub {
    /// A filter to subscribe to; may be repeated
    #[arg(short, long, value_name = "FILTER", value_parser = connection::filter)]
    #[arg(required_unless_present = "unsubscribe")]
    topic: Vec<String>,
    /// A filter to unsubscribe from; may be repeated
    #[arg(short = 'U', long, value_name = "FILTER", value_parser = connection::filter)]
    unsubscribe: Vec<String>,
    /// Exit once the broker has answered the subscriptions
    #[arg(short = 'E')]
    exit_when_subscribed: bool,
    /// Keep the publisher's retain flag on live messages (MQTT 5)
    #[arg(long)]
    retain_as_published: bool,
    /// When the broker is to send retained messages (MQTT 5)
    #[arg(long, value_name = "WHEN", default_value = "always")]
    retain_handling: RetainHandlingFlag,
    #[command(flatten)]
    choice: SelectionFlags,
    /// Run this shell command for each message, with the payload as its input and the topic in
    /// MQTT_TOPIC. The message is acknowledged once the command has succeeded
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["watch", "message_rate"])]
    exec: Option<String>,
    /// Keep each topic on a line of its own
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum RetainHandlingFlag {
    Always,
    New,
    Never,
}

/// Which messages are printed, and which is the last.
#[derive(Clone, clap::Args)]
struct SelectionFlags {
    /// Do not print the topics that match this filter; may be repeated
    #[arg(short = 'T', long, value_name = "FILTER", value_parser = connection::filter)]
    filter_out: Vec<String>,
    /// Exit after this many messages
    #[arg(short = 'C')]
    count: Option<NonZeroU64>,
    /// Exit at the first message that is not retained
    #[arg(long, conflicts_with = "no_retained")]
    retained_only: bool,
    /// Clear each retained message that is printed
    #[arg(long)]
    remove_retained: bool,
    /// Print about this share of the messages
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    random_filter: Option<f64>,
    /// Print only how many messages arrive each second
    #[arg(long)]
    message_rate: bool,
}

impl Sub {
    pub(in crate::cli) fn run(&self) -> Result<ExitCode, Error> {
        let (mut options, given) = self.connection.options(Version::V311)?;
        let ends_at_once = options.version.is_v5() && options.session_expiry.is_zero();
        let is_resumed = !options.clean_start && !ends_at_once && self.connection.has_id();
        if self.exec.is_some() && (self.connection.qos == QoS::AtMostOnce || !is_resumed) {
            return Err(Error::usage(
                "--exec needs -q 1 or -q 2, -c with -i, and no -x 0, or the broker would keep nothing for it",
            ));
        }
        (options.reconnect, options.queue_limit) = (Some(RECONNECT), QUEUE_LIMIT);
        let subscription = |filter| Subscription {
            retain_as_published: self.retain_as_published,
            retain_handling: match self.retain_handling {
                RetainHandlingFlag::Always => RetainHandling::Always,
                RetainHandlingFlag::New => RetainHandling::IfNew,
                RetainHandlingFlag::Never => RetainHandling::Never,
            },
            id: given.subscription_id,
            ..Subscription::new(filter).qos(self.connection.qos)
        };
        let wanted: Vec<_> = self.topic.iter().map(subscription).collect();
        let (unwanted, exits) = (self.unsubscribe.clone(), self.exit_when_subscribed);
        let removals = Arc::new(Mutex::new(PublishOutcomes::default()));
        let reader = MessageReader {
            choice: self.choice.clone(),
            no_retained: self.output.no_retained,
            printer: self.output.printer(self.watch && !self.choice.message_rate)?,
            exec: self.exec.clone(),
            to_clear: Vec::new(),
            removals: Arc::clone(&removals),
            count: 0,
        };
        let (session, exit) = ToolSession::run(
            options,
            self.connection.quiet,
            OnInterrupt::Leaves(self.output.limit()),
            move |session| {
                let wanted = wanted.into_iter().map(|it| session.client.subscribe(it)).collect();
                let unwanted =
                    unwanted.into_iter().map(|it| session.client.unsubscribe(it)).collect();
                // A SUBACK may be behind any number of messages, so they are read meanwhile.
                session.spawn(move |session| await_answers(session, wanted, unwanted, exits))?;
                reader.run(session)
            },
        )?;
        let failure = removals.lock().unwrap_or_else(PoisonError::into_inner).report(&session);
        let code = session.conclude(exit);
        Ok(failure.unwrap_or(code))
    }
}

fn await_answers(
    session: &ToolSession,
    wanted: Vec<Receipt>,
    unwanted: Vec<Receipt>,
    exits: bool,
) -> Result<(), Error> {
    for outcome in wanted.iter().chain(&unwanted).map(Receipt::wait) {
        if let Outcome::NeverSent(why) = outcome {
            return Err(Error::Denied(format!("cannot subscribe: {why}")));
        }
    }
    let is_denied = |receipt: &Receipt| matches!(receipt.wait(), Outcome::Rejected(_));
    if !wanted.is_empty() && wanted.iter().all(is_denied) {
        session.say("All subscription requests were denied.");
        session.finish();
    } else if exits {
        session.finish();
    }
    Ok(())
}

struct MessageReader {
    choice: SelectionFlags,
    no_retained: bool,
    printer: MessagePrinter,
    /// The command that takes the printer's place.
    exec: Option<String>,
    /// The topics whose retained messages have been printed and are still to be cleared.
    to_clear: Vec<String>,
    removals: Arc<Mutex<PublishOutcomes>>,
    /// The messages so far or, with `--message-rate`, in this second.
    count: u64,
}

impl MessageReader {
    fn run(mut self, session: &ToolSession) -> Result<(), Error> {
        let mut next_rate = self.choice.message_rate.then(|| Instant::now() + SECOND);
        loop {
            let wait = next_rate.map_or(Duration::MAX, |at| at - Instant::now());
            // Each success is acknowledged at once, so that a kill repeats few commands.
            let most = if self.exec.is_some() { 1 } else { BATCH };
            let events = session.client.next_events(wait, most);
            let Some(step) = session.step() else { return Ok(()) };
            if let Some(at) = next_rate.as_mut().filter(|at| **at <= Instant::now()) {
                *at += SECOND;
                self.printer.line(format_args!("{} msgs/s", std::mem::take(&mut self.count)));
            }
            let mut taken = Vec::with_capacity(events.len());
            let is_over = self.take(session, events, &mut taken);
            self.printer.flush()?;
            session.client.ack_all(&taken);
            self.remove_retained(session);
            drop(step);
            if is_over? {
                while self.removals().is_waiting() {
                    // The answers may be behind more messages, which stay with the broker.
                    session.client.next_events(Duration::from_millis(1), BATCH);
                }
                session.finish();
                return Ok(());
            }
        }
    }

    /// Returns whether the run is over. What is not `taken` stays with the broker.
    fn take(
        &mut self,
        session: &ToolSession,
        events: Vec<Event>,
        taken: &mut Vec<Received>,
    ) -> Result<bool, Error> {
        for event in events {
            let message = match event {
                Event::Message(message) => message,
                Event::Status(status) => {
                    session.follow(status)?;
                    continue;
                }
            };
            if self.choice.message_rate {
                self.count += 1;
            } else if self.choice.retained_only && !message.retain {
                return Ok(true);
            } else if self.wants(&message) {
                self.count += 1;
                if self.choice.random_filter.is_none_or(draw) {
                    match &self.exec {
                        None => self.printer.print(&message, session),
                        Some(command) if exec::run_until_success(command, &message, session) => {}
                        Some(_) => return Ok(false),
                    }
                    // With --retain-as-published, each removal comes back as an empty retained
                    // message.
                    if self.choice.remove_retained && message.retain && !message.payload.is_empty()
                    {
                        self.to_clear.push(message.topic.clone());
                    }
                }
            }
            taken.push(message);
            if !self.choice.message_rate
                && self.choice.count.is_some_and(|it| it.get() == self.count)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn wants(&self, message: &Message) -> bool {
        !(self.no_retained && message.retain
            || self.choice.filter_out.iter().any(|it| text_matches(it, &message.topic)))
    }

    /// Only a message that has been written out is cleared. This must not wait for the broker,
    /// whose answers are behind messages that only this thread takes.
    fn remove_retained(&mut self, session: &ToolSession) {
        for topic in std::mem::take(&mut self.to_clear) {
            self.removals().offer(session, Message::new(topic, []).retained());
        }
    }

    fn removals(&self) -> MutexGuard<'_, PublishOutcomes> {
        self.removals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn draw(share: f64) -> bool {
    f64::from(getrandom::u32().unwrap_or(0)) <= share * f64::from(u32::MAX)
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.parse::<f64>().ok().filter(|it| *it > 0.0 && *it <= 100.0);
    percent.map(|it| it / 100.0).ok_or("it must be above 0, and at most 100")
}
