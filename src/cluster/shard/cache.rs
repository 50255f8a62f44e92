//! The files in which a node keeps its copy of a shard.
//!
//! They share a folder with any store from before the node joined a cluster, under names that such
//! a store ignores. Each start fetches them anew, so nothing is synced.

use std::io;
use std::sync::Arc;

use crate::shards::ShardId;
use crate::store::{Disk, File};

pub(super) struct CacheDisk {
    disk: Arc<dyn Disk>,
    prefix: String,
}

struct CacheFile(Arc<dyn File>);

impl CacheDisk {
    pub(super) fn new(disk: Arc<dyn Disk>, shard: ShardId) -> Self {
        Self { disk, prefix: format!("cluster-cache-{shard}.") }
    }

    fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl Disk for CacheDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self
            .disk
            .list()?
            .iter()
            .filter_map(|it| it.strip_prefix(&self.prefix))
            .map(Into::into)
            .collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.disk.open(&self.path(name))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(CacheFile(self.disk.create(&self.path(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(&self.path(from), &self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&self.path(name))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn free_space(&self) -> io::Result<u64> {
        self.disk.free_space()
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
