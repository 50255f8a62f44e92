//! What a reload's listeners take over from those before them.
//!
//! A session keeps its listener id for life, so each reload must give new rules to every id that
//! has ever been issued: the rules of the listener that now has that address, or those for a closed
//! listener.

use socket2::Socket;

use super::binding::Binding;
use super::listen_socket::ListenAddr;
use super::{Listener, Tls};
use crate::broker::ListenerId;

/// The broker's ids for a listener, open or closed, with the addresses that it last listened on.
pub(super) struct ListenerRecord {
    pub(super) listen_addrs: Vec<ListenAddr>,
    /// New connections get the first id. There are several where listeners have been merged.
    pub(super) listener_ids: Vec<ListenerId>,
}

impl ListenerRecord {
    /// A record with no id yet.
    pub(super) fn of(binding: &Binding) -> Self {
        let listen_addrs =
            binding.sockets.iter().map(|socket| socket.listen_addr().clone()).collect();
        Self { listen_addrs, listener_ids: Vec::new() }
    }

    /// The index of the one listener that has taken over this one's addresses. A listener that has
    /// been split has no successor, since nobody knows which part an offline session connected to.
    pub(super) fn successor(&self, records: &[Self]) -> Option<usize> {
        let overlaps = |new: &ListenAddr| self.listen_addrs.iter().any(|old| old.overlaps(new));
        let mut found =
            (0..records.len()).filter(|&at| records[at].listen_addrs.iter().any(overlaps));
        found.next().filter(|_| found.next().is_none())
    }

    fn covers(&self, listen_addr: &ListenAddr) -> bool {
        self.listen_addrs.iter().any(|own| own.covers(listen_addr))
    }
}

/// Which of an old listener's connections stay, and with which new listener.
pub(super) struct Handover {
    listener: usize,
    /// The new listener's addresses, if they leave out some of the old listener's.
    narrowed_to: Option<Vec<ListenAddr>>,
}

impl Handover {
    pub(super) fn new(old: &ListenerRecord, listener: usize, new: &ListenerRecord) -> Self {
        let is_narrower = !old.listen_addrs.iter().all(|listen_addr| new.covers(listen_addr));
        Self { listener, narrowed_to: is_narrower.then(|| new.listen_addrs.clone()) }
    }

    /// The index of the new listener.
    pub(super) fn listener(&self) -> usize {
        self.listener
    }

    /// The index of a connection's new listener, if that listener could have accepted the
    /// connection.
    pub(super) fn listener_for(&self, socket: &Socket) -> Option<usize> {
        let Some(listen_addrs) = &self.narrowed_to else { return Some(self.listener) };
        let local = ListenAddr::Tcp(socket.local_addr().ok()?.as_socket()?);
        listen_addrs.iter().any(|listen_addr| listen_addr.covers(&local)).then_some(self.listener)
    }
}

impl Listener {
    /// Whether a client that `old` accepted has met all that this listener checks only at the start
    /// of a connection. Logins and ACLs are left out, since the broker checks those again.
    pub(crate) fn admits_clients_of(&self, old: &Self) -> bool {
        let tls = match (&self.tls, &old.tls) {
            (Some(new), Some(old)) => admits_tls_clients(new, old),
            (new, old) => new == old,
        };
        let websocket = match (&self.websocket, &old.websocket) {
            (Some(new), Some(old)) => {
                let is_listed = |origin| new.origins.contains(origin);
                new.origins.is_empty()
                    || !old.origins.is_empty() && old.origins.iter().all(is_listed)
            }
            (new, old) => new == old,
        };
        let (rules, before) = (&self.policy, &old.policy);
        let versions = &rules.accept_protocol_versions;
        tls && websocket
            && self.proxy == old.proxy
            && self.speaks_only_stomp() == old.speaks_only_stomp()
            && rules.mount_point == before.mount_point
            && rules.username_from_certificate == before.username_from_certificate
            && (before.use_username_as_clientid || !rules.use_username_as_clientid)
            && before.accept_protocol_versions.iter().all(|it| versions.contains(it))
    }
}

/// Certificates, keys, versions and suites are left out, since each connection's are checked again.
fn admits_tls_clients(new: &Tls, old: &Tls) -> bool {
    let checks_dates = |tls: &Tls| tls.require_certificate && !tls.disable_client_cert_date_checks;
    (old.require_certificate || !new.require_certificate)
        && (checks_dates(old) || !checks_dates(new))
}
