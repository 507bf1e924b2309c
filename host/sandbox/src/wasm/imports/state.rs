use callbox_core::Halt;
use callbox_core::config::Limit;
use wasmtime::Result;

use super::wit::state::{Host, Value};
use super::{Context, Phase, values};

impl Host for Context {
    fn put(&mut self, name: String, value: Value) -> Result<()> {
        if self.phase != Phase::Snapshot {
            return Err(Halt::fault("it called `state.put` outside `snapshot`").into());
        }
        self.receive(Limit::State, name.len() + values::size(&value))?;
        self.state.insert(name, values::assemble(value)?);
        Ok(())
    }

    fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.state.keys().cloned().collect())
    }

    fn get(&mut self, name: String) -> Result<Option<Value>> {
        Ok(self.state.get(&name).map(values::flatten))
    }
}
