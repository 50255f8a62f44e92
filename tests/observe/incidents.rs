//! Refused clients and takeovers.

use culex::broker::RefusalCause::*;
use culex::broker::ops::{RecentIncidents, RefusedClient};

use crate::support::*;

fn guarded(net: &Net) -> Door {
    let users = password_file("salt", &[("ann", "right"), ("bob", "right")]);
    net.listen(rules().anonymous(false).passwords(&users))
}

fn refuse(net: &Net, hello: Hello, host: &str) {
    assert!(net.attempt(hello.proxied(&format!("{host}:4000"))).is_closed());
}

fn refused(net: &Net) -> Vec<RefusedClient> {
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let page = net.inspect(|broker| broker.inspect().refused(after));
        all.extend(page.items);
        after = page.next;
        if after.is_none() {
            return all;
        }
    }
}

fn incidents(net: &Net) -> RecentIncidents {
    net.inspect(|broker| broker.inspect().incidents())
}

#[test]
fn each_device_behind_one_address_has_its_own_entry_and_cause() {
    let net = Net::new();
    let door = guarded(&net);
    let _owner = net.connect(door.hello("d").user("ann").password("right"));
    refuse(&net, door.hello("a").user("ann").password("wrong"), "192.0.2.1");
    refuse(&net, door.hello("b").user("eve").password("right"), "192.0.2.1");
    refuse(&net, door.hello("c"), "192.0.2.1");
    refuse(&net, door.hello("d").user("bob").password("right"), "192.0.2.1");
    let all = refused(&net);
    let causes = Vec::from_iter(all.iter().map(|it| (it.client.as_deref().unwrap(), it.cause)));
    assert_eq!(
        causes,
        [("a", WrongPassword), ("b", UnknownUser), ("c", NoCredentials), ("d", IdTaken)]
    );
    assert_eq!(all[0].reason, "not authorised: its password is wrong");
}

#[test]
fn a_client_is_told_the_same_whether_its_user_or_its_password_is_wrong() {
    let net = Net::new();
    let door = guarded(&net);
    let [wrong, unknown] = ["ann", "eve"]
        .map(|user| net.attempt(door.hello("a").user(user).password("wrong")))
        .map(|client| (client.farewell(), client.reason()));
    assert_eq!(wrong, unknown);
    assert!(!wrong.1.contains("password"), "{wrong:?}");
}

#[test]
fn a_device_that_seldom_tries_stays_listed_and_is_marked_once_it_gets_in() {
    let net = Net::new();
    net.operate(|broker| broker.set_date(1_000_000));
    let door = guarded(&net);
    for _ in 0..3 {
        refuse(&net, door.hello("pump").user("anne").password("right"), "192.0.2.1");
        net.wait(3600);
    }
    let seen = |it: &RefusedClient| (it.attempts, it.first_at, it.last_at, it.admitted_at);
    assert_eq!(seen(&refused(&net)[0]), (3, 1_000_000, 8_200_000, None));
    assert_eq!((incidents(&net).refused_clients, incidents(&net).failed_logins.len()), (1, 0));

    let right = || door.hello("pump").user("ann").password("right");
    net.connect(right().proxied("192.0.2.2:1")).disconnect();
    assert_eq!(refused(&net)[0].admitted_at, None);
    net.connect(right().proxied("192.0.2.1:1")).disconnect();
    assert_eq!(refused(&net)[0].admitted_at, Some(11_800_000));
    assert_eq!(incidents(&net).refused_clients, 0);
}

#[test]
fn one_noisy_address_or_id_pushes_out_only_its_own_entries() {
    let net = Net::new();
    let door = guarded(&net);
    refuse(&net, door.hello("elsewhere"), "192.0.2.2");
    (0..2).for_each(|_| refuse(&net, door.hello("neighbour"), "192.0.2.1"));
    for n in 0..4100 {
        refuse(&net, door.hello(&format!("random-{n}")), "192.0.2.1");
    }
    let failed = incidents(&net).failed_logins;
    assert_eq!(Vec::from_iter(failed.iter().map(|it| it.count)), [4102, 1]);
    for n in 0..2500 {
        refuse(&net, door.hello("default"), &format!("[2001:db8:{n:x}::1]"));
    }
    let all = refused(&net);
    for id in ["elsewhere", "neighbour", "random-4099"] {
        assert!(all.iter().any(|it| it.client.as_deref() == Some(id)), "{id}");
    }
    let forgotten = net.inspect(|broker| broker.inspect().forgotten_refusals());
    assert_eq!((all.len(), forgotten), (4000, 2 + 4100 + 2500 - 4000));
    assert!(incidents(&net).failed_logins.iter().any(|it| it.host == "192.0.2.2"));
}

#[test]
fn a_very_long_id_is_cut_and_still_found() {
    let net = Net::new();
    let (door, id) = (guarded(&net), "é".repeat(20_000));
    refuse(&net, door.hello(&id), "192.0.2.1");
    assert_eq!(refused(&net)[0].client, Some("é".repeat(128) + "…"));
    let _real = net.connect(&*id);
    assert_eq!(net.inspect(|broker| broker.inspect().client(&id, 0)).unwrap().refusals.len(), 1);
}

#[test]
fn takeovers_are_counted_in_full_for_each_id() {
    let net = Net::new();
    let _quiet = Vec::from_iter((0..4).map(|_| net.connect("quiet")));
    net.wait(200);
    let _noisy = Vec::from_iter((0..600).map(|_| net.connect("noisy")));
    let counts =
        || Vec::from_iter(incidents(&net).takeovers.into_iter().map(|it| (it.id, it.count)));
    assert_eq!(counts(), [("noisy".into(), 599), ("quiet".into(), 3)]);
    net.wait(101);
    assert_eq!(counts(), [("noisy".into(), 599)]);
    assert_eq!(["noisy", "quiet"].map(|id| net.shown(id).takeovers), [599, 3]);
}
