//! The program at the other end, as the trainer.

use std::path::Path;

use callbox::{Map, Topic, Trainer, TrainerError, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::wire::Wire;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Save,
    Load,
    Export,
    Get,
    Set,
    Answer,
    SetWeights,
    SetTrainable,
    AddMetrics,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ok(Value),
    Error(String),
}

pub struct Client<'a> {
    pub wire: Wire<'a>,
    /// The requests that it said it answers.
    pub methods: Vec<Method>,
}

impl Client<'_> {
    fn ask(
        &mut self,
        method: Method,
        mut request: serde_json::Value,
    ) -> Result<Value, TrainerError> {
        if !self.methods.contains(&method) {
            return Err(TrainerError::Unsupported);
        }
        request["request"] = json!(method);
        // A client that has gone is no plugin's fault.
        self.wire.send(&request).map_err(|_| TrainerError::Interrupted)?;
        loop {
            match self.wire.receive().ok().flatten().ok_or(TrainerError::Interrupted)? {
                Ok(Answer::Ok(value)) => return Ok(value),
                Ok(Answer::Error(message)) => return Err(TrainerError::Failed(message.into())),
                Err(problem) => {
                    let message = format!("{problem}; a request is waiting for its answer");
                    let error = json!({ "kind": "protocol", "message": message, "closed": false });
                    self.wire
                        .send(&json!({ "error": error }))
                        .map_err(|_| TrainerError::Interrupted)?;
                }
            }
        }
    }

    fn with_folder(&mut self, method: Method, folder: &Path) -> Result<(), TrainerError> {
        self.ask(method, json!({ "folder": serde_json::to_value(folder)? })).map(drop)
    }
}

impl Trainer for Client<'_> {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder(Method::Save, folder)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder(Method::Load, folder)
    }

    fn export(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder(Method::Export, folder)
    }

    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        match self.ask(Method::Get, json!({ "name": name }))? {
            Value::Null => Err(TrainerError::Unsupported),
            value => Ok(value),
        }
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        self.ask(Method::Set, json!({ "name": name, "value": value })).map(drop)
    }

    fn answer(&mut self, topic: Topic, argument: &Value) -> Result<Value, TrainerError> {
        match self.ask(Method::Answer, json!({ "topic": topic.name(), "argument": argument }))? {
            // Only a function may return nothing.
            Value::Null if topic != Topic::Call => Err(TrainerError::Unsupported),
            answer => Ok(answer),
        }
    }

    fn set_weights(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.ask(Method::SetWeights, json!({ "weights": weights })).map(drop)
    }

    fn set_trainable(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.ask(Method::SetTrainable, json!({ "weights": weights })).map(drop)
    }

    fn add_metrics(&mut self, metrics: &Map) -> Result<(), TrainerError> {
        self.ask(Method::AddMetrics, json!({ "metrics": metrics })).map(drop)
    }

    fn has_model(&self) -> bool {
        self.methods.contains(&Method::Save)
    }
}
