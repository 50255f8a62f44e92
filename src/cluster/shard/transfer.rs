//! A state into a new shard, and the shards' states out of their streams.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::append::{Append, Settled};
use super::checkpoint;
use super::cut::Cut;
use super::engine::{Engine, Stored};
use super::entry::{Checkpoint, Checkpoints, Header};
use super::fault::Fault;
use super::replica::{Rebuild, Replica};
use crate::shards::{ShardId, ShardSet};
use crate::store::{Disk, Durability, Log, Snapshot};
use crate::users::{Document, Documents};

/// Gives an empty stream its first base and its first entry. `scratch` is an empty folder. Returns
/// false if the stream has entries already.
pub fn create(
    engine: &dyn Engine,
    (state, users): (&Snapshot, Option<&Document>),
    scratch: Arc<dyn Disk>,
) -> Result<bool, Fault> {
    if engine.last()?.is_some() {
        return Ok(false);
    }
    // Opening the copy migrates it, which each node would otherwise do by itself.
    state.copy_to(&*scratch)?;
    let (mut log, copy) = Log::open(scratch, Durability::Always, state.now.unix_millis)?;
    let (stamp, cancelled) = (copy.whole()?.now, AtomicBool::new(false));
    let compaction = log.compact_now(stamp).ok_or(std::io::Error::other("it cannot be written"))?;
    let (_, base) = compaction.run_whole(&cancelled)?;
    let latest = checkpoint::upload(engine, Checkpoint::default(), &base, users, &cancelled)?;
    let checkpoints = Checkpoints { latest, earlier: None };
    let first = Header {
        position: 1,
        previous: 0,
        epoch: 0,
        writer: 0,
        releases: true,
        stamp,
        checkpoints,
    };
    Ok(matches!(Append::new(&first, &[]).attempt(engine)?, Settled::Landed(_)))
}

/// Reads a shard's state, with at least all that its stream had at the call. `scratch` is an empty
/// folder.
pub fn read_state(
    engine: &dyn Engine,
    scratch: &Arc<dyn Disk>,
    unix_millis: u64,
) -> Result<(Snapshot, Documents), Fault> {
    let replica = catch_up(engine, scratch)?;
    Ok((snapshot_of(&replica, unix_millis)?, replica.users().clone()))
}

/// Reads the state of every shard, and the users. Each shard has at least all that its stream had
/// at the call, and whatever one has handed to another is in exactly one of the two. Each engine
/// comes with an empty folder.
pub fn read_shards(
    shards: &[(&dyn Engine, Arc<dyn Disk>)],
    unix_millis: u64,
) -> Result<(Vec<Snapshot>, Documents), Fault> {
    let replicas = shards.iter().map(|(engine, scratch)| catch_up(*engine, scratch));
    let mut replicas = replicas.collect::<Result<Vec<_>, _>>()?;
    let snapshots = replicas.iter().map(|replica| snapshot_of(replica, unix_millis));
    let mut snapshots = snapshots.collect::<Result<Vec<_>, _>>()?;
    let (mut cut, mut moved) = (Cut::of(&snapshots), ShardSet::EMPTY);
    while let Some(shard) = cut.lagging() {
        let (replica, engine) = (&mut replicas[shard.index()], shards[shard.index()].0);
        let entry = next_entry(replica, engine)?;
        replica.apply_and_show(&entry, |records| cut.add_batch(shard, records))?;
        moved = moved.with(shard);
    }
    for at in moved.iter().map(ShardId::index) {
        snapshots[at] = snapshot_of(&replicas[at], unix_millis)?;
    }
    let users = replicas.first().map(|first| first.users().clone());
    Ok((snapshots, users.unwrap_or_default()))
}

fn catch_up(engine: &dyn Engine, scratch: &Arc<dyn Disk>) -> Result<Replica, Fault> {
    let end = engine.last()?.ok_or(Fault::Empty)?.position;
    let mut rebuild = Rebuild::begin(engine, &**scratch)?;
    let mut replica = loop {
        if let Some(replica) = rebuild.step(engine, scratch)? {
            break replica;
        }
    };
    while replica.position() < end {
        replica.apply(&next_entry(&replica, engine)?)?;
    }
    Ok(replica)
}

fn next_entry(replica: &Replica, engine: &dyn Engine) -> Result<Stored, Fault> {
    replica.read_next(engine)?.ok_or(Fault::Broken(replica.position() + 1, "it is missing"))
}

fn snapshot_of(replica: &Replica, unix_millis: u64) -> Result<Snapshot, Fault> {
    Ok(replica.log().replay(replica.resume_clock(unix_millis)).run()?)
}
