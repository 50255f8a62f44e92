//! The library and bridges against the real Mosquitto.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use culex::{QoS, Version};

use crate::bridges::{DIALECTS, cross_both_ways};
use crate::harness::{Culex, Site};
use crate::proxy::{Proxy, Weather};
use crate::rig::*;
use crate::{api, links};

fn mosquitto(lines: &str) -> (Culex, SocketAddr) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let listener = format!("listener {} 127.0.0.1\nallow_anonymous true", address.port());
    let site =
        Site::new(&format!("{listener}\nmax_queued_messages 0\nset_tcp_nodelay true\n{lines}"));
    let mut command = Command::new("mosquitto");
    command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
    (Culex::start(command.arg("-c").arg(site.path("FILE"))).running(), address)
}

#[test]
#[ignore = "needs Mosquitto"]
fn the_library_exchanges_messages() {
    let (_mosquitto, address) = mosquitto("");
    api::exchange_messages(address);
    api::exchange_properties(address);
    api::ask_and_answer(address);
}

#[test]
#[ignore = "needs Mosquitto"]
fn no_receipt_lies() {
    let (_mosquitto, address) = mosquitto("");
    links::weather_a_storm(address, Version::V311);
    links::weather_a_storm(address, Version::V5);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_bridge_to_it_and_one_from_it_carry_both_directions() {
    for dialect in DIALECTS {
        let lines = format!("topic t/# both 2\nbridge_protocol_version {dialect}");
        let (_core, address) = mosquitto("");
        let edge = broker(&bridge(address, &lines));
        await_state(address, "1");
        cross_both_ways(edge.address(), address);

        let core = broker("");
        let (_edge, address) = mosquitto(&bridge(core.address(), &lines));
        await_state(core.address(), "1");
        cross_both_ways(address, core.address());
    }
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_bridge_catches_up_in_both_directions_after_an_outage() {
    for dialect in DIALECTS {
        let (_core, address) = mosquitto("");
        let proxy = Proxy::new(address);
        let lines = format!("topic down in 2\ntopic up out 2\nbridge_protocol_version {dialect}");
        let edge = broker(&bridge(proxy.address, &lines));
        let (near, far) = (reader(edge.address(), "down"), reader(address, "up"));
        send(&near, [numbered("up", 0, QoS::ExactlyOnce)]);
        next(&far);
        proxy.cut_off();
        send(&near, (1..=500).map(|number| numbered("up", number, QoS::ExactlyOnce)));
        send(&far, (1..=500).map(|number| numbered("down", number, QoS::ExactlyOnce)));
        proxy.set(Weather::Clear);
        for side in [&near, &far] {
            assert_eq!(numbers_until(side, 500), Vec::from_iter(1..500));
        }
    }
}
