//! What a hook asks and waits for. Unlike a request, a question changes nothing in the run.

use serde::{Deserialize, Serialize};

use crate::config::Grant;
use crate::model::Halt;
use crate::{Topic, Value};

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

/// For a plugin that runs with no trainer.
impl Answerer for () {
    fn answer(&mut self, _: Question) -> Result<Reply, Halt> {
        Ok(Err("there is no trainer to ask".into()))
    }
}

impl Topic {
    /// Any one of these allows the question. A plugin that lacks them is told of the first.
    pub(crate) fn grants(self) -> &'static [Grant] {
        match self {
            Self::Call => &[Grant::Calls],
            Self::Predict => &[Grant::Predict],
            Self::Validation => &[Grant::Samples],
            Self::Weights => &[Grant::Data, Grant::Weights],
            Self::WeightValues | Self::GradientNorms => &[Grant::Data],
            Self::Fact => &[],
        }
    }
}
