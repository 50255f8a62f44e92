//! Applying each line to a draft: finding its keyword, the block that it is for, and its value.

use super::script::{ConfigLine, Script};
use crate::config::draft::{
    BridgeDraft, DEFAULT, Draft, LineTarget, ListenerDraft, OpenBlock, WebhookDraft,
};
use crate::config::error::quote;
use crate::config::forms::Protocol;
use crate::config::keyword::{Keyword, Scope, Setter, Tier};
use crate::config::keywords;
use crate::config::syntax::ValueExtent;

impl Draft {
    /// Applies `script` over the defaults for that much memory.
    pub(in crate::config) fn read(script: &Script, memory: usize) -> Self {
        let position = script.lines.first().map(|line| line.position.clone()).unwrap_or_default();
        let mut draft = Self::new(memory, position, script.remarks.clone());
        for line in &script.lines {
            draft.begin_line(line.position.clone(), line.unit);
            if let Err(cause) = draft.apply(line) {
                draft.fault(cause);
            }
        }
        draft
    }

    fn apply(&mut self, line: &ConfigLine) -> Result<(), String> {
        let name = &line.keyword;
        let plugin_option = name.starts_with("plugin_opt_") || name.starts_with("auth_opt_");
        if plugin_option && self.open().plugin == OpenBlock::Faulty {
            return Ok(());
        }
        let keyword = keywords::find(name, self.open().webhook != OpenBlock::None)?;
        if keyword.tier == Tier::Refused {
            return Err(format!("`{name}` is not supported.{}", keyword.doc));
        }

        let target = self.target(keyword, name)?;
        if line.is_suffixed
            && matches!((&keyword.scope, target), (Scope::Security(_), LineTarget::Global))
        {
            return Err("this would apply to every listener; remove the suffix, or set \
                        CULEX_PER_LISTENER_SETTINGS=true"
                .into());
        }
        let (value, surplus) = keyword.extent.cut(&line.rest);
        let stored = if value.is_empty() { None } else { self.store(keyword, target, value) };
        self.record(keyword, target);
        match stored {
            Some(()) => {}
            None if value.is_empty() => {
                return Err(format!("`{name}` needs a value: {}", keyword.expected));
            }
            None if keyword.secret => return Err(format!("`{name}` takes {}", keyword.expected)),
            None => {
                return Err(format!("`{name}` takes {}, not {}", keyword.expected, quote(value)));
            }
        }

        if keyword.tier == Tier::Ignored {
            self.remarks.note(&line.position, format!("`{name}` is ignored.{}", keyword.doc));
        } else if !surplus.is_empty() {
            let (value, surplus) = (quote(value), quote(surplus));
            let warning = format!("`{name}` is {value}, and the {surplus} after that is ignored");
            self.remarks.warn(&line.position, warning);
        }
        Ok(())
    }

    /// A line that starts a block leaves it faulty, until its value has been stored.
    fn target(&mut self, keyword: &Keyword, name: &str) -> Result<LineTarget, String> {
        let inside = |block, target: fn(usize) -> LineTarget, opener| match block {
            OpenBlock::At(index) => Ok(target(index)),
            OpenBlock::Faulty => Ok(LineTarget::Nothing),
            _ => Err(format!("`{name}` must stand below a `{opener}` line, in the same file")),
        };
        let open = self.open();
        match keyword.scope {
            Scope::Global(_) => {}
            Scope::NewListener(_) => open.listener = OpenBlock::Faulty,
            // Both kinds of block have `topic` lines, so each closes the other.
            Scope::NewBridge(_) => {
                (open.bridge, open.webhook) = (OpenBlock::Faulty, OpenBlock::None)
            }
            Scope::NewWebhook(_) => {
                (open.webhook, open.bridge) = (OpenBlock::Faulty, OpenBlock::None)
            }
            Scope::NewPlugin(_) => open.plugin = OpenBlock::Faulty,
            Scope::Bridge(_) => return inside(open.bridge, LineTarget::Bridge, "connection"),
            Scope::Webhook(_) => return inside(open.webhook, LineTarget::Webhook, "webhook"),
            Scope::Plugin(_) => return inside(open.plugin, LineTarget::Plugin, "plugin"),
            Scope::Security(_) => return self.security_target(),
            Scope::Listener(_) | Scope::ListenerOrDefault(_) => return self.listener_target(),
            Scope::DefaultListener(_) => {
                if open.listener != OpenBlock::None {
                    open.listener = OpenBlock::Ambiguous;
                }
                return Ok(LineTarget::Listener(DEFAULT));
            }
        }
        Ok(LineTarget::Global)
    }

    /// A value in a faulty block is still checked.
    fn store(&mut self, keyword: &Keyword, target: LineTarget, value: &str) -> Option<()> {
        use Scope::*;
        match (&keyword.scope, target) {
            (
                Global(set) | NewListener(set) | NewBridge(set) | NewWebhook(set) | NewPlugin(set),
                _,
            ) => set(self, value),
            (Security(set), LineTarget::Global) => set(&mut self.security, value),
            (Security(set), LineTarget::Listener(index)) => {
                let security = &mut self.listeners[index].security;
                let before = security.clone();
                set(security, value)?;
                if index == DEFAULT && *security != before && !security.is_blank() {
                    self.misplace(&format!("with `per_listener_settings`, `{}`", keyword.names[0]));
                }
                Some(())
            }
            (Security(set), _) => set(&mut Default::default(), value),
            (Listener(set) | ListenerOrDefault(set), LineTarget::Listener(DEFAULT)) => {
                self.store_in_default(keyword, *set, value)
            }
            (Listener(set) | ListenerOrDefault(set) | DefaultListener(set), target) => match target
            {
                LineTarget::Listener(index) => set(&mut self.listeners[index], value),
                _ => set(&mut ListenerDraft::default_listener(&self.position), value),
            },
            (Bridge(set), LineTarget::Bridge(index)) => set(&mut self.bridges[index], value),
            (Bridge(set), _) => set(&mut BridgeDraft::new(String::new(), &self.position), value),
            (Webhook(set), LineTarget::Webhook(index)) => set(&mut self.webhooks[index], value),
            (Webhook(set), _) => set(&mut WebhookDraft::new(String::new(), &self.position), value),
            (Plugin(set), LineTarget::Plugin(index)) => set(&mut self.plugins[index], value),
            (Plugin(_), _) => Some(()),
        }
    }

    fn store_in_default(
        &mut self,
        keyword: &Keyword,
        set: Setter<ListenerDraft>,
        value: &str,
    ) -> Option<()> {
        let before = self.listeners[DEFAULT].clone();
        set(&mut self.listeners[DEFAULT], value)?;
        match keyword.scope {
            _ if self.listeners[DEFAULT] == before => {}
            // The admin API would take the place of the only MQTT listener, or open on every
            // address.
            _ if self.listeners[DEFAULT].protocol == Protocol::HttpApi => {
                self.listeners[DEFAULT] = before;
                self.fault("`protocol http_api` must stand below a `listener`, in the same file");
            }
            Scope::ListenerOrDefault(_) => self.default_changed_at = Some(self.position.clone()),
            _ => self.misplace(&format!("`{}`", keyword.names[0])),
        }
        Some(())
    }

    /// Notes where the keyword stood, and warns if that overrides a path, a name or an access rule.
    fn record(&mut self, keyword: &Keyword, target: LineTarget) {
        let positions = match target {
            LineTarget::Global => &mut self.positions,
            LineTarget::Listener(index) => &mut self.listeners[index].positions,
            LineTarget::Bridge(index) => &mut self.bridges[index].positions,
            LineTarget::Webhook(index) => &mut self.webhooks[index].positions,
            LineTarget::Plugin(index) => &mut self.plugins[index].positions,
            LineTarget::Nothing => return,
        };
        let name = keyword.names[0];
        let Some(earlier) = positions.insert(name, self.position.clone()) else { return };
        // A variable is there to override the file.
        if keyword.adds_up || self.position.line.is_none() {
            return;
        }
        let reach = match (&keyword.scope, keyword.extent) {
            (Scope::Security(_), _) if target == LineTarget::Global => ", for every listener",
            (Scope::Security(_) | Scope::Bridge(_) | Scope::Webhook(_), _)
            | (_, ValueExtent::Line) => "",
            _ => return,
        };
        self.remarks
            .warn(&self.position, format!("this `{name}` replaces that at {earlier}{reach}"));
    }
}
