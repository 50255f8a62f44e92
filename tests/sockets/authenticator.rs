//! A program's own authenticator, on the real threads.

use std::sync::{Mutex, mpsc};

use culex::login::{Decision, Grant, Request};
use culex::{Config, Server};

use crate::support::hello;
use crate::support::peer::Peer;
use crate::support::socket::{Talk, dial};

#[test]
fn a_call_that_blocks_or_panics_costs_only_its_own_client() {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let judge = move |request: &Request| {
        match request.username.as_deref() {
            Some("slow") => {
                entered.send(()).unwrap();
                released.lock().unwrap().recv().unwrap();
            }
            Some("fault") => panic!("a fault in the program"),
            Some(_) => {}
            None => return Decision::Pass,
        }
        Decision::Accept(Grant::default())
    };
    let config = Config::local(0).with_authenticator(judge);
    let broker = Server::start(config.clone()).unwrap();
    let log_in = |hello| Peer::on(dial(broker.address())).greet(hello);

    let mut slow = dial(broker.address());
    slow.say(&hello("slow").user("slow").encode());
    has_entered.recv().unwrap();
    assert!(log_in(hello("a").user("fault")).err().unwrap().contains("cannot be checked now"));
    assert!(log_in(hello("b")).err().unwrap().contains("not authorised"));
    let mut quick = log_in(hello("c").user("quick")).unwrap();

    broker.handle().reload(config).unwrap();
    release.send(()).unwrap();
    assert!(Peer::on(slow).is_let_in() && quick.ping());
}
