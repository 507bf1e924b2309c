//! The trainer of a replay or a test, which has no real model.

use std::path::Path;

use callbox::{Array, Map, Snapshot, Topic, Trainer, TrainerError, Value, printable};

const FILE: &str = "stand-in.json";
const WEIGHTS_FILE: &str = "weights.json";
const VALIDATION_ROWS: u64 = 64;
const WEIGHTS: [(&str, &[u64]); 4] = [
    ("encoder.weight", &[4, 3]),
    ("encoder.bias", &[4]),
    ("head.weight", &[2, 4]),
    ("head.bias", &[2]),
];

/// A model that consists of its hyperparameters.
pub struct StandIn {
    pub hyperparameters: Map,
    /// Without one, a plugin's questions are refused. A replay must not report made-up answers.
    pub model: Option<FakeModel>,
    /// The calls and changes that a plugin has made, with their values, until they are taken.
    pub seen: Vec<String>,
    /// The latest thing that was done to the model, or with it, in words.
    pub last_change: Option<String>,
}

/// A made-up classifier, whose answers depend on nothing but the step and what was set.
#[derive(Clone, Default)]
pub struct FakeModel {
    classes: u64,
    step: u64,
    weights: Map,
    trainable: Map,
}

impl FakeModel {
    pub fn new(classes: u64) -> Self {
        Self { classes, ..Self::default() }
    }

    /// Numbers between 0 and 1 that differ from place to place and from step to step.
    fn numbers(&self, shape: &[u64]) -> Value {
        let number = |place: u64| ((place * 37 + self.step % 101 * 59) % 101) as f64 / 101.0;
        let numbers: Vec<_> = (0..shape.iter().product()).map(number).collect();
        Array::of_f64(shape, &numbers).into()
    }

    fn predictions(&self, rows: u64) -> Value {
        if self.classes == 1 { self.numbers(&[rows]) } else { self.numbers(&[rows, self.classes]) }
    }

    fn validation(&self, rows: u64) -> Value {
        let label = |row: u64| (row % self.classes.max(2)).to_le_bytes();
        let data = (0..rows).flat_map(label).collect();
        let labels = Array { dtype: "int64".into(), shape: vec![rows], data };
        let predictions = self.predictions(rows);
        Map::from([("predictions".into(), predictions), ("labels".into(), labels.into())]).into()
    }

    fn describe(&self, name: &str, shape: &[u64]) -> Value {
        Map::from([
            ("name".into(), name.into()),
            ("shape".into(), Value::List(shape.iter().map(|&length| length.into()).collect())),
            ("dtype".into(), "float64".into()),
            ("device".into(), "cpu".into()),
            ("trainable".into(), self.trainable.get(name).cloned().unwrap_or(true.into())),
        ])
        .into()
    }

    fn each_weight(&self, value: impl Fn(&str, &[u64]) -> Value) -> Value {
        Value::Map(WEIGHTS.iter().map(|&(name, shape)| (name.into(), value(name, shape))).collect())
    }
}

/// The number of examples in an array, in nested lists, or in the first of several inputs.
fn rows(inputs: &Value) -> u64 {
    match inputs {
        Value::List(items) if matches!(items.first(), Some(Value::Map(_))) => rows(&items[0]),
        Value::List(items) => items.len() as u64,
        Value::Map(entries) => match Array::from_value(inputs) {
            // An array without elements can claim any number of rows.
            Some(array) => array.shape.first().map_or(1, |&rows| rows.min(array.data.len() as u64)),
            None => entries.values().next().map_or(0, rows),
        },
        _ => 1,
    }
}

impl StandIn {
    pub fn go_to(&mut self, step: u64) {
        if let Some(model) = &mut self.model {
            model.step = step;
        }
    }

    fn model(&mut self) -> Result<&mut FakeModel, TrainerError> {
        self.model.as_mut().ok_or(TrainerError::Unsupported)
    }
}

impl Trainer for StandIn {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.last_change = Some("saves a model".into());
        if let Some(model) = self.model.as_ref().filter(|each| !each.weights.is_empty()) {
            std::fs::write(folder.join(WEIGHTS_FILE), serde_json::to_vec(&model.weights)?)?;
        }
        Ok(std::fs::write(folder.join(FILE), serde_json::to_vec(&self.hyperparameters)?)?)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.last_change = Some("loads a model".into());
        self.hyperparameters = serde_json::from_slice(&std::fs::read(folder.join(FILE))?)?;
        let file = folder.join(WEIGHTS_FILE);
        if let Some(model) = self.model.as_mut().filter(|_| file.exists()) {
            model.weights = serde_json::from_slice(&std::fs::read(file)?)?;
        }
        Ok(())
    }

    fn save_as(&mut self, path: &Path, _: bool) -> Result<(), TrainerError> {
        self.last_change = Some("saves a model".into());
        Ok(std::fs::write(path, serde_json::to_vec(&self.hyperparameters)?)?)
    }

    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        self.last_change = Some("holds the weights".into());
        Ok(Snapshot::Mark(Value::Null))
    }

    fn restore(&mut self, _: &Snapshot) -> Result<(), TrainerError> {
        self.last_change = Some("restores held weights".into());
        Ok(())
    }

    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        self.hyperparameters.get(name).cloned().ok_or(TrainerError::Unsupported)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        self.last_change = Some(format!("sets {} to {value}", printable(name)));
        self.hyperparameters.insert(name.into(), value.clone());
        Ok(())
    }

    fn answer(&mut self, topic: Topic, argument: &Value) -> Result<Value, TrainerError> {
        let model = &*self.model()?;
        Ok(match topic {
            Topic::Call => {
                self.seen.push(format!("call {argument}"));
                Value::Null
            }
            Topic::Predict => model.predictions(rows(argument)),
            Topic::Validation => {
                let most = argument.as_f64().map_or(u64::MAX, |rows| rows as u64);
                model.validation(most.min(VALIDATION_ROWS))
            }
            Topic::Weights => {
                Value::List(WEIGHTS.map(|(name, shape)| model.describe(name, shape)).into())
            }
            Topic::WeightValues => model.each_weight(|name, shape| {
                model.weights.get(name).cloned().unwrap_or_else(|| model.numbers(shape))
            }),
            Topic::GradientNorms => {
                model.each_weight(|_, _| (1.0 / (1.0 + model.step as f64)).into())
            }
            _ => return Err(TrainerError::Unsupported),
        })
    }

    fn set_weights(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.last_change = Some("sets weights".into());
        self.model()?.weights.extend(weights.clone());
        self.seen.push(format!("set the weights {}", Value::Map(weights.clone())));
        Ok(())
    }

    fn set_trainable(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.last_change = Some("freezes or unfreezes weights".into());
        self.model()?.trainable = weights.clone();
        Ok(())
    }

    fn add_metrics(&mut self, metrics: &Map) -> Result<(), TrainerError> {
        if self.model.is_some() {
            self.seen.push(format!("add the metrics {}", Value::Map(metrics.clone())));
        }
        Ok(())
    }
}
