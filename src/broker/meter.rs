//! Memory accounting that cannot be forgotten: bytes count for as long as their [`Charge`] lives.

use std::cell::Cell;
use std::rc::Rc;

/// The bytes in use for one purpose.
#[derive(Clone, Debug, Default)]
pub(super) struct Meter(Rc<Cell<usize>>);

impl Meter {
    #[inline]
    pub(super) fn used(&self) -> usize {
        self.0.get()
    }

    #[inline]
    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.0.set(self.used() + bytes);
        Charge { meter: self.clone(), bytes }
    }
}

/// One holder's share of a [`Meter`].
#[derive(Debug)]
pub(super) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Charge {
    pub(super) fn meter(&self) -> &Meter {
        &self.meter
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn set(&mut self, bytes: usize) {
        self.meter.0.set(self.meter.used() - self.bytes + bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}
