//! Mosquitto's own tools against culex, and culex's file under Mosquitto.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::support::program::{self, Site, feed};
use crate::support::{filter, msg};
use crate::{PASSWORD, log_in, site};

/// Runs `mosquitto_ctrl dynsec`, which exits with 0 even after an error.
fn dynsec(address: SocketAddr, line: &str) -> String {
    let mut command = Command::new("mosquitto_ctrl");
    command.args([
        "-h",
        "127.0.0.1",
        "-p",
        &address.port().to_string(),
        "-u",
        "admin",
        "-P",
        PASSWORD,
    ]);
    let output = command.arg("dynsec").args(line.split(' ')).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && !text.contains("Error"), "{line}: {text}");
    text
}

fn add_sensor(address: SocketAddr) {
    for line in [
        "createClient sensor -p first",
        &format!("setClientPassword sensor {PASSWORD}"),
        "setClientId sensor sensor",
        "createRole reporting",
        "addRoleACL reporting publishClientSend up/# allow 5",
        "addRoleACL reporting subscribeLiteral up/# allow",
        "createGroup sensors",
        "addGroupRole sensors reporting 2",
        "addGroupClient sensors sensor 3",
    ] {
        dynsec(address, line);
    }
}

#[track_caller]
fn assert_sensor_works(address: SocketAddr) {
    let mut sensor = log_in(address, "sensor").unwrap();
    assert_eq!(sensor.subscribe([filter("up/#", 0), filter("#", 0)]), [0, 0x87]);
    sensor.publish(msg("up/1", "21").qos(1));
    assert_eq!(sensor.take(1)[0].text(), "21");
    assert!(dynsec(address, "getClient sensor").contains("sensors (priority: 3)"));
    assert!(dynsec(address, "getRole reporting").contains("up/# (priority: 5)"));
}

fn plugin() -> PathBuf {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let mut files = folders.map(|folder| folder.join("mosquitto_dynamic_security.so"));
    files.find(|file| file.exists()).expect("Mosquitto's plugin is installed")
}

fn start_mosquitto(site: &Site) -> (program::Culex, SocketAddr) {
    let plugin = plugin();
    site.start_on_free_port(program::mosquitto, |port| {
        let plugin = plugin.display();
        format!("user root\nlistener {port} 127.0.0.1\nplugin {plugin}\nplugin_opt_config_file users.json\n")
    })
}

#[test]
#[ignore = "needs Mosquitto"]
fn mosquitto_ctrl_manages_culex_and_mosquitto_takes_the_file_back() {
    let site = site();
    let culex = site.start(&[]).running();
    let address = culex.addresses()[0];
    add_sensor(address);
    assert_sensor_works(address);
    assert!(dynsec(address, "listClients").contains("admin\nsensor\n"));
    assert!(dynsec(address, "getGroup sensors").contains("reporting (priority: 2)"));
    dynsec(address, "setDefaultACLAccess unsubscribe deny");
    assert_eq!(dynsec(address, "getDefaultACLAccess").matches(": deny").count(), 3);
    dynsec(address, "disableClient sensor");
    assert!(log_in(address, "sensor").is_err());
    dynsec(address, "enableClient sensor");
    culex.stop(Signal::TERM);

    let (_mosquitto, address) = start_mosquitto(&site);
    assert_sensor_works(address);
}

#[test]
#[ignore = "needs Mosquitto"]
fn culex_takes_the_file_that_mosquitto_has_kept() {
    let site = site();
    let mut init = Command::new("mosquitto_ctrl");
    feed(init.args(["dynsec", "init"]).arg(site.path("users.json")).args(["admin", PASSWORD]), "")
        .ok();
    let (mosquitto, address) = start_mosquitto(&site);
    add_sensor(address);
    mosquitto.stop(Signal::TERM);

    site.set_mode("users.json", 0o644);
    let culex = site.start(&[]).running();
    assert_sensor_works(culex.addresses()[0]);
}
