//! What a hook asks and waits for. Unlike a request, a question changes nothing in the run.

use serde::{Deserialize, Serialize};

use crate::{Halt, Topic, Value};

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub topic: Topic,
    pub argument: Value,
}

/// The answer, or the reason that the plugin is given for there being none.
pub type Reply = Result<Value, String>;

/// Whoever answers while a hook waits. It trusts nothing in a question.
pub trait Answerer {
    /// An error ends the hook, and the plugin cannot catch it.
    fn answer(&mut self, question: Question) -> Result<Reply, Halt>;
}

impl<F: FnMut(Question) -> Result<Reply, Halt>> Answerer for F {
    fn answer(&mut self, question: Question) -> Result<Reply, Halt> {
        self(question)
    }
}

/// For a plugin that runs with no trainer.
impl Answerer for () {
    fn answer(&mut self, _: Question) -> Result<Reply, Halt> {
        Ok(Err("there is no trainer to ask".into()))
    }
}
