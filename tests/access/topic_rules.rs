//! Rules of which the first that matches decides: those of a role, and those of a login.

use culex::QoS;
use culex::access::users::{Edit, Ranking, Role, RoleRule, RuleKind, User};
use culex::access::{Operation, PatternValues, PublishFlags, TopicRules};
use culex::topic::{TopicFilter, TopicName};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const FLAGS: PublishFlags = PublishFlags { qos: QoS::AtMostOnce, retain: false };

/// Whether a rule's filter matches all that `subject` does, level by level.
fn covers(rule: &str, subject: &str, names: [&str; 2]) -> bool {
    if subject.starts_with('$') != rule.starts_with('$') {
        return false;
    }
    let mut levels = subject.split('/');
    for wanted in rule.split('/') {
        let wanted = [("%c", names[0]), ("%u", names[1])]
            .into_iter()
            .find(|it| it.0 == wanted)
            .map_or(wanted, |it| it.1);
        match (wanted, levels.next()) {
            ("#", _) => return true,
            ("+", Some(level)) if level != "#" => {}
            (_, level) if level == Some(wanted) => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

fn filters(levels: &'static [&'static str]) -> impl Strategy<Value = String> {
    let parts = (any::<[bool; 3]>(), prop::collection::vec(prop::sample::select(levels), 0..4));
    parts.prop_map(|([is_reserved, also, has_tail], levels)| {
        let (head, tail) = ((is_reserved && also).then_some("$s"), has_tail.then_some("#"));
        let text = Vec::from_iter(head.into_iter().chain(levels).chain(tail)).join("/");
        if text.is_empty() { "a".into() } else { text }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_role_decides_as_its_first_rule_that_matches(
        rules in prop::collection::vec((filters(&["a", "b", "", "+", "%c", "%u", "a%c"]), -1..2, any::<bool>()), 0..8),
        subject in filters(&["a", "b", "", "+", "aa", "a%c"]),
    ) {
        let (mut edit, mut role, names) = (Edit::default(), Role::default(), ["a", "b"]);
        role.set_rules([RuleKind::PublishClientSend, RuleKind::SubscribePattern].into_iter().flat_map(|kind| {
            rules.iter().map(move |(filter, priority, allows)| RoleRule::new(kind, filter, *priority, *allows).unwrap())
        }));
        let expected = role.rules().iter().find(|it| covers(it.filter(), &subject, names)).map(RoleRule::allows);
        edit.set_role("r", Some(role));
        edit.set_user("b", Some(User { roles: Ranking::from_iter([("r", 0)]), ..User::default() }));

        let (permissions, names) = (edit.permissions(Some("b")).unwrap(), PatternValues::of("a", Some("b")));
        let subscribe = Operation::Subscribe(TopicFilter::new(subject.as_bytes()).unwrap(), QoS::AtMostOnce);
        prop_assert_eq!(permissions.decide(subscribe, &names), expected);
        if let Ok(topic) = TopicName::new(subject.as_bytes()) {
            prop_assert_eq!(permissions.decide(Operation::Write(topic, FLAGS), &names), expected);
        }
    }
}

/// What the client `id` of the user `ann` may do with a topic or a filter: publish, subscribe, read.
fn verdicts(acl: &Value, id: &str, subject: &str) -> String {
    let (rules, names) = (TopicRules::from_json(acl).unwrap(), PatternValues::of(id, Some("ann")));
    let (topic, filter) =
        (TopicName::new(subject.as_bytes()).ok(), TopicFilter::new(subject.as_bytes()).unwrap());
    let operations = [
        ('p', topic.map(|topic| Operation::Write(topic, FLAGS))),
        ('s', Some(Operation::Subscribe(filter, QoS::AtLeastOnce))),
        ('r', topic.map(Operation::Read)),
    ];
    operations
        .iter()
        .filter(|(_, it)| it.is_some_and(|it| rules.allows(it, &names)))
        .map(|it| it.0)
        .collect()
}

#[test]
fn the_older_form_lists_what_is_allowed() {
    let acl = json!({ "pub": ["up/${clientid}", "eq raw/${username}"], "sub": ["down/#"], "all": ["u-${username}/+"] });
    let expected = [
        ("up/id", "p"),
        ("up/other", ""),
        ("raw/${username}", "p"),
        ("raw/ann", ""),
        ("down", "sr"),
        ("down/+/#", "s"),
        ("u-ann/x", "psr"),
        ("u-ann/+", "s"),
        ("u-ann/#", ""),
        ("#", ""),
    ];
    for (subject, expected) in expected {
        assert_eq!(verdicts(&acl, "id", subject), expected, "{subject}");
    }
}

#[test]
fn a_literal_rule_is_about_one_filter_and_withholds_nothing_that_another_brings() {
    let rule = |permission, topic| json!({ "permission": permission, "action": "subscribe", "topic": topic });
    let acl = json!([rule("deny", "eq a/#"), rule("allow", "a/#"), rule("allow", "eq b/#")]);
    for (subject, expected) in [("a/#", ""), ("a/x", "sr"), ("b/#", "s"), ("b/x", "r")] {
        assert_eq!(verdicts(&acl, "id", subject), expected, "{subject}");
    }
}

#[test]
fn a_name_cannot_reach_into_the_topics_of_another() {
    let allows = json!({ "all": ["d/${clientid}/#", "${clientid}/x"] });
    for (id, subject) in [("+", "d/+/x"), ("#", "d/#"), ("a/b", "d/a/b/x"), ("$SYS", "$SYS/x")] {
        assert_eq!(verdicts(&allows, id, subject), "", "{id}");
    }
    let rule =
        |permission, topic| json!({ "permission": permission, "action": "all", "topic": topic });
    let denies = json!([rule("deny", "d/${clientid}/key"), rule("allow", "#")]);
    assert_eq!(verdicts(&denies, "a/b", "d/a/b/key"), "");
}

#[test]
fn rules_that_are_not_understood_or_too_many_are_refused() {
    let with = |key: &str, value: Value| {
        let mut rule = json!({ "permission": "allow", "action": "all", "topic": "t" });
        rule[key] = value;
        rule
    };
    let alternating = (0..102).map(|n| with("retain", (n % 2 == 0).into()));
    let cases = [
        (json!([with("ipaddr", "10.0.0.0/8".into())]), "unknown field"),
        (json!([with("topic", "a/#/b".into())]), "rule 1"),
        (json!([with("topic", "${cert_subject}".into())]), "placeholders"),
        (json!([with("qos", json!([3]))]), "QoS"),
        (json!({ "pub": "t" }), "invalid type"),
        (json!("t"), "invalid type"),
        (json!({ "all": vec!["t"; 1001] }), "1000 rules"),
        (alternating.collect(), "over 100 times"),
    ];
    for (acl, words) in cases {
        let error = TopicRules::from_json(&acl).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
