//! SUBSCRIBE and UNSUBSCRIBE.

use super::resolve::mount;
use super::{Handler, reply};
use crate::broker::base::CloseReason;
use crate::broker::link::ConnectedClient;
use crate::broker::sessions::{DURABLE_NAME, Terms};
use crate::broker::topics::GrantedOptions;
use crate::codec::{
    Frame, Packet, Properties, Property, ReasonCode, SubAck, Subscribe, Unsubscribe,
};
use crate::topic::{Subscription, TopicFilter};

impl Handler<'_> {
    /// Announces the filters of the SUBSCRIBE that starts `stream`, and returns whether it has to
    /// wait until the other shards have stored them. If so, the SUBSCRIBE packets that follow it
    /// share the wait.
    #[inline(never)]
    pub(super) fn awaits_peers(&mut self, client: ConnectedClient, mut stream: &[u8]) -> bool {
        let mut awaited = None;
        while let Ok(Some(frame)) = Frame::parse(stream)
            && let Ok(Packet::Subscribe(request)) = Packet::decode(frame, client.version)
        {
            for (entry, options) in request.filters() {
                let number = self.with_entry(client, entry, |this, subscription| {
                    let Self { cx, topics, sessions, .. } = this;
                    let listener = &cx.listeners[cx.connections[client.connection].listener()];
                    let qos = options.qos.min(listener.policy.max_qos);
                    let access = sessions[client.session].access();
                    let would_pass = access.is_none_or(|it| it.may_subscribe(subscription, qos))
                        && sessions
                            .check_subscription(cx, topics, client.session, subscription)
                            .is_ok();
                    would_pass.then(|| sessions.announce(cx, subscription, qos))?
                });
                awaited = awaited.max(number.ok().flatten());
            }
            stream = &stream[frame.bytes().len()..];
            if awaited.is_none() || self.cx.fuel.is_spent() {
                break;
            }
        }
        let wait =
            |&it: &u64| self.sessions.await_announcement(&mut self.cx, client.connection, it);
        awaited.inspect(wait).is_some()
    }

    pub(super) fn handle_subscribe(
        &mut self,
        client: ConnectedClient,
        request: Subscribe<'_>,
    ) -> Result<(), CloseReason> {
        // A faulty entry ends the connection, and must not leave the others in a persistent
        // session.
        for (entry, options) in request.filters() {
            if self.with_entry(client, entry, |_, it| it.group.is_some())? && options.no_local {
                return Err(CloseReason::Protocol("a shared subscription cannot be No Local"));
            }
        }
        let id = request.properties.iter().find_map(|property| match property {
            Property::SubscriptionId(id) => Some(id),
            _ => None,
        });
        let connection = &self.cx.connections[client.connection];
        let name = request.properties.iter().find_map(|property| match property {
            Property::User((DURABLE_NAME, name)) if connection.speaks_stomp() => Some(name),
            _ => None,
        });
        let (max_qos, is_bridge) =
            (self.cx.listeners[connection.listener()].policy.max_qos, connection.is_bridge());

        let (mut codes, mut refusal) = (Vec::new(), None);
        for (entry, options) in request.filters() {
            let granted = GrantedOptions {
                qos: options.qos.min(max_qos),
                no_local: options.no_local || is_bridge,
                retain_as_published: options.retain_as_published || is_bridge,
                id,
            };
            let added = self.with_entry(client, entry, |this, subscription| {
                let Self { cx, topics, sessions, .. } = this;
                let (access, qos) = (sessions[client.session].access(), granted.qos);
                let terms = Terms { granted, retain_handling: options.retain_handling, name };
                cx.fuel.spend(1);
                (access.is_none_or(|access| access.may_subscribe(subscription, qos)))
                    .then(|| sessions.subscribe(cx, topics, client, subscription, terms))
            })?;
            codes.push(match added {
                None => ReasonCode::NotAuthorized,
                Some(Err(_)) => ReasonCode::QuotaExceeded,
                Some(Ok(())) => ReasonCode::granted(granted.qos),
            } as u8);
            refusal = refusal.or(added.and_then(Result::err));
        }

        let suback =
            Packet::SubAck(SubAck { id: request.id, properties: Properties::NONE, codes: &codes });
        match refusal {
            None => reply::send(&mut self.cx, client.connection, &suback)?,
            Some(why) => {
                reply::send_explained(&mut self.cx, client.connection, suback, &why.to_string())?
            }
        }
        self.sessions.serve_now(&mut self.cx, self.topics, client.session);
        Ok(())
    }

    pub(super) fn handle_unsubscribe(
        &mut self,
        client: ConnectedClient,
        request: Unsubscribe<'_>,
    ) -> Result<(), CloseReason> {
        for entry in request.filters() {
            self.with_entry(client, entry, |_, _| ())?;
        }
        let mut codes = Vec::new();
        for entry in request.filters() {
            let existed = self.with_entry(client, entry, |this, subscription| {
                let Self { cx, topics, sessions, .. } = this;
                let access = sessions[client.session].access();
                (access.is_none_or(|access| access.may_unsubscribe(subscription)))
                    .then(|| sessions.unsubscribe(cx, topics, client, subscription))
            })?;
            codes.push(match existed {
                None => ReasonCode::NotAuthorized,
                Some(false) => ReasonCode::NoSubscriptionExisted,
                Some(true) => ReasonCode::Success,
            } as u8);
        }
        let unsuback = SubAck { id: request.id, properties: Properties::NONE, codes: &codes };
        reply::send(&mut self.cx, client.connection, &Packet::UnsubAck(unsuback))
    }

    /// Calls `then` with an entry of a SUBSCRIBE or UNSUBSCRIBE under the client's mount point, if
    /// the entry is valid.
    fn with_entry<T>(
        &mut self,
        client: ConnectedClient,
        entry: &[u8],
        then: impl FnOnce(&mut Self, Subscription<'_>) -> T,
    ) -> Result<T, CloseReason> {
        let Subscription { group, filter } = Subscription::new(entry)?;
        let mount_point = self.sessions[client.session].mount();
        let mounted = mount(mount_point, filter.as_bytes());
        let unfit =
            |_| CloseReason::Protocol("the filter cannot follow this listener's mount_point");
        let filter =
            if mount_point.is_some() { TopicFilter::new(&mounted).map_err(unfit)? } else { filter };
        let depth = self.cx.settings.max_topic_depth;
        if filter.depth() > depth {
            return Err(CloseReason::TooDeep(depth));
        }
        Ok(then(self, Subscription { group, filter }))
    }
}
