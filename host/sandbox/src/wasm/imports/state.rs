use callbox_core::Halt;
use callbox_core::config::Limit;
use wasmtime::Result;

use super::wit::state::{Host, Value};
use super::{Context, Phase, values};

impl Context {
    pub(super) fn put_state(&mut self, name: String, value: callbox_core::Value) -> Result<()> {
        if self.phase != Phase::Snapshot {
            return Err(Halt::fault("it called `state.put` outside `snapshot`").into());
        }
        self.receive(Limit::State, name.len() + value.footprint())?;
        self.state.insert(name, value);
        Ok(())
    }
}

impl Host for Context {
    fn put(&mut self, name: String, value: Value) -> Result<()> {
        self.put_state(name, values::assemble(value)?)
    }

    fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.restored.keys().cloned().collect())
    }

    fn get(&mut self, name: String) -> Result<Option<Value>> {
        Ok(self.restored.get(&name).map(values::flatten))
    }
}
