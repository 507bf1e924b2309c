use callbox_core::Topic;
use callbox_core::process::unix_millis;
use wasmtime::Result;

use super::wit::run::{Host, Value};
use super::wit::types::Part;
use super::{Answer, Context, Phase};

impl Context {
    /// The guest's clock. It is coarse so as to be a poor tool for timing attacks.
    pub(in crate::wasm) fn millis(&self) -> u64 {
        self.born.elapsed().as_millis() as u64
    }
}

impl Host for Context {
    fn name(&mut self) -> Result<String> {
        Ok(self.name.clone())
    }

    fn boosting(&mut self) -> Result<bool> {
        Ok(self.facts.boosting)
    }

    fn framework(&mut self) -> Result<Option<String>> {
        Ok(self.facts.framework.clone())
    }

    fn fact(&mut self, name: String) -> Answer<Option<Value>> {
        let fact = self.ask(Topic::Fact, name.into())?;
        Ok(Some(fact).filter(|fact| !matches!(fact[..], [Part::Null])))
    }

    fn resumed(&mut self) -> Result<bool> {
        self.knows_of_resume |= self.phase == Phase::Hook;
        Ok(self.facts.resumed)
    }

    fn resumable(&mut self) -> Result<bool> {
        Ok(self.input.is_resumable)
    }

    fn batch(&mut self) -> Result<u64> {
        Ok(self.input.position.batch)
    }

    fn epochs(&mut self) -> Result<Option<u64>> {
        Ok(self.input.epochs)
    }

    fn steps_per_epoch(&mut self) -> Result<Option<u64>> {
        Ok(self.input.steps_per_epoch)
    }

    fn rank(&mut self) -> Result<u32> {
        Ok(self.facts.rank)
    }

    fn ranks(&mut self) -> Result<u32> {
        Ok(self.facts.ranks)
    }

    fn elapsed(&mut self) -> Result<f64> {
        Ok(self.millis() as f64 / 1000.0)
    }

    fn total_elapsed(&mut self) -> Result<f64> {
        Ok((self.input.earlier_time.as_millis() as u64 + self.millis()) as f64 / 1000.0)
    }

    fn now(&mut self) -> Result<f64> {
        Ok(unix_millis() as f64 / 1000.0)
    }
}
