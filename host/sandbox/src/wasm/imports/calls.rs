use callbox_core::{Map, Topic};

use super::wit::calls::{Host, Value};
use super::{Answer, Context, values};

impl Host for Context {
    fn call(&mut self, name: String, arguments: Value, keywords: Value) -> Answer<Value> {
        let call = Map::from([
            ("function".into(), name.into()),
            ("arguments".into(), values::assemble(arguments)?),
            ("keywords".into(), values::assemble(keywords)?),
        ]);
        self.ask(Topic::Call, call.into())
    }
}
