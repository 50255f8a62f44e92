//! Reading the state out of the engine alone, as a node with an empty disk would have to.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use culex::cluster::shard::{self, Engine, EngineError, Stored};
use culex::store::Disk;

use super::link::Link;
use super::users::UserModel;
use crate::support::{FIRST_MILLIS, FakeDisk};

/// A sound link that notes which bases are asked for, and can lose the first of them.
struct Auditor<'a> {
    link: &'a Link,
    loses_latest: bool,
    bases: Mutex<Vec<u64>>,
}

/// Checks that the latest base is intact, or else that the state does not depend on it. The link
/// must be sound.
pub(super) fn audit(link: &Link, loses_latest: bool, users: &UserModel) {
    let auditor = Auditor { link, loses_latest, bases: Mutex::default() };
    let scratch: Arc<dyn Disk> = Arc::new(FakeDisk::new(0));
    let outcome = shard::read_state(&auditor, &scratch, FIRST_MILLIS);
    let bases = auditor.bases.into_inner().unwrap();
    if loses_latest && bases == [link.streams().first_base()] {
        return;
    }
    let (_, documents) = outcome.unwrap_or_else(|fault| panic!("the state is lost: {fault}"));
    assert_eq!(bases.len(), 1 + usize::from(loses_latest), "the latest base is damaged");
    users.check(&documents);
}

impl Engine for Auditor<'_> {
    fn read(&self, position: u64) -> Result<Option<Stored>, EngineError> {
        self.link.read(position)
    }

    fn last(&self) -> Result<Option<Stored>, EngineError> {
        self.link.last()
    }

    fn chunk(&self, base: u64, index: u64) -> Result<Option<Bytes>, EngineError> {
        let mut bases = self.bases.lock().unwrap();
        if bases.last() != Some(&base) {
            bases.push(base);
        }
        if self.loses_latest && base == bases[0] { Ok(None) } else { self.link.chunk(base, index) }
    }

    fn append(&self, _: u64, _: Bytes) -> Result<bool, EngineError> {
        panic!("a reader appends");
    }

    fn trim(&self, _: u64) -> Result<(), EngineError> {
        panic!("a reader trims");
    }

    fn put_chunk(&self, _: u64, _: u64, _: Bytes) -> Result<u64, EngineError> {
        panic!("a reader stores a chunk");
    }

    fn trim_chunks(&self, _: u64) -> Result<(), EngineError> {
        panic!("a reader trims");
    }
}
