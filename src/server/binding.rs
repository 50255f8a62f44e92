//! Giving listeners their sockets: all of them, or none.
//!
//! A reload takes over each socket that is already in the right place, so a listener that stays
//! refuses no connection meanwhile, and keeps a port that only root could bind.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};

use log::{error, info};
use rustix::io::Errno;

use super::listen_socket::{ListenAddr, ListenSocket};
use super::{Address, Listener, StartError};
use crate::logging::INFORMATION;

/// How many ports to try when a free one must be found for several addresses at once.
const FREE_PORT_ATTEMPTS: usize = 16;

/// A listener with its sockets. There are no sockets until the machine has the listener's address.
#[derive(Clone, Debug)]
pub(crate) struct Binding<S = Arc<ListenSocket>> {
    pub(crate) listener: Listener,
    pub(crate) sockets: Vec<S>,
    pub(super) late: PendingAddresses,
}

/// What a listener has yet to bind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PendingAddresses {
    /// The listener's addresses that could not be bound.
    pub(super) addresses: Vec<SocketAddr>,
    /// Why binding failed, as last logged.
    pub(super) cause: Option<String>,
    /// Whether the listener's address has been a device's name. The device may go and come back.
    pub(super) names_device: bool,
}

impl PendingAddresses {
    /// Notes the outcome of an attempt to bind `listener`.
    pub(super) fn note(
        &mut self,
        listener: &Listener,
        absent: Vec<SocketAddr>,
        cause: Option<&StartError>,
    ) {
        (self.addresses, self.cause) = (absent, cause.map(StartError::to_string));
        self.names_device = self.names_device || listener.named_device().is_some();
    }
}

/// Binds listeners where there were none.
pub(crate) fn bind(listeners: &[Listener]) -> Result<Vec<Binding>, StartError> {
    rebind([(&[], listeners)], || Ok(())).map(|([bindings], ())| bindings)
}

/// Replaces each set of bindings with bindings for that set's listeners. A socket may pass from one
/// set to another. Old sockets that are left over are stopped, but only on success.
///
/// `last_step` runs once every new socket is bound. If it fails, the old bindings stay as they were.
pub(super) fn rebind<const N: usize, T>(
    sets: [(&[Binding], &[Listener]); N],
    last_step: impl FnOnce() -> Result<T, StartError>,
) -> Result<([Vec<Binding>; N], T), StartError> {
    let old = sets.iter().flat_map(|(old, _)| *old);
    let mut spare: Vec<_> = old.flat_map(|binding| binding.sockets.clone()).collect();
    let mut drafts: Vec<_> = sets.iter().flat_map(|(old, new)| inherit(old, new)).collect();
    spare.retain(|it| !drafts.iter().any(|draft| draft.binding.has(it)));
    for draft in drafts.iter_mut().filter(|draft| !draft.is_inherited) {
        draft.locate(&mut spare)?;
    }

    // Whatever can fail without disturbing an old socket is tried first.
    let blocks = |draft: &BindingDraft, old: &ListenSocket| {
        draft.missing.iter().any(|&address| ListenAddr::Tcp(address).overlaps(old.listen_addr()))
    };
    let conflicting: Vec<_> =
        spare.iter().filter(|old| drafts.iter().any(|draft| blocks(draft, old))).collect();
    let (mut blocked, mut free): (Vec<_>, Vec<_>) =
        drafts.iter_mut().partition(|draft| conflicting.iter().any(|old| blocks(draft, old)));
    free.iter_mut().try_for_each(|draft| draft.complete())?;
    conflicting.iter().for_each(|old| old.stop());
    let outcome = blocked.iter_mut().try_for_each(|draft| draft.complete());
    let outcome = outcome.and_then(|()| check_moves(&mut drafts, &spare));
    let value = match outcome.and_then(|()| last_step()) {
        Ok(value) => value,
        Err(error) => {
            drop(drafts);
            for old in conflicting {
                if let Err(cause) = old.restart() {
                    error!("Cannot listen on {} again: {cause}.", old.listen_addr());
                }
            }
            return Err(error);
        }
    };

    for old in spare {
        old.stop();
        info!("No longer listening on {}.", old.listen_addr());
    }
    let mut bindings = drafts.into_iter().map(|draft| draft.binding);
    Ok((sets.map(|(_, new)| bindings.by_ref().take(new.len()).collect()), value))
}

/// Refuses to close a port for an address that is not there, which is most likely a typing error.
fn check_moves(
    drafts: &mut [BindingDraft],
    closing: &[Arc<ListenSocket>],
) -> Result<(), StartError> {
    let closes = |port| {
        closing.iter().any(|it| it.listen_addr().address().map(|it| it.port()) == Some(port))
    };
    let moves =
        |it: &&mut BindingDraft| it.binding.sockets.is_empty() && closes(it.binding.listener.port);
    drafts.iter_mut().filter(moves).find_map(|draft| draft.cause.take()).map_or(Ok(()), Err)
}

/// Makes a draft for each listener. A listener whose address is written as before keeps its
/// sockets, whatever its host name now resolves to, and goes on waiting for the addresses that it
/// lacks.
fn inherit(old: &[Binding], new: &[Listener]) -> Vec<BindingDraft> {
    let mut old: Vec<_> =
        old.iter().filter(|it| it.sockets.iter().all(|socket| socket.is_reachable())).collect();
    let mut drafts: Vec<_> = new.iter().map(BindingDraft::new).collect();
    // Several listeners on port 0 can have the same address, so match the most similar first.
    let similarities: [fn(&Listener, &Listener) -> bool; 3] =
        [Listener::eq, Listener::admits_clients_of, |_, _| true];
    for is_like in similarities {
        for draft in drafts.iter_mut().filter(|draft| !draft.is_inherited) {
            let Binding { listener, sockets, late } = &mut draft.binding;
            let fits =
                |it: &&Binding| listener.binds_as(&it.listener) && is_like(listener, &it.listener);
            if let Some(at) = old.iter().position(fits) {
                let old = old.remove(at);
                (*sockets, *late, draft.is_inherited) =
                    (old.sockets.clone(), old.late.clone(), true);
            }
        }
    }
    drafts
}

/// A binding that may still lack sockets.
struct BindingDraft {
    binding: Binding,
    /// The TCP addresses that are still to be bound.
    missing: Vec<SocketAddr>,
    is_inherited: bool,
    /// Why the listener has to wait for an address.
    cause: Option<StartError>,
}

impl BindingDraft {
    fn new(listener: &Listener) -> Self {
        let binding = Binding {
            listener: listener.clone(),
            sockets: Vec::new(),
            late: PendingAddresses::default(),
        };
        Self { binding, missing: Vec::new(), is_inherited: false, cause: None }
    }

    /// Works out where to listen, and takes the spare sockets that are there already.
    fn locate(&mut self, spare: &mut Vec<Arc<ListenSocket>>) -> Result<(), StartError> {
        let Binding { listener, sockets, .. } = &mut self.binding;
        let listen_addrs = match &listener.address {
            Address::Unix(path) => vec![ListenAddr::of_file(path)],
            _ => match listener.resolve() {
                Ok(addresses) => addresses.into_iter().map(ListenAddr::Tcp).collect(),
                Err(error) if listener.may_be_temporary(&error) => {
                    self.cause = Some(error);
                    Vec::new()
                }
                Err(error) => return Err(error),
            },
        };
        for listen_addr in listen_addrs {
            match spare.iter().position(|it| *it.listen_addr() == listen_addr && it.is_reachable())
            {
                Some(at) => sockets.push(spare.remove(at)),
                None => self.missing.extend(listen_addr.address()),
            }
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<(), StartError> {
        if self.is_inherited {
            return Ok(());
        }
        let Binding { listener, sockets, late } = &mut self.binding;
        if let Address::Unix(path) = &listener.address
            && sockets.is_empty()
        {
            let blame = |source| StartError::BindUnix { path: path.clone(), source };
            sockets.push(ListenSocket::unix(path).map_err(blame)?.into());
        }
        let mut absent = Vec::new();
        let mut outcome = bind_all(&self.missing, sockets, &mut absent);
        for _ in 1..FREE_PORT_ATTEMPTS {
            if listener.port == 0 && outcome.is_err() {
                sockets.clear();
                absent.clear();
                outcome = bind_all(&self.missing, sockets, &mut absent);
            }
        }
        sockets.sort_by_key(|socket| socket.listen_addr().address());
        self.cause = self.cause.take().or(outcome?);
        late.note(listener, absent, self.cause.as_ref());
        Ok(())
    }
}

/// Binds each address on the same port, skipping addresses that this host cannot have. Addresses
/// that the host may get later go to `absent`, and the error for the first of them is returned.
pub(super) fn bind_all(
    addresses: &[SocketAddr],
    sockets: &mut Vec<Arc<ListenSocket>>,
    absent: &mut Vec<SocketAddr>,
) -> Result<Option<StartError>, StartError> {
    let (mut cause, mut unsupported) = (None, None);
    for mut address in addresses.iter().copied() {
        if let Some(first) = sockets.first().and_then(|it| it.listen_addr().address()) {
            address.set_port(first.port());
        }
        match ListenSocket::tcp(address) {
            Ok(socket) => sockets.push(socket.into()),
            Err(source) => {
                let errno = Errno::from_io_error(&source);
                let error = StartError::Bind { address, source };
                match errno {
                    Some(Errno::AFNOSUPPORT) => unsupported = Some(error),
                    // A host that has 127.0.0.1 and lacks ::1 has turned IPv6 off.
                    Some(Errno::ADDRNOTAVAIL)
                        if address.ip() == Ipv6Addr::LOCALHOST && !sockets.is_empty() => {}
                    Some(Errno::ADDRNOTAVAIL) => {
                        absent.push(address);
                        cause.get_or_insert(error);
                    }
                    _ => return Err(error),
                }
            }
        }
    }
    unsupported.filter(|_| sockets.is_empty() && cause.is_none()).map_or(Ok(cause), Err)
}

impl Binding {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.sockets.iter().filter_map(|socket| socket.listen_addr().address())
    }

    /// The listener's TCP port, if that is known.
    #[cfg(feature = "admin")]
    pub(crate) fn port(&self) -> Option<u16> {
        let asked = Some(self.listener.port).filter(|&port| port != 0);
        self.addresses().next().map(|address| address.port()).or(asked)
    }

    pub(crate) fn has(&self, socket: &Arc<ListenSocket>) -> bool {
        self.sockets.iter().any(|own| Arc::ptr_eq(own, socket))
    }

    /// Logs the sockets that none of the `old` bindings had.
    pub(super) fn announce(&self, old: &[Self]) {
        // The lines that begin with "Opening" are Mosquitto's, and start scripts wait for them.
        for socket in self.sockets.iter().filter(|it| !old.iter().any(|old| old.has(it))) {
            if let Address::Unix(path) = &self.listener.address {
                info!(target: INFORMATION, "Opening unix listen socket on path {}.", path.display());
            } else if let Some(address) = socket.listen_addr().address() {
                let (version, port) = (if address.is_ipv4() { 4 } else { 6 }, address.port());
                info!(target: INFORMATION, "Opening ipv{version} listen socket on port {port}.");
                info!("Listening on {address}.");
            }
        }
    }

    /// The same binding with weak references, for a holder that must not keep the ports open.
    pub(super) fn downgrade(&self) -> Binding<Weak<ListenSocket>> {
        let sockets = self.sockets.iter().map(Arc::downgrade).collect();
        Binding { listener: self.listener.clone(), sockets, late: self.late.clone() }
    }
}

impl Binding<Weak<ListenSocket>> {
    /// Returns `None` once the sockets have been closed.
    pub(super) fn upgrade(&self) -> Option<Binding> {
        let sockets = self.sockets.iter().map(Weak::upgrade).collect::<Option<_>>()?;
        Some(Binding { listener: self.listener.clone(), sockets, late: self.late.clone() })
    }
}
