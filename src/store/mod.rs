//! What outlives a restart.

mod settings;

pub(crate) use settings::Persistence;
