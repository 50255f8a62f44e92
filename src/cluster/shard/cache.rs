//! The files in which a node keeps its copy of a shard.
//!
//! They share a folder with any store from before the node joined a cluster, under names that such
//! a store ignores. Each start fetches them anew, so nothing is synced.

use std::io;
use std::sync::Arc;

use crate::store::{Disk, File};

const PREFIX: &str = "cluster-cache.";

pub(super) struct CacheDisk(Arc<dyn Disk>);

struct CacheFile(Arc<dyn File>);

impl CacheDisk {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }
}

fn path(name: &str) -> String {
    format!("{PREFIX}{name}")
}

impl Disk for CacheDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.list()?.iter().filter_map(|it| it.strip_prefix(PREFIX)).map(Into::into).collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.open(&path(name))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(CacheFile(self.0.create(&path(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(&path(from), &path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(&path(name))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn free_space(&self) -> io::Result<u64> {
        self.0.free_space()
    }
}

impl File for CacheFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.0.allocate(len)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
