//! Passes plugins' questions, and their changes to the model, to `callbox._answers`.

use callbox::{Map, TrainerError, Value};
use pyo3::prelude::*;

use crate::{errors, values};

/// A Python callable that takes a name and a value.
pub struct Answers(pub Option<Py<PyAny>>);

impl Answers {
    pub fn ask(&self, name: &str, argument: &Value) -> Result<Value, TrainerError> {
        let answers = self.0.as_ref().ok_or(TrainerError::Unsupported)?;
        Python::attach(|py| match answers.call1(py, (name, values::hand_over(py, argument)?)) {
            Ok(answer) => Ok(values::to_value(answer.bind(py), "the answer")?),
            Err(error) if errors::is_a(py, &error, "callbox._answers", "Unsupported") => {
                Err(TrainerError::Unsupported)
            }
            Err(error) => Err(errors::caught_in_answer(py, error)),
        })
    }

    pub fn tell(&self, name: &str, change: &Map) -> Result<(), TrainerError> {
        self.ask(name, &change.clone().into()).map(drop)
    }
}
