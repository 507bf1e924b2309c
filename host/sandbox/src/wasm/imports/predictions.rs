use callbox_core::Topic;

use super::wit::predictions::{Host, Value};
use super::{Answer, Context, values};

impl Host for Context {
    fn predict(&mut self, inputs: Value) -> Answer<Value> {
        self.ask(Topic::Predict, values::assemble(inputs)?)
    }

    fn validation(&mut self, rows: Option<u64>) -> Answer<Value> {
        self.ask(Topic::Validation, rows.map_or(callbox_core::Value::Null, Into::into))
    }
}
