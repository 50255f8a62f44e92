//! What stands in for a cluster in a build without that feature.

use std::io;

use super::EventLoop;
use crate::bridge::Bridge;
use crate::time::Time;

pub(super) enum Member {}

impl Member {
    pub(super) fn is_standby(&self) -> bool {
        match *self {}
    }

    pub(super) fn holds_clients(&self) -> bool {
        match *self {}
    }

    pub(super) fn stalls_bridges(&self) -> bool {
        match *self {}
    }

    pub(super) fn follow_listeners(&mut self, _: &crate::server::acceptors::Acceptors) {
        match *self {}
    }

    pub(super) fn deadline(&self) -> Time {
        match *self {}
    }

    pub(super) fn submit(&self, _: &mut crate::broker::Broker) {
        match *self {}
    }

    pub(super) fn bridges_to_run(&mut self, _: Vec<Bridge>) -> Vec<Bridge> {
        match *self {}
    }

    pub(super) fn wind_down(&self) {
        match *self {}
    }

    pub(super) fn release(&self) {
        match *self {}
    }

    pub(super) fn join(&self) {
        match *self {}
    }
}

impl EventLoop {
    pub(super) fn follow_cluster(&mut self) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn direct_arrivals(&mut self) {}
}
