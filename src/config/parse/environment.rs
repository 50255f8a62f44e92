//! `CULEX_KEYWORD` variables, as lines that follow the file's.
//!
//! A suffix such as `_2` puts a variable in a further group. Each group is like a file of its own,
//! so it can hold one listener and its options, or repeat a keyword that adds up.

use std::ffi::OsString;

use super::script::{ConfigLine, Script};
use crate::config::error::Position;
use crate::config::keyword::{Keyword, Scope};
use crate::config::keywords::{self, closest};

const PREFIX: &str = "CULEX_";
/// What the other subcommands read.
const FOR_TOOLS: [&str; 2] = ["PASSWORD", "TOKEN"];

struct Variable {
    name: String,
    value: String,
    group: u32,
    keyword: &'static Keyword,
}

impl Script {
    pub(in crate::config) fn add_environment(
        &mut self,
        all: impl IntoIterator<Item = (OsString, OsString)>,
    ) {
        let mut variables = Vec::new();
        for (name, value) in all {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            // Compose files pass a variable that is not set as an empty one.
            if !value.trim().is_empty() {
                variables.extend(self.recognise(&name, value.trim()));
            }
        }
        variables.sort_by_key(|variable| (variable.group, variable.rank(), variable.name.clone()));

        for group in variables.chunk_by(|a, b| a.group == b.group) {
            let unit = self.new_unit();
            let has_listener = group.iter().any(Variable::opens_listener);
            for variable in group {
                let position = Position::new(&variable.name, self.lines.len());
                match variable.objection(has_listener) {
                    Some(cause) => self.remarks.fault(&position, cause),
                    None => {
                        let (keyword, rest) =
                            (variable.keyword.names[0].into(), variable.value.clone());
                        let is_suffixed = variable.group > 1;
                        self.lines.push(ConfigLine { position, unit, is_suffixed, keyword, rest });
                    }
                }
            }
        }
    }

    fn recognise(&mut self, name: &str, value: &str) -> Option<Variable> {
        let variable =
            |keyword, group| Variable { name: name.into(), value: value.into(), group, keyword };
        if name == "MOSQUITTO_PERSISTENCE_LOCATION" {
            return Some(variable(find("persistence_location")?, 0));
        }
        let whole = name
            .strip_prefix(PREFIX)
            .filter(|&it| !FOR_TOOLS.contains(&it) && !names_a_service(name, value))?;
        let whole = whole.to_ascii_lowercase();
        if let Some(keyword) = find(&whole) {
            return Some(variable(keyword, 1));
        }
        let numbered = whole.rsplit_once('_').and_then(|(stem, n)| Some((stem, n.parse().ok()?)));
        let (stem, group) = numbered.unwrap_or((&whole, 1));
        if let Some(keyword) = find(stem) {
            return Some(variable(keyword, group));
        }

        // Other programs have their own `CULEX_VERSION` and the like, so only a typo is a fault.
        let position = Position::new(name, self.lines.len());
        match closest(stem).map(|meant| meant.replace('.', "_").to_ascii_uppercase()) {
            Some(meant) => {
                self.remarks
                    .fault(&position, format!("no such setting; did you mean {PREFIX}{meant}?"));
            }
            None => self.remarks.warn(&position, "this names no setting, and is ignored"),
        }
        None
    }
}

impl Variable {
    /// Variables have no order, so each group is put in one that a file would be right in.
    fn rank(&self) -> u8 {
        match self.keyword.names[0] {
            "per_listener_settings" => 0,
            _ if self.opens_listener() => 1,
            _ => 2,
        }
    }

    fn opens_listener(&self) -> bool {
        matches!(self.keyword.scope, Scope::NewListener(_) | Scope::DefaultListener(_))
    }

    fn objection(&self, has_listener: bool) -> Option<String> {
        let only_in_a_file = || format!("`{}` can stand only in a file", self.keyword.names[0]);
        match self.keyword.scope {
            Scope::NewBridge(_)
            | Scope::Bridge(_)
            | Scope::NewWebhook(_)
            | Scope::Webhook(_)
            | Scope::NewPlugin(_)
            | Scope::Plugin(_) => Some(only_in_a_file()),
            _ if self.keyword.names[0] == "include_dir" => Some(only_in_a_file()),
            Scope::Listener(_) | Scope::ListenerOrDefault(_) if !has_listener => {
                let suffix =
                    if self.group == 1 { String::new() } else { format!("_{}", self.group) };
                Some(format!("this is an option of a listener, and needs {PREFIX}LISTENER{suffix}"))
            }
            _ => None,
        }
    }
}

/// A variable's name cannot hold the dot of `ciphers_tls1.3`.
fn find(name: &str) -> Option<&'static Keyword> {
    keywords::all().find(|keyword| keyword.names.iter().any(|it| it.replace('.', "_") == name))
}

/// Whether Kubernetes made the variable, for a service called `culex` or `culex-something`.
fn names_a_service(name: &str, value: &str) -> bool {
    let url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    let words: Vec<_> = name.split('_').collect();
    (name.ends_with("_PORT") && url)
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| matches!(three, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}
