//! A broker with a bridge, the far broker, a reader and a writer at each, and the clock.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use culex::Settings;

use super::device::Device;
use super::node::Node;
use super::path::Path;
use crate::support::{FakeDisk, MIB};

/// So many steps without time passing are a spin.
const STEPS: usize = 200_000;

/// The far reader takes `up/#`, and the near one `down/#`.
pub(super) struct Site {
    pub(super) near: Node,
    pub(super) far: Node,
    pub(super) near_reader: Device,
    pub(super) far_reader: Device,
    /// At the near broker, and at the far one.
    pub(super) writers: [Device; 2],
    path: Rc<RefCell<Path>>,
    pub(super) now: Instant,
}

/// The defaults for a large machine.
pub(super) fn settings() -> Settings {
    let mut settings = Settings::for_memory(2048 * MIB);
    settings.sys_interval = None;
    settings
}

/// The block of the bridge `b`.
pub(super) fn bridge(lines: &str) -> String {
    format!("connection b\naddress far.example\nremote_clientid edge\n{lines}\n")
}

impl Site {
    /// It comes with the bridge connected, and everyone subscribed.
    pub(super) fn new(
        bridges: String,
        [near, far]: [Settings; 2],
        [near_disk, far_disk]: [Option<FakeDisk>; 2],
    ) -> Self {
        let (path, now) = (Rc::default(), Instant::now());
        let mut site = Self {
            near: Node::start((near, bridges), near_disk, &path, now),
            far: Node::start((far, String::new()), far_disk, &path, now),
            near_reader: Device::new("reader", now),
            far_reader: Device::new("reader", now),
            writers: [(); 2].map(|()| Device::new("writer", now)),
            path,
            now,
        };
        site.near_reader.subscribe("down/#", now);
        site.far_reader.subscribe("up/#", now);
        site.wait_ms(0);
        site
    }

    pub(super) fn path(&self) -> RefMut<'_, Path> {
        self.path.borrow_mut()
    }

    /// Gives everyone who has something to do one turn. Returns whether there was any.
    pub(super) fn step(&mut self, packets: (usize, usize)) -> bool {
        let now = self.now;
        let mut any = self.path.borrow_mut().carry(packets, &mut self.far);
        if std::mem::take(&mut self.path().has_event) {
            self.near.relays.mark_ready(None);
        }
        let [near_writer, far_writer] = &mut self.writers;
        let near = (&mut self.near, &mut self.near_reader, near_writer);
        for (node, reader, writer) in [near, (&mut self.far, &mut self.far_reader, far_writer)] {
            node.set_time(now);
            any |= reader.step(node, now) | writer.step(node, now);
            if node.deadline(now).is_some_and(|at| at <= now) {
                node.turn(now);
                any = true;
            }
        }
        any
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.wait_ms(1000 * seconds);
    }

    /// Moves the clock on, stopping at each deadline until nothing more happens.
    pub(super) fn wait_ms(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        loop {
            let packets = if self.path().is_slow { 0 } else { usize::MAX };
            let settles = (0..STEPS).any(|_| !self.step((packets, packets)));
            assert!(settles, "it spins, with {:?}", self.near.report());
            if self.now == end {
                return;
            }
            let next = [&self.near, &self.far].into_iter().filter_map(|it| it.deadline(self.now));
            // The brokers' clocks count whole milliseconds.
            let wait = next.fold(end, Instant::min) - self.now;
            self.now += Duration::from_millis(wait.as_nanos().div_ceil(1_000_000) as u64);
        }
    }
}
