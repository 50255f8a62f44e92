//! Each node keeps the history of the whole cluster.

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::*;
use crate::support::admin::{AdminBroker, column};
use crate::support::wait::eventually;

fn count(node: &AdminBroker, words: &str) -> usize {
    column(&node.get("/events"), "text").iter().filter(|it| it.contains(words)).count()
}

#[test]
#[ignore = "needs nats-server"]
fn a_failover_a_handover_and_a_reload_are_listed_on_another_node() {
    let engine = Engine::sharded();
    let [mut killed, mut stopped, kept] = engine.trio("");
    assert_eq!(killed.call("POST", "/reload", Value::Null).0, 200);
    let reloaded = format!("the node {} is reloaded", address_of(&killed));
    eventually(|| count(&kept, &reloaded) == 1);

    let failovers = count(&kept, "fallen silent");
    killed.culex.signal(Signal::KILL);
    killed.culex.child.wait().unwrap();
    eventually(|| count(&kept, "does not answer") >= 2);
    await_balance(&[&stopped, &kept]);
    eventually(|| count(&kept, "fallen silent") == failovers + 2);

    let handed = format!("handed over to {}", address_of(&kept));
    let before = count(&kept, &handed);
    stopped.culex.signal(Signal::TERM);
    stopped.culex.child.wait().unwrap();
    eventually(|| count(&kept, &handed) == before + 3);
    assert_eq!(count(&kept, &reloaded), 1);
}
