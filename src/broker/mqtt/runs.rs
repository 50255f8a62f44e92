//! Recognising runs: PUBLISH packets that are taken many at a time.
//!
//! A run takes only packets that [`publish`](super::publish) would route and acknowledge with
//! nothing more to do. It stops at any other packet, valid or not, and leaves that to be handled
//! singly. So a rule is never enforced here. The same functions are asked, and a "no" ends the run.

use log::{Level, log_enabled};

use super::Handler;
use super::resolve::PublishSpace;
use crate::access::PublishFlags;
use crate::broker::base::run::{self, Run, RunFormat, RunMessage};
use crate::broker::base::{Policy, Settings};
use crate::broker::link::ConnectedClient;
use crate::broker::routing::{Router, RunLimit, rules};
use crate::codec::{Frame, HopProperties, PacketId, Publish, QoS, Version};
use crate::time::Time;
use crate::topic::TopicName;

/// What a packet must be like to join the runs of one client.
struct RunTemplate<'a> {
    first_byte: u8,
    format: RunFormat,
    client: ConnectedClient,
    is_mounted: bool,
    is_paced: bool,
    settings: &'a Settings,
    policy: &'a Policy,
}

impl RunTemplate<'_> {
    /// The packet at the start of `stream` and its size, if it is a valid one of this kind.
    #[inline(always)]
    fn decode<'s>(
        &self,
        stream: &'s [u8],
        version: Version,
    ) -> Option<(Publish<'s>, HopProperties, usize)> {
        if stream.first() != Some(&self.first_byte) {
            return None;
        }
        let frame = Frame::parse(stream).ok()??;
        let len = frame.bytes().len();
        let (publish, hop) = Publish::decode_for_broker(frame, version).ok()?;
        (frame.is_shortest() && len <= self.settings.max_packet_size).then_some((publish, hop, len))
    }

    /// Whether a message passes the rules that are checked for each.
    #[inline(always)]
    fn passes(&self, message: RunMessage<'_>, now: Time) -> bool {
        rules::check_limits(self.settings, self.policy, &message.to_message(self.format, now))
            .is_ok()
            && rules::check_payload(self.settings, message.payload).is_ok()
    }
}

/// A topic and an alias, as a packet has them.
type Named<'s> = (&'s [u8], Option<u16>);

/// The topics that are known to be permitted and to have the current run's route.
#[derive(Default)]
struct KnownTopics<'s> {
    last: Option<Named<'s>>,
    /// A bit for each of the first aliases. Giving an alias another topic inserts it anew.
    aliases: u128,
}

impl<'s> KnownTopics<'s> {
    #[inline(always)]
    fn contains(&self, named: Named<'_>) -> bool {
        match named {
            ([], Some(alias @ ..128)) => self.aliases >> alias & 1 != 0,
            _ => self.last == Some(named),
        }
    }

    #[inline(always)]
    fn insert(&mut self, named: Named<'s>) {
        self.last = Some(named);
        if let (_, Some(alias @ ..128)) = named {
            self.aliases |= 1 << alias;
        }
    }
}

impl<'a> Handler<'a> {
    /// Routes the publishes at the start of `stream` that can go as runs, and returns how many
    /// bytes they took. Under a rate limit, the caller has paid for the first.
    #[inline]
    pub(super) fn take_runs(&mut self, client: ConnectedClient, stream: &[u8]) -> usize {
        let Some(template) = self.run_template(client, stream) else { return 0 };
        let mut space = std::mem::take(&mut self.scratch.publish);
        let stream = &stream[..stream.len().min(run::MAX_BYTES)];
        let taken = match template.format.is_v5 || template.is_mounted {
            true => self.gather::<true>(&template, stream, &mut space),
            false => self.gather::<false>(&template, stream, &mut space),
        };
        self.scratch.publish = space;
        taken
    }

    /// Unless it `MAY_CHANGE`, a packet has no properties and no mount point. The loop for those is
    /// compiled by itself, and is the shorter for it.
    #[inline(never)]
    fn gather<const MAY_CHANGE: bool>(
        &mut self,
        template: &RunTemplate<'_>,
        stream: &[u8],
        space: &mut PublishSpace,
    ) -> usize {
        let (client, format, now) = (template.client, template.format, self.cx.now);
        let (mut start, mut end, mut limit) = (0, 0, RunLimit::default());
        let version = if MAY_CHANGE { client.version } else { Version::V311 };
        let is_mounted = MAY_CHANGE && template.is_mounted;
        let mut known = KnownTopics::default();
        while let Some((publish, hop, len)) = template.decode(&stream[end..], version) {
            let named = (publish.topic, hop.alias());
            let is_verbatim = hop.is_empty() && !is_mounted;
            let mount_point = is_mounted.then(|| self.sessions[client.session].mount());
            let resolved = match is_verbatim {
                true => Ok(publish),
                false => {
                    space.resolve(&mut self.cx, (client, mount_point.flatten()), (publish, hop))
                }
            };
            let Ok(publish) = resolved else { break };
            let is_new_topic = !known.contains(named);
            let topic = match is_new_topic {
                true => self.permitted_topic(template, publish.topic),
                false => Some(TopicName::from_checked(publish.topic)),
            };
            let Some(topic) = topic else { break };
            let Publish { properties, payload, delivery, .. } = publish;
            let message = RunMessage { topic, properties, payload, expiry: hop.expiry() };
            if !template.passes(message, now) {
                break;
            }
            if is_new_topic {
                let (cx, source) = (&mut self.cx, (client.session, topic));
                let continues = self.router.continues_run(cx, self.topics, self.sessions, source);
                // A look-up among many wildcards can take a turn's fuel, and find the same route.
                if !continues || cx.fuel.is_spent() {
                    self.end_run(template, &stream[start..end]);
                    (start, known) = (end, KnownTopics::default());
                    if self.cx.fuel.is_spent() || self.cx.connections.is_pressing() {
                        break;
                    }
                    self.router.begin_run(&mut self.cx, self.topics, self.sessions, source);
                }
                if start == end {
                    limit = self.router.run_limit(
                        &self.cx,
                        self.topics,
                        self.sessions,
                        client.session,
                        format,
                    );
                }
                known.insert(named);
            }
            // An alias or a mount point makes a message longer than its packet.
            let size = if is_verbatim { len } else { len + topic.as_bytes().len() };
            let rate_cost = (template.is_paced && end > 0).then_some(len);
            if !limit.admits(size) || !self.claim(template, delivery.id(), rate_cost) {
                break;
            }
            end += len;
            self.scratch.run.push(&stream[start..end], message, delivery.id(), is_verbatim);
        }
        self.end_run(template, &stream[start..end]);
        end
    }

    /// `None` if this client's next publish needs more than routing, whatever it holds.
    #[inline]
    fn run_template(&self, client: ConnectedClient, stream: &[u8]) -> Option<RunTemplate<'a>> {
        let (cx, first_byte) = (&self.cx, *stream.first()?);
        let (qos, retain) = Publish::first_transmission(first_byte)?;
        let connection = &cx.connections[client.connection];
        let must_wait = || connection.inbound().held() > 0 || connection.is_at_receive_maximum();
        let is_unusual = qos > QoS::AtMostOnce && must_wait()
            || !Router::takes_runs(cx, self.sessions, client.session, qos)
            || cx.tracer.follows(client.connection)
            || log_enabled!(Level::Debug);
        (!is_unusual).then(|| RunTemplate {
            first_byte,
            format: RunFormat { is_v5: client.version.is_v5(), qos, retain },
            client,
            is_mounted: cx.listeners.are_restricted()
                && self.sessions[client.session].mount().is_some(),
            is_paced: cx.settings.limits_rates(),
            settings: cx.settings,
            policy: &cx.listeners[connection.listener()].policy,
        })
    }

    /// The topic, if it is valid, the client may write to it, and no trace follows it.
    #[inline(always)]
    fn permitted_topic<'t>(
        &self,
        &RunTemplate { client, format: RunFormat { qos, retain, .. }, .. }: &RunTemplate<'_>,
        topic: &'t [u8],
    ) -> Option<TopicName<'t>> {
        let name = TopicName::new(topic).ok()?;
        // Without any ACL this spares reading the session.
        let access =
            self.cx.listeners.are_restricted().then(|| self.sessions[client.session].access());
        let is_allowed =
            rules::check_topic(access.flatten(), name, PublishFlags { qos, retain }).is_ok();
        (is_allowed && !self.cx.tracer.follows_topic(name)).then_some(name)
    }

    /// Takes the steps for a packet that cannot be undone, if all of them can be taken: it
    /// remembers a QoS 2 id, and counts a packet of the size `rate_cost` against the client's
    /// rates.
    #[inline(always)]
    fn claim(
        &mut self,
        template: &RunTemplate<'_>,
        id: Option<PacketId>,
        rate_cost: Option<usize>,
    ) -> bool {
        let (cx, client) = (&mut self.cx, template.client);
        let qos2_id = id.filter(|_| template.format.qos == QoS::ExactlyOnce);
        let is_refused = |id| {
            cx.connections[client.connection].is_at_receive_maximum()
                || self.sessions[client.session].has_received(id)
        };
        if qos2_id.is_some_and(is_refused)
            || rate_cost.is_some_and(|len| {
                cx.connections.spend_rate(client.connection, len, cx.settings, cx.now).is_err()
            })
        {
            return false;
        }
        qos2_id.into_iter().for_each(|id| self.sessions.receive_qos2(cx, client, id));
        true
    }

    /// Routes the packets that have been gathered, which are `input`.
    #[inline]
    fn end_run(&mut self, template: &RunTemplate<'_>, input: &[u8]) {
        if input.is_empty() {
            return;
        }
        let (cx, mut run) = (&mut self.cx, Run::new(input, template.format, &mut self.scratch.run));
        cx.counters.received.add_publishes(template.format.qos, run.len());
        cx.counters.payload_received += run.payload_bytes() as u64;
        cx.fuel.spend(run.len());
        cx.fuel.spend_bytes(input.len() - run.payload_bytes());
        self.router.publish_run(cx, self.topics, self.sessions, template.client, &mut run);
    }
}
