use callbox_core::config::Grant;
use callbox_core::plugin::Request;
use callbox_core::{Topic, Value};

use super::wit::weights::{Host, Value as Parts};
use super::{Answer, Context, Refusal, values};

impl Context {
    pub(super) fn set_weights(&mut self, arrays: Value) -> Answer {
        self.require(Grant::Weights)?;
        let bytes = arrays.footprint();
        let Value::Map(arrays) = arrays else {
            return Err(Refusal::invalid("weights are set from a mapping of names to arrays"));
        };
        self.queue(Request::SetWeights(arrays), bytes)
    }
}

impl Host for Context {
    fn describe(&mut self) -> Answer<Parts> {
        self.ask(Topic::Weights, Value::Null)
    }

    fn get(&mut self, names: Vec<String>) -> Answer<Parts> {
        self.ask(Topic::WeightValues, Value::List(names.into_iter().map(Value::Text).collect()))
    }

    fn gradient_norms(&mut self) -> Answer<Parts> {
        self.ask(Topic::GradientNorms, Value::Null)
    }

    fn set(&mut self, arrays: Parts) -> Answer {
        self.set_weights(values::assemble(arrays)?)
    }

    fn set_trainable(&mut self, names: Vec<String>, is_trainable: bool) -> Answer {
        self.require(Grant::Weights)?;
        let bytes = names.iter().map(|name| size_of::<String>() + name.len()).sum();
        self.queue(Request::SetTrainable(names, is_trainable), bytes)
    }
}
