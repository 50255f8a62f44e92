//! The list of clients, and what is remembered of those that left.

use culex::broker::ops::{ClientDetail, ClientOrder, ClientQuery, Presence};
use culex::codec::Version::V311;

use crate::support::*;

/// The ids of every page.
fn listed(net: &Net, search: &str, state: Option<Presence>, limit: usize) -> Vec<String> {
    let (query, mut after, mut ids) =
        (ClientQuery { search: search.into(), state, ..ClientQuery::default() }, None, Vec::new());
    loop {
        let page = net.operate(|broker| broker.inspect().clients(&query, after.as_deref(), limit));
        assert!(page.items.len() <= limit);
        ids.extend(page.items.into_iter().map(|client| client.id));
        after = page.next;
        if after.is_none() {
            return ids;
        }
    }
}

fn detail(net: &Net, id: &str) -> ClientDetail {
    net.operate(|broker| broker.inspect().client(id, 0)).unwrap()
}

#[test]
fn clients_in_every_state_are_paged_in_order_and_can_be_searched() {
    let net = Net::new();
    let _b = net.connect(hello("b-Lamp").user("Ann"));
    net.connect(hello("d").persistent().proxied("[2001:db8::7]:99")).disconnect();
    ["a", "c", "e-lamp"].iter().for_each(|id| net.connect(*id).hang_up());
    for limit in 1..7 {
        assert_eq!(listed(&net, "", None, limit), ["a", "b-Lamp", "c", "d", "e-lamp"]);
    }
    assert_eq!(listed(&net, "LAMP", None, 1), ["b-Lamp", "e-lamp"]);
    assert_eq!(listed(&net, "ann", None, 9), ["b-Lamp"]);
    assert_eq!(listed(&net, "[2001:DB8::7]:99", None, 9), ["d"]);
    assert_eq!(listed(&net, "", Some(Presence::Online), 9), ["b-Lamp"]);
    assert_eq!(listed(&net, "", Some(Presence::Offline), 9), ["d"]);
    assert_eq!(listed(&net, "lamp", Some(Presence::Gone), 9), ["e-lamp"]);
}

#[test]
fn a_device_that_keeps_dropping_shows_how_often_and_why() {
    let net = Net::new();
    net.operate(|broker| broker.set_date(1_000_000));
    net.connect("sensor").hang_up();
    let _silent = net.connect(hello("sensor").version(V311).keep_alive(10));
    net.wait(20);
    let gone = detail(&net, "sensor").summary;
    assert_eq!((gone.state, gone.version, gone.disconnects), (Presence::Gone, Some("3.1.1"), 2));
    assert_eq!(gone.last_seen, 1_000_000);

    let _back = net.connect("sensor");
    let back = detail(&net, "sensor").summary;
    let last = back.last_disconnect.unwrap();
    assert_eq!((last.at, &*last.reason), (1_015_000, "exceeded timeout"));
    assert_eq!((back.state, back.connected_at), (Presence::Online, Some(1_020_000)));
}

#[test]
fn a_session_that_has_timed_out_was_last_seen_when_it_last_spoke() {
    let net = Net::new();
    net.operate(|broker| broker.set_date(1_000_000));
    let sensor = net.connect(hello("sensor").persistent().keep_alive(10));
    net.wait(4);
    assert!(sensor.ping());
    net.wait(60);
    let shown = net.shown("sensor");
    assert_eq!((shown.state, shown.last_seen), (Presence::Offline, 1_004_000));
}

#[test]
fn a_ranking_by_time_does_not_shift_with_each_reading_of_the_date() {
    let net = Net::new();
    let _client = net.connect("client");
    let ranks = [1_000_000, 1_000_002, 999_999, 2_000_000].map(|date| {
        net.operate(|broker| broker.set_date(date));
        let order = ClientOrder::LastSeen;
        net.inspect(|it| it.inspect().survey(&ClientQuery::default(), order, None)).items[0].0
    });
    assert_eq!(ranks, [1_000_000, 1_000_000, 1_000_000, 2_000_000]);
}

#[test]
fn a_session_shows_its_subscriptions_its_will_and_its_backlog() {
    let net = Net::new();
    let filters = ["/", "a/+/seventeen-bytes-xx/#", "$share/crew/jobs/é"];
    let reader = net.connect(hello("reader").expiry(60).will(msg("bye", "gone").qos(1)));
    reader.subscribe(filters.iter().zip(0..).map(|(text, qos)| filter(text, qos)));
    let ClientDetail { filters: page, will, session_expiry, .. } = detail(&net, "reader");
    let shown: Vec<_> = page.items.iter().map(|it| (&*it.filter, it.qos)).collect();
    assert_eq!(shown, [(filters[0], 0), (filters[1], 1), (filters[2], 2)]);
    assert_eq!((&*will.unwrap().topic, session_expiry), ("bye", Some(60)));

    reader.disconnect();
    net.connect("writer").publish_all((0..7).map(|n| msg("a/b/seventeen-bytes-xx", n).qos(1)));
    assert_eq!(detail(&net, "reader").summary.queued, 7);
    let backlogs = net.operate(|broker| broker.inspect().backlogs(0, 5)).unwrap();
    assert_eq!(
        (&*backlogs[0].name, backlogs[0].messages, backlogs[0].online),
        ("reader", 7, false)
    );
}

#[test]
fn many_subscriptions_come_in_pages() {
    let net = Net::new();
    let reader = net.connect("reader");
    reader.subscribe((0..2500).map(|n| filter(&n.to_string(), 0)));
    let (mut seen, mut next, mut pages) = (std::collections::BTreeSet::new(), Some(0), 0);
    while let Some(offset) = next {
        let page = net.operate(|broker| broker.inspect().client("reader", offset)).unwrap().filters;
        assert!(page.items.into_iter().all(|it| seen.insert(it.filter)));
        (next, pages) = (page.next, pages + 1);
    }
    assert_eq!((seen.len(), pages), (2500, 3));
}

#[test]
fn only_the_latest_of_those_that_have_gone_are_remembered() {
    let net = Net::new();
    let id = |n: usize| format!("{n:03}{}", "x".repeat(60_000));
    (0..100).for_each(|n| net.connect(&*id(n)).hang_up());
    let remembered = listed(&net, "", None, 1000);
    assert!((50..100).contains(&remembered.len()));
    assert!(remembered.last() == Some(&id(99)));
}

#[test]
fn refusals_are_kept_apart_from_the_client_whose_id_they_claim() {
    let net = Net::new();
    let door =
        net.listen(rules().anonymous(false).passwords(&password_file("salt", &[("ann", "right")])));
    let _real = net.connect(door.user("ann").password("right"));
    (0..300).for_each(|_| assert!(net.attempt(door.user("ann").password("wrong")).is_closed()));
    let ClientDetail { summary, refusals, .. } = detail(&net, "ann");
    assert_eq!((summary.state, summary.disconnects), (Presence::Online, 0));
    assert_eq!((refusals.len(), refusals[0].username.as_deref()), (1, Some("ann")));
    assert_eq!(net.counters().refused_logins, 300);
}
