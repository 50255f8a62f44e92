//! SUBSCRIBE and UNSUBSCRIBE.

use log::{debug, warn};

use super::{Client, publish, reply};
use crate::broker::close::Close;
use crate::broker::flow::drain;
use crate::broker::fuel::Fuel;
use crate::broker::subscriptions::{Grant, Holder};
use crate::broker::{Broker, reaper};
use crate::codec::{
    Packet, Properties, Property, ReasonCode, RetainHandling, SubAck, Subscribe, Unsubscribe,
};
use crate::topic::{Subscription, TopicFilter};

pub(super) fn subscribe(
    broker: &mut Broker,
    client: Client,
    request: Subscribe<'_>,
) -> Result<(), Close> {
    // A faulty entry ends the connection, and must not leave the others in a lasting session.
    for (filter, options) in request.filters() {
        if checked(broker, client, filter, |_, it| it.group.is_some())? && options.no_local {
            return Err(Close::Protocol("a shared subscription cannot be No Local"));
        }
    }
    let id = request.properties.iter().find_map(|property| match property {
        Property::SubscriptionId(id) => Some(id),
        _ => None,
    });
    let connection = &broker.hub.connections[client.connection];
    let (max_qos, bridge) = (broker.hub.realms[connection.realm].policy.max_qos, connection.bridge);

    let (mut codes, mut refusal) = (Vec::new(), None);
    for (filter, options) in request.filters() {
        let grant = Grant {
            qos: options.qos.min(max_qos),
            no_local: options.no_local || bridge,
            retain_as_published: options.retain_as_published || bridge,
            id,
        };
        let added = checked(broker, client, filter, |broker, subscription| {
            add(broker, client, subscription, grant, options.retain_handling)
        })?;
        codes.push(
            added.map_or(ReasonCode::QuotaExceeded, |()| ReasonCode::granted(grant.qos)) as u8
        );
        refusal = refusal.or(added.err());
    }

    let Broker { hub, router, subscribe_warning, .. } = broker;
    let suback =
        Packet::SubAck(SubAck { id: request.id, properties: Properties::NONE, codes: &codes });
    match refusal {
        None => reply::send(hub, client.connection, &suback)?,
        Some(why) => {
            if subscribe_warning.allows(hub.now) {
                warn!(
                    "Client {} cannot subscribe: {why}.",
                    hub.sessions[client.session].identity.client_id
                );
            }
            reply::send_explained(hub, client.connection, suback, &why.to_string())?;
        }
    }
    drain::serve_now(hub, router, client.session);
    Ok(())
}

/// Calls `then` with an entry that is valid, under the client's mount point.
fn checked<T>(
    broker: &mut Broker,
    client: Client,
    entry: &[u8],
    then: impl FnOnce(&mut Broker, Subscription<'_>) -> T,
) -> Result<T, Close> {
    let Subscription { group, filter } = Subscription::new(entry)?;
    let mount_point = broker.hub.sessions[client.session].mount();
    let mounted = publish::mount(mount_point.map(|it| &**it), filter.as_bytes());
    let filter = if mount_point.is_some() { TopicFilter::new(&mounted)? } else { filter };
    let depth = broker.hub.settings.max_topic_depth;
    if filter.depth() > depth {
        return Err(Close::TooDeep(depth));
    }
    Ok(then(broker, Subscription { group, filter }))
}

/// About how much memory a subscription takes if it shares no node with another.
fn footprint(subscription: Subscription<'_>) -> usize {
    let group = subscription.group.map_or(0, |name| 768 + name.len());
    96 + group + subscription.filter.as_bytes().len() + 56 * (subscription.filter.depth() + 1)
}

/// Adds or replaces one subscription. The error is the limit that prevents it.
fn add(
    broker: &mut Broker,
    client: Client,
    subscription: Subscription<'_>,
    grant: Grant,
    retain_handling: RetainHandling,
) -> Result<(), Close> {
    let Broker { hub, router, .. } = broker;
    let (Subscription { group, filter }, size) = (subscription, footprint(subscription));
    let (holder, session) = (Holder::Session(client.session), &mut hub.sessions[client.session]);
    let subscriptions = &mut router.subscriptions;
    hub.fuel.spend(Fuel::UPDATE + size / 64);

    let existing_group = group.and_then(|name| hub.groups.find(name, filter, subscriptions));
    let exists = || match group {
        Some(_) => existing_group.is_some_and(|id| hub.groups.is_member(id, client.session)),
        None => subscriptions.contains(holder, filter),
    };
    let (most, budget) = (hub.settings.max_subscriptions, hub.settings.session_budget);
    let replays = session.backlog.map_or(0, |id| hub.backlogs[id].replays.len());
    if session.subscriptions >= most && !exists() {
        return Err(Close::Busy("max_subscriptions", most));
    }
    // Subscribing again takes nothing, unless it adds to a pile of replays. Each of those is
    // about as large as a subscription.
    let bytes = session.bytes().saturating_add(size.saturating_mul(1 + replays));
    if !hub.budget.admits_session_state(bytes, session.is_lasting()) && (replays > 0 || !exists()) {
        return Err(Close::Quota("session_budget", budget));
    }

    let new = match group {
        None => subscriptions.insert(holder, filter, grant).1,
        Some(name) => {
            let form = || hub.groups.form(name, filter, router.sequence, subscriptions);
            let id = existing_group.unwrap_or_else(form);
            session.benched = true;
            hub.groups.join(id, client.session, grant)
        }
    };
    if new {
        session.subscriptions += 1;
        session.subscription_bytes += size;
        session.recount();
    }
    debug!(target: "culex::subscribe", "{} {} {subscription}", session.identity.client_id, grant.qos);

    let wanted = match retain_handling {
        _ if group.is_some() => false,
        RetainHandling::Always => true,
        RetainHandling::IfNew => new,
        RetainHandling::Never => false,
    };
    let meter = &hub.budget.sessions;
    if wanted && let Some(replay) = router.retained.open(filter, grant, router.sequence, meter) {
        let backlog = hub.open_backlog(holder);
        hub.backlogs[backlog].replays.push_back(replay);
    }
    Ok(())
}

pub(super) fn unsubscribe(
    broker: &mut Broker,
    client: Client,
    request: Unsubscribe<'_>,
) -> Result<(), Close> {
    for filter in request.filters() {
        checked(broker, client, filter, |_, _| ())?;
    }
    let mut codes = Vec::new();
    for filter in request.filters() {
        let existed = checked(broker, client, filter, |broker, it| remove(broker, client, it))?;
        codes.push(
            if existed { ReasonCode::Success } else { ReasonCode::NoSubscriptionExisted } as u8
        );
    }
    // What waited behind a replay that has just been called off can now go.
    broker.hub.wake(client.session);
    let unsuback = SubAck { id: request.id, properties: Properties::NONE, codes: &codes };
    reply::send(&mut broker.hub, client.connection, &Packet::UnsubAck(unsuback))
}

fn remove(broker: &mut Broker, client: Client, subscription: Subscription<'_>) -> bool {
    let (Subscription { group, filter }, size) = (subscription, footprint(subscription));
    let (groups, subscriptions) = (&broker.hub.groups, &mut broker.router.subscriptions);
    let existed = match group {
        None => subscriptions
            .find(filter)
            .is_some_and(|filter| subscriptions.remove(Holder::Session(client.session), filter)),
        Some(name) => match groups.find(name, filter, subscriptions) {
            Some(group) if groups.is_member(group, client.session) => {
                reaper::leave_group(broker, group, client.session);
                true
            }
            _ => false,
        },
    };
    broker.hub.fuel.spend(Fuel::UPDATE + size / 64);
    let session = &mut broker.hub.sessions[client.session];
    if existed {
        session.subscriptions -= 1;
        session.subscription_bytes -= size;
        session.recount();
    }
    debug!(target: "culex::unsubscribe", "{} {subscription}", session.identity.client_id);
    existed
}
