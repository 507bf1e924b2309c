use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use wasmtime::Result;

use super::wit::script::Host;
use super::{Context, Phase};

impl Host for Context {
    fn file_name(&mut self) -> Result<String> {
        Ok(self.script.as_ref().map(|script| script.file_name.clone()).unwrap_or_default())
    }

    fn class_name(&mut self) -> Result<Option<String>> {
        Ok(self.script.as_ref().and_then(|script| script.class.clone()))
    }

    fn uses_only(&mut self, code: String) -> Result<()> {
        if let Some(script) = self.script.as_ref().filter(|_| self.phase == Phase::Describe) {
            self.declared.digest_in_use = Some(script.digest_with(code.as_bytes()));
        }
        Ok(())
    }

    fn end_repeat(&mut self) -> Result<()> {
        Ok(self.finish_repeat()?)
    }

    fn state_json(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.restored.get(&name).map(serde_json::to_string).transpose()?)
    }

    fn deflate(&mut self, data: Vec<u8>) -> Result<Vec<u8>> {
        // This is the quickest level that fits its codes to the data.
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(2));
        for chunk in data.chunks(1 << 20) {
            self.meter.check()?;
            encoder.write_all(chunk)?;
        }
        Ok(encoder.finish()?)
    }

    fn time_zone(&mut self) -> Result<Vec<(i64, i32, bool, String)>> {
        let periods = self.facts.time_zone.iter().cloned();
        Ok(periods.map(|it| (it.since, it.rule.offset, it.rule.is_summer, it.rule.name)).collect())
    }

    fn source(&mut self) -> Result<Vec<u8>> {
        Ok(self.script.as_ref().map(|script| script.source.clone()).unwrap_or_default())
    }
}
