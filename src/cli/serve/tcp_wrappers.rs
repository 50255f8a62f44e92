//! Debian's Mosquitto obeys `hosts.allow` and `hosts.deny`. culex does not, and must say so.

use log::warn;

pub(super) fn warn_if_used() {
    for path in ["/etc/hosts.allow", "/etc/hosts.deny"] {
        let rules = std::fs::read_to_string(path).unwrap_or_default();
        if let Some(line) = rules.lines().position(concerns_mosquitto) {
            warn!(
                "{path}:{}: Debian's Mosquitto obeys this rule, and culex does not. \
                 Use a firewall to keep those addresses out.",
                line + 1
            );
        }
    }
}

/// A rule starts with the daemons that it is for (hosts_access(5)).
fn concerns_mosquitto(line: &str) -> bool {
    let daemons = line.split_once(':').map_or("", |(daemons, _)| daemons.trim_start());
    let is_it = |name: &str| ["mosquitto", "all"].iter().any(|it| name.eq_ignore_ascii_case(it));
    !daemons.starts_with('#') && daemons.split([' ', '\t', ',', '@']).any(is_it)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_rules_for_mosquitto_or_for_every_daemon_count() {
        for (line, counts) in [
            ("mosquitto: ALL", true),
            ("sshd, Mosquitto : 10.", true),
            ("ALL: PARANOID", true),
            ("# ALL: PARANOID", false),
            ("sshd: ALL", false),
            ("", false),
        ] {
            assert_eq!(super::concerns_mosquitto(line), counts, "{line}");
        }
    }
}
