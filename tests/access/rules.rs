//! The compiled rules against a plain reading of each line in turn.

use culex::access::Acl;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::acl::mode;

#[derive(Clone, Debug)]
struct Rule {
    keyword: &'static str,
    access: &'static str,
    filter: String,
}

fn path(levels: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(levels), 1..4).prop_map(|levels| levels.join("/"))
}

fn rule() -> impl Strategy<Value = Rule> {
    let stem = path(&["a", "b", "ab", "aa", "", "$a", "+", "+", "%c", "%u", "a%c", "%u%c", "%cb"]);
    let filter = (stem, 0..12).prop_map(|(stem, end)| match end {
        0 => "#".into(),
        _ if end < 5 || stem.is_empty() => stem + "/#",
        _ => stem,
    });
    (select(&["topic", "pattern"]), select(&["read", "write", "readwrite", "deny"]), filter)
        .prop_map(|(keyword, access, filter)| Rule { keyword, access, filter })
}

fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    for part in filter.split('/') {
        match (part, levels.next()) {
            ("#", _) => return true,
            (_, Some(level)) if part == "+" || part == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

fn applies(rule: &Rule, id: &str, user: &str, topic: &str) -> bool {
    if topic.starts_with('$') && rule.filter.starts_with(['+', '#']) {
        return false;
    }
    if rule.keyword == "topic" {
        return matches(&rule.filter, topic);
    }
    let overreaches = [("%c", id), ("%u", user)]
        .iter()
        .any(|(gap, name)| rule.filter.contains(gap) && (name.is_empty() || name.contains('/')))
        || topic.starts_with('$') && !rule.filter.starts_with('$');
    (rule.access == "deny" || !overreaches)
        && !id.contains('+')
        && matches(&rule.filter.replace("%c", id).replace("%u", user), topic)
}

fn allows(rules: &[Rule], id: &str, user: &str, topic: &str, need: &str) -> bool {
    let decide = |keyword| {
        let says = |word| {
            let mut rules = rules.iter().filter(|rule| rule.keyword == keyword);
            rules.any(|rule| rule.access.contains(word) && applies(rule, id, user, topic))
        };
        if says("deny") { Some(false) } else { says(need).then_some(true) }
    };
    decide("topic").or(decide("pattern")).unwrap_or(false)
}

proptest! {
    #![proptest_config(Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(1883),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_tree_agrees_with_the_lines(
        rules in vec(rule(), 0..16),
        id in select(&["a", "b", "ab", "", "a/b", "$a", "+"]),
        user in select(&["a", "b", "b/", "$"]),
        topics in vec(path(&["a", "b", "ab", "aa", "bb", "", "$a", "%c"]), 40),
    ) {
        let line = |rule: &Rule| format!("{} {} {}\n", rule.keyword, rule.access, rule.filter);
        let file = format!("user {user}\n{}", rules.iter().map(line).collect::<String>());
        let permissions = Acl::parse(file.as_bytes()).unwrap().0.permissions(id, Some(user));
        for topic in topics.iter().filter(|topic| !topic.is_empty()) {
            let expected = ["read", "write"].map(|need| allows(&rules, id, user, topic, need));
            let mode = mode(&permissions, topic);
            prop_assert_eq!(['r', 'w'].map(|letter| mode.contains(letter)), expected, "{}", topic);
        }
    }
}
