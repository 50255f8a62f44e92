//! Several shards, each a [`Net`] with a store, and the parcels between them.

use std::cell::{Cell, RefCell};
use std::ops::Index;

use bytes::Bytes;
use culex::Settings;
use culex::shards::{ShardCount, ShardId};

use crate::support::{
    Client, FIRST_MILLIS, FakeDisk, Got, Hello, MIB, Message, Net, Stop, filter, hello,
};

/// How often parcels are carried while time passes, in milliseconds.
const STEP: u64 = 25;

/// Parcels move only within this type's methods. A client's own methods reach just its shard.
pub(crate) struct Cluster {
    count: ShardCount,
    shards: Vec<Shard>,
    now: Cell<u64>,
}

struct Shard {
    net: Net,
    /// Whether the parcels to and from it are lost.
    is_cut_off: Cell<bool>,
    received: RefCell<Vec<Bytes>>,
}

impl Cluster {
    pub(crate) fn new(count: usize) -> Self {
        Self::with(count, |_| {})
    }

    pub(crate) fn with(count: usize, change: impl Fn(&mut Settings)) -> Self {
        Self::on_disks_of(count, 1024 * MIB, change)
    }

    pub(crate) fn on_disks_of(count: usize, size: usize, change: impl Fn(&mut Settings)) -> Self {
        let count = ShardCount::new(count).unwrap();
        let disk = || {
            let disk = FakeDisk::new(0);
            disk.set_capacity(size);
            disk
        };
        let shard = |id| Shard {
            net: Net::owning((id, count), &disk(), &change),
            is_cut_off: Cell::new(false),
            received: RefCell::default(),
        };
        let shards = count.all().iter().map(shard).collect();
        let cluster = Self { count, shards, now: Cell::new(0) };
        cluster.wait_ms(STEP);
        cluster
    }

    /// A client id that begins with this name, and whose session is on this shard.
    pub(crate) fn id(&self, shard: usize, name: &str) -> String {
        let is_there = |id: &String| self.count.shard_of(id) == ShardId::new(shard).unwrap();
        (0..).map(|number| format!("{name}-{number}")).find(is_there).unwrap()
    }

    /// A client with a clean session.
    pub(crate) fn connect(&self, shard: usize, name: &str) -> Client {
        self.connect_with(shard, name, |hello| hello)
    }

    /// A client with a persistent session.
    pub(crate) fn resume(&self, shard: usize, name: &str) -> Client {
        self.connect_with(shard, name, Hello::persistent)
    }

    pub(crate) fn connect_with(
        &self,
        shard: usize,
        name: &str,
        change: impl FnOnce(Hello) -> Hello,
    ) -> Client {
        self[shard].connect(change(hello(&self.id(shard, name))))
    }

    /// The client, once it has been granted this subscription.
    #[track_caller]
    pub(crate) fn subscribed(&self, client: Client, text: &str, qos: u8) -> Client {
        let at_once = client.subscribe([filter(text, qos)]);
        self.carry();
        if at_once.is_empty() {
            assert_eq!(client.next(), Some(Got::SubAck(vec![qos])));
        } else {
            assert_eq!(at_once, [qos]);
        }
        client
    }

    /// Publishes from a new client on this shard, and carries the parcels.
    pub(crate) fn publish(&self, shard: usize, messages: impl IntoIterator<Item = Message>) {
        self.connect(shard, "writer").publish_all(messages);
        self.carry();
    }

    /// Carries parcels until no shard has any.
    pub(crate) fn carry(&self) {
        for _ in 0..10_000 {
            let mut has_carried = false;
            for from in &self.shards {
                for (to, parcel) in from.net.parcels() {
                    let (to, parcel) = (&self.shards[to.index()], Bytes::from(parcel));
                    if !from.is_cut_off.get() && !to.is_cut_off.get() {
                        assert!(to.net.operate(|broker| broker.take_parcel(&parcel)));
                        to.received.borrow_mut().push(parcel);
                        has_carried = true;
                    }
                }
            }
            if !has_carried {
                return;
            }
        }
        panic!("the shards never fall silent");
    }

    pub(crate) fn wait(&self, seconds: u64) {
        self.wait_ms(1000 * seconds);
    }

    pub(crate) fn wait_ms(&self, millis: u64) {
        self.carry();
        for _ in 0..millis.div_ceil(STEP) {
            self.now.set(self.now.get() + STEP);
            for shard in &self.shards {
                shard.net.wait_ms(STEP);
                shard.net.operate(|broker| broker.set_date(FIRST_MILLIS + self.now.get()));
            }
            self.carry();
        }
    }

    pub(crate) fn set_cut_off(&self, shard: usize, is_cut_off: bool) {
        self.shards[shard].is_cut_off.set(is_cut_off);
    }

    /// Gives a shard a new owner, which has only what was synced.
    pub(crate) fn crash(&self, shard: usize) {
        self[shard].restart(Stop::PowerCut);
        self[shard].operate(|broker| broker.set_date(FIRST_MILLIS + self.now.get()));
    }

    /// The parcels that a shard has had since the last call.
    pub(crate) fn take_received(&self, shard: usize) -> Vec<Bytes> {
        self.shards[shard].received.take()
    }
}

impl Index<usize> for Cluster {
    type Output = Net;

    fn index(&self, shard: usize) -> &Net {
        &self.shards[shard].net
    }
}

impl Drop for Cluster {
    /// A lone [`Net`] is emptied by its clients, who cannot remove what the other shards have left.
    fn drop(&mut self) {
        self.shards.drain(..).for_each(|shard| shard.net.abandon());
    }
}
