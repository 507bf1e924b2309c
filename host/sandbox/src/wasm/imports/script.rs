use callbox_core::config::Grant;
use wasmtime::{Error, Result};
use zlib_rs::{Deflate, DeflateConfig, DeflateFlush, Status, Strategy};

use super::wit::script::Host;
use super::{Context, Phase};

/// How much is compressed between two looks at the hook's time.
const BYTES_BETWEEN_CHECKS: usize = 1 << 20;

impl Host for Context {
    fn file_name(&mut self) -> Result<String> {
        Ok(self.script.as_ref().map(|script| script.file_name.clone()).unwrap_or_default())
    }

    fn class_name(&mut self) -> Result<Option<String>> {
        Ok(self.script.as_ref().and_then(|script| script.class.clone()))
    }

    fn may_need(&mut self, grant: String, place: String) -> Result<()> {
        let Ok(grant) = grant.parse::<Grant>() else { return Ok(()) };
        let is_new = self.phase == Phase::Describe && self.declared.may_need.insert(grant);
        if is_new && !self.access.could_have(grant) {
            let warning = format!("{place} will fail: {}", self.access.denial(grant));
            super::wit::log::Host::warn(self, warning)?;
        }
        Ok(())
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
        // The interpreter compresses only pictures, as differences from line to line. Those repeat
        // in runs or not at all, so a search for other repeats would triple the time for little.
        let config = DeflateConfig { strategy: Strategy::Rle, ..DeflateConfig::default() };
        let mut deflate = Deflate::new_with_config(config);
        let mut out = vec![0; zlib_rs::compress_bound(data.len())];
        loop {
            self.meter.check()?;
            let rest = &data[deflate.total_in() as usize..];
            let (chunk, flush) = match rest.get(..BYTES_BETWEEN_CHECKS) {
                Some(chunk) => (chunk, DeflateFlush::NoFlush),
                None => (rest, DeflateFlush::Finish),
            };
            let room = &mut out[deflate.total_out() as usize..];
            match deflate.compress(chunk, room, flush).map_err(|it| Error::msg(it.as_str()))? {
                Status::Ok => {}
                Status::StreamEnd => break,
                Status::BufError => wasmtime::bail!("its compressed data outgrew the buffer"),
            }
        }
        out.truncate(deflate.total_out() as usize);
        Ok(out)
    }

    fn time_zone(&mut self) -> Result<Vec<(i64, i32, bool, String)>> {
        let periods = self.facts.time_zone.iter().cloned();
        Ok(periods.map(|it| (it.since, it.rule.offset, it.rule.is_summer, it.rule.name)).collect())
    }

    fn source(&mut self) -> Result<Vec<u8>> {
        Ok(self.script.as_ref().map(|script| script.source.clone()).unwrap_or_default())
    }
}
