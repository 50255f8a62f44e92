//! A single node's state into a new shard, and a shard's state out of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::append::{Append, Settled};
use super::checkpoint;
use super::engine::Engine;
use super::entry::{Checkpoint, Checkpoints, Header};
use super::fault::Fault;
use super::replica::Rebuild;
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
    let end = engine.last()?.ok_or(Fault::Empty)?.position;
    let mut rebuild = Rebuild::begin(engine, &**scratch)?;
    let mut replica = loop {
        if let Some(replica) = rebuild.step(engine, scratch)? {
            break replica;
        }
    };
    while replica.position() < end {
        let next = replica.position() + 1;
        replica.apply(&replica.read_next(engine)?.ok_or(Fault::Broken(next, "it is missing"))?)?;
    }
    let snapshot = replica.log().replay(replica.resume_clock(unix_millis)).run()?;
    Ok((snapshot, replica.users().clone()))
}
