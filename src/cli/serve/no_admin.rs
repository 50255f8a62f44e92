//! What stands in for `admin.rs` in a build without that feature: asking for it is an error.

use std::io;
use std::sync::{Arc, Mutex};

use super::Error;
use super::reload::Reloader;
use crate::config::Setup;
use crate::{Handle, Server, StartError};

pub(super) struct Bound;

pub(super) enum Ready {}

pub(super) fn check(setup: &Setup) -> Result<(), Error> {
    match setup.admin.listeners.first() {
        Some(listener) => {
            Err(StartError::NotBuilt { port: listener.port, feature: "admin" }.into())
        }
        None => Ok(()),
    }
}

pub(super) fn bind(setup: &Setup) -> Result<Bound, Error> {
    check(setup).map(|()| Bound)
}

impl Bound {
    pub(super) fn prepare(self, _: &Setup, _: &Server) -> Result<Option<Ready>, Error> {
        Ok(None)
    }
}

impl Ready {
    pub(super) fn start(self, _: Handle, _: &Arc<Mutex<Reloader>>, _: bool) -> io::Result<()> {
        match self {}
    }
}
