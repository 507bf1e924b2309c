use callbox_core::config::Grant;
use callbox_core::plugin::Request;
use callbox_core::{Topic, Value};

use super::wit::weights::{Host, Value as Parts};
use super::{Answer, Context, Refusal, values};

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
        self.require(Grant::Weights)?;
        let bytes = values::size(&arrays);
        let Value::Map(arrays) = values::assemble(arrays)? else {
            return Err(Refusal::invalid("weights are set from a mapping of names to arrays"));
        };
        self.queue(Request::SetWeights(arrays), bytes)
    }

    fn set_trainable(&mut self, names: Vec<String>, is_trainable: bool) -> Answer {
        self.require(Grant::Weights)?;
        let bytes = names.iter().map(|name| size_of::<String>() + name.len()).sum();
        self.queue(Request::SetTrainable(names, is_trainable), bytes)
    }
}
