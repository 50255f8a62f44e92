//! A TCP proxy that fails in the ways that networks do.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

/// The most that crosses at once.
pub(crate) const CHUNK: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weather {
    Clear,
    /// Each chunk takes this long.
    Slow(Duration),
    /// Nothing crosses, not even a close. A link that has lost bytes never recovers.
    Blackhole,
    /// The same, for what the broker sends.
    NoAnswers,
    /// New connections are closed at once.
    Refusing,
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    target: SocketAddr,
    weather: Weather,
    /// The client's end and the broker's.
    links: Vec<[Weak<TcpStream>; 2]>,
}

impl Proxy {
    pub(crate) fn new(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // Or the kernel would take a whole test's bytes on the proxy's behalf.
        SockRef::from(&listener).set_recv_buffer_size(2 * CHUNK).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State { target, weather: Weather::Clear, links: vec![] }));
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            while let (Ok((near, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                let mut locked = state.lock().unwrap();
                if locked.weather != Weather::Refusing
                    && let Ok(far) = TcpStream::connect(locked.target)
                {
                    let ends = [near, far].map(Arc::new);
                    locked.links.push(ends.each_ref().map(Arc::downgrade));
                    for from in 0..2 {
                        let (ends, state) = (ends.clone(), Arc::clone(&state));
                        thread::spawn(move || {
                            pump(&ends[from], &ends[1 - from], from == 1, &state)
                        });
                    }
                }
            }
        });
        Self { address, state }
    }

    pub(crate) fn set(&self, weather: Weather) {
        self.state.lock().unwrap().weather = weather;
    }

    pub(crate) fn redirect(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = target;
    }

    /// Ends every link with a reset to both sides.
    pub(crate) fn reset(&self) {
        let links = std::mem::take(&mut self.state.lock().unwrap().links);
        for end in links.iter().flatten().filter_map(Weak::upgrade) {
            _ = SockRef::from(&*end).set_linger(Some(Duration::ZERO));
            // It ends the pump, which closes the socket.
            _ = end.shutdown(Shutdown::Read);
        }
    }

    /// Shows the end of the input to the clients, or to the broker, and leaves the other way open.
    pub(crate) fn half_close(&self, to_broker: bool) {
        let state = self.state.lock().unwrap();
        let ends = state.links.iter().filter_map(|ends| ends[usize::from(to_broker)].upgrade());
        ends.for_each(|end| _ = end.shutdown(Shutdown::Write));
    }

    pub(crate) fn cut_off(&self) {
        self.set(Weather::Refusing);
        self.reset();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut_off();
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, is_answer: bool, state: &Mutex<State>) {
    let (mut buffer, mut is_broken) = (vec![0; CHUNK], false);
    _ = to.set_nodelay(true);
    loop {
        let len = from.read(&mut buffer).unwrap_or(0);
        let weather = state.lock().unwrap().weather;
        if SockRef::from(from).linger().is_ok_and(|it| it.is_some()) {
            return;
        }
        is_broken |= weather == Weather::Blackhole || weather == Weather::NoAnswers && is_answer;
        if let Weather::Slow(delay) = weather {
            thread::sleep(delay);
        }
        match (len, is_broken) {
            (0, true) => return,
            (0, false) => return to.shutdown(Shutdown::Write).unwrap_or(()),
            (_, true) => {}
            (_, false) => is_broken = to.write_all(&buffer[..len]).is_err(),
        }
    }
}
