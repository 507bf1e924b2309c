use callbox_core::config::{Grant, Limit};
use callbox_core::text::{printable, suggest};
use callbox_core::{HOOKS, Halt, Hook, Setting};
use wasmtime::Result;

use super::wit::manifest::{Host, Value};
use super::{Context, Phase, values};

impl Context {
    fn declare(&mut self, bytes: usize) -> Result<()> {
        if ![Phase::Describe, Phase::Configure].contains(&self.phase) {
            return Err(Halt::fault("it changed its manifest after `configure`").into());
        }
        Ok(self.receive(Limit::ValueSize, bytes)?)
    }
}

impl Host for Context {
    fn about(&mut self, text: String) -> Result<()> {
        self.declare(text.len())?;
        self.declared.about = printable(&text);
        Ok(())
    }

    fn setting(
        &mut self,
        name: String,
        expects: String,
        default: Option<Value>,
        doc: String,
    ) -> Result<()> {
        let default_size = default.as_deref().map_or(0, values::size);
        self.declare(size_of::<Setting>() + name.len() + expects.len() + default_size + doc.len())?;
        let default = default.map(values::assemble).transpose()?;
        self.declared.settings.push(Setting::new(&name, &expects, default, &doc));
        Ok(())
    }

    fn any_setting(&mut self) -> Result<()> {
        self.declare(0)?;
        self.declared.any_setting = true;
        Ok(())
    }

    fn subscribe(&mut self, hook: String, every: u64) -> Result<()> {
        self.declare(0)?;
        let Some(&(hook, ..)) = HOOKS.iter().find(|(.., name)| *name == hook) else {
            let hook = &hook[..hook.floor_char_boundary(100)];
            let hint = suggest(hook, HOOKS.map(|(.., name)| name));
            return Err(Halt::fault(format!("there is no hook `{hook}`; {hint}")).into());
        };
        self.declared.every[hook as usize] = every;
        if every > 0 && matches!(hook, Hook::Records | Hook::Tensors) {
            self.access.needed.insert(Grant::Data);
        }
        Ok(())
    }

    fn need(&mut self, grant: String) -> Result<()> {
        self.declare(0)?;
        self.access
            .needed
            .insert(grant[..grant.floor_char_boundary(100)].parse().map_err(Halt::fault)?);
        Ok(())
    }
}
