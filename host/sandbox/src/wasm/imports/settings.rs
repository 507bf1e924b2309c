use wasmtime::Result;

use super::wit::settings::{Host, Value};
use super::{Context, values};

impl Host for Context {
    fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.settings.keys().cloned().collect())
    }

    fn get(&mut self, name: String) -> Result<Option<Value>> {
        Ok(self.settings.get(&name).map(values::flatten))
    }
}
