use callbox_core::config::{Grant, Limit};
use callbox_core::plugin::Request;

use super::wit::hyperparameters::{Host, Value};
use super::{Answer, Context, Phase, Refusal, values};
use crate::bounds::{MAX_NAME_BYTES, MAX_WATCHED};

impl Context {
    fn hyperparameter(&mut self, name: &str) -> Answer {
        self.require(Grant::Hyperparameters)?;
        if name.len() > MAX_NAME_BYTES {
            return Err(Refusal::invalid(format!(
                "a hyperparameter's name is at most {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(())
    }
}

impl Host for Context {
    fn watch(&mut self, name: String) -> Answer {
        self.hyperparameter(&name)?;
        self.only_in(Phase::Configure)?;
        if self.declared.watched.len() >= MAX_WATCHED {
            return Err(Refusal::invalid(format!(
                "at most {MAX_WATCHED} hyperparameters can be watched"
            )));
        }
        self.declared.watched.push(name);
        Ok(())
    }

    fn names(&mut self) -> Answer<Vec<String>> {
        self.require(Grant::Hyperparameters)?;
        Ok(self.hyperparameters.keys().cloned().collect())
    }

    fn get(&mut self, name: String) -> Answer<Option<Value>> {
        self.hyperparameter(&name)?;
        Ok(self.hyperparameters.get(&name).map(values::flatten))
    }

    fn set(&mut self, name: String, value: Value) -> Answer {
        self.hyperparameter(&name)?;
        let bytes = values::size(&value);
        self.meter.limits.check(Limit::ValueSize, bytes as u64)?;
        self.queue(Request::Set(name, values::assemble(value)?), bytes + MAX_NAME_BYTES)
    }
}
