use callbox_core::Hook;
use callbox_core::config::Limit;
use wasmtime::Result;

use super::wit::events::{Host, Value};
use super::wit::types::Part;
use super::{Answer, Context, Phase, values};

impl Host for Context {
    fn watch(&mut self, name: String) -> Answer {
        self.only_in(Phase::Configure)?;
        self.receive(Limit::ValueSize, size_of::<String>() + name.len())?;
        self.declared.events.insert(name);
        self.declared.every[Hook::Event as usize] = 1;
        Ok(())
    }

    fn name(&mut self) -> Result<String> {
        Ok(self.input.event.as_ref().map(|(name, _)| name.clone()).unwrap_or_default())
    }

    fn values(&mut self) -> Result<Value> {
        let event = self.input.event.as_ref();
        Ok(event.map_or(vec![Part::Mapping(0)], |(_, values)| values::flatten(values)))
    }
}
