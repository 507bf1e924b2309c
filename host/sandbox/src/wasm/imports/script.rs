use wasmtime::Result;

use super::Context;
use super::wit::script::Host;

impl Host for Context {
    fn file_name(&mut self) -> Result<String> {
        Ok(self.script.as_ref().map(|script| script.file_name.clone()).unwrap_or_default())
    }

    fn class_name(&mut self) -> Result<Option<String>> {
        Ok(self.script.as_ref().and_then(|script| script.class.clone()))
    }

    fn end_repeat(&mut self) -> Result<()> {
        Ok(self.finish_repeat()?)
    }

    fn state_json(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.state.get(&name).map(serde_json::to_string).transpose()?)
    }

    fn source(&mut self) -> Result<Vec<u8>> {
        Ok(self.script.as_ref().map(|script| script.source.clone()).unwrap_or_default())
    }
}
