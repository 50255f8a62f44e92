//! The threads of a node's shards, which start once the cluster's streams have been found.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::driver::{Driver, Surroundings};
use super::report::ShardReport;
use super::term::Order;
use crate::cluster::nats::Nats;
use crate::cluster::shard::Shard;
use crate::shards::ShardId;
use crate::store::Disk;

pub(super) struct Drivers(Mutex<DriversState>);

struct DriversState {
    /// What the threads need, until they have been started or the node stops.
    unstarted: Option<(Surroundings, Arc<dyn Disk>, u64)>,
    orders: Vec<Sender<Order>>,
    threads: Vec<JoinHandle<()>>,
    has_failed: bool,
}

impl Drivers {
    /// The shards' caches go on `disk`.
    pub(super) fn new(node: Surroundings, disk: Arc<dyn Disk>, checkpoint_after: u64) -> Self {
        let (unstarted, (orders, threads, has_failed)) =
            (Some((node, disk, checkpoint_after)), Default::default());
        Self(Mutex::new(DriversState { unstarted, orders, threads, has_failed }))
    }

    fn lock(&self) -> MutexGuard<'_, DriversState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the threads, unless they run or it is not known yet how many shards there are.
    pub(super) fn start(&self, nats: &Nats) {
        let mut state = self.lock();
        let Some((count, engines)) = nats.shards() else { return };
        let Some((node, disk, checkpoint_after)) = state.unstarted.take() else { return };
        let incarnation = {
            let own = &mut node.shared.lock().own;
            own.shards = vec![ShardReport::IDLE; count.get()];
            own.incarnation
        };
        let started = count.all().iter().zip(engines).try_for_each(|(id, engine)| {
            let (orders, inbox) = mpsc::channel();
            let shard = Shard::new(id, Arc::clone(&disk), incarnation, checkpoint_after);
            let driver =
                Driver::new((id, count), (shard, Arc::clone(engine)), node.clone(), orders.clone());
            let thread = thread::Builder::new().name(format!("culex-stream-{id}"));
            state.threads.push(thread.spawn(move || driver.run(&inbox))?);
            state.orders.push(orders);
            io::Result::Ok(())
        });
        state.has_failed = started.is_err();
        node.host.wake();
    }

    pub(super) fn order(&self, shard: ShardId, order: Order) {
        if let Some(orders) = self.lock().orders.get(shard.index()) {
            _ = orders.send(order);
        }
    }

    /// Whether a thread could not be started, or has ended.
    pub(super) fn has_failed(&self) -> bool {
        let state = self.lock();
        state.has_failed || state.threads.iter().any(JoinHandle::is_finished)
    }

    /// Has each thread hand its shard over, and end.
    pub(super) fn stop(&self) {
        let mut state = self.lock();
        state.unstarted = None;
        state.orders.iter().for_each(|orders| _ = orders.send(Order::Stop));
    }

    pub(super) fn join(&self) {
        let threads = std::mem::take(&mut self.lock().threads);
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}
