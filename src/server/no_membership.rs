//! What stands in for a node's settings in a build without clusters.

use super::{Config, Listener, StartError};

#[derive(Clone, Debug)]
pub(super) enum Membership {}

impl Membership {
    pub(super) fn of(config: &Config) -> Result<Option<Self>, StartError> {
        let not_built =
            || StartError::Cluster("culex was built without the feature `cluster`".into());
        config.cluster.as_ref().map(|_| Err(not_built())).transpose()
    }

    pub(super) fn listener(&self) -> Listener {
        match *self {}
    }
}
