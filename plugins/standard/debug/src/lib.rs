//! The `debug` plugin.

mod hook_config;
mod schedule;

use std::num::NonZeroU64;

use callbox_plugin::{
    Error, Grant, Plugin, Result, Run, Settings, Setup, State, Tensor, Value, Values, bail, plugin,
};

use schedule::{COLLECTIONS, Schedule};

const FILE: &str = "tensors.jsonl";

/// Records hyperparameters, metrics and what is inside the model, at an interval and at the end.
#[derive(Settings)]
pub struct Debug {
    /// Epochs or rounds from one recording to the next.
    #[default(schedule::INTERVAL)]
    every: NonZeroU64,
    /// By default all that the trainer has. `predictions` and `labels` need the `samples` grant.
    collections: Option<Vec<String>>,
    /// The most examples of each data set that go into predictions, labels and SHAP means.
    #[default(1000)]
    max_rows: u32,
    /// A SageMaker debughookconfig.json, in place of `every` and `collections`.
    config: Option<String>,
    #[skip]
    schedules: Vec<Schedule>,
    /// Whether the user named the collections, and so should hear of one that is denied.
    #[skip]
    is_explicit: bool,
}

#[derive(Default, State)]
pub struct Recorded {
    /// The last epoch that ended, and the collections that were recorded in it.
    epoch: Option<u64>,
    collections: Vec<String>,
    #[skip]
    denied: Vec<String>,
    /// Whether training is over, and tensors belong to that epoch.
    #[skip]
    is_ending: bool,
}

#[plugin]
impl Plugin for Debug {
    type State = Recorded;

    const NEEDS: &[Grant] = &[Grant::Files, Grant::Data, Grant::Hyperparameters];

    fn configure(&mut self, setup: &Setup) -> Result {
        if let Some(path) = &self.config {
            setup.need(Grant::Inputs);
            let parsed = hook_config::parse(&setup.read_input("config")?);
            (self.schedules, self.is_explicit) =
                parsed.map_err(|problem| format!("{path}: {problem}"))?;
            return Ok(());
        }
        self.is_explicit = self.collections.is_some();
        for name in self.collections.clone().unwrap_or(COLLECTIONS.map(String::from).into()) {
            if !COLLECTIONS.contains(&name.as_str()) {
                bail!(
                    "there is no collection `{name}`; the choices are: {}",
                    COLLECTIONS.join(", ")
                );
            }
            self.schedules.push(Schedule::new(name, self.every));
        }
        Ok(())
    }

    fn epoch_end(&self, recorded: &mut Recorded, run: &Run) -> Result {
        (recorded.epoch, recorded.collections) = (Some(run.epoch), Vec::new());
        self.record(recorded, run, |schedule| schedule.is_due(run.epoch))
    }

    fn train_end(&self, recorded: &mut Recorded, run: &Run) -> Result {
        recorded.is_ending = true;
        let Some(last) = recorded.epoch else { return Ok(()) };
        self.record(recorded, run, |schedule| schedule.covers(last))
    }

    fn tensors(&self, recorded: &mut Recorded, run: &Run, tensors: &[Tensor]) -> Result {
        let step = recorded.epoch.filter(|_| recorded.is_ending).unwrap_or(run.epoch);
        let wanted = tensors.iter().filter(|tensor| {
            let mut owners = self.schedules.iter().filter(|schedule| schedule.owns(&tensor.name));
            owners.next().is_none_or(|owner| owner.includes(&tensor.name))
        });
        let lines =
            wanted.map(|Tensor { name, shape, values }| line(name, step, shape, items(values)));
        run.files.append(FILE, lines.collect::<String>())
    }
}

impl Debug {
    fn record(
        &self,
        recorded: &mut Recorded,
        run: &Run,
        is_due: impl Fn(&Schedule) -> bool,
    ) -> Result {
        let step = recorded.epoch.unwrap_or(0);
        for schedule in self.schedules.iter().filter(|schedule| is_due(schedule)) {
            let collection = &schedule.collection;
            if recorded.collections.contains(collection) || recorded.denied.contains(collection) {
                continue;
            }
            recorded.collections.push(collection.clone());
            let scalars = match collection.as_str() {
                "metrics" => {
                    run.metrics().into_iter().map(|(name, value)| (name, value.into())).collect()
                }
                "hyperparameters" => hyperparameters(run)?,
                _ => {
                    self.collect(collection, recorded, run)?;
                    continue;
                }
            };
            let wanted = scalars.into_iter().filter(|(name, _)| schedule.includes(name));
            let lines: String =
                wanted.map(|(name, value)| line(&name, step, &[], vec![value])).collect();
            run.files.append(FILE, lines)?;
        }
        Ok(())
    }

    fn collect(&self, collection: &str, recorded: &mut Recorded, run: &Run) -> Result {
        let why = match run.collect(collection, self.max_rows) {
            Err(Error::Denied(why)) => why,
            asked => return asked,
        };
        recorded.denied.push(collection.into());
        if self.is_explicit {
            run.warn(&format!("`{collection}` is not recorded: {why}"));
        }
        Ok(())
    }
}

fn hyperparameters(run: &Run) -> Result<Vec<(String, Value)>> {
    let read = |name: String| {
        let value = match run.hyperparameters.get(&name)?.unwrap_or(Value::Null) {
            value @ (Value::Null | Value::Bytes(_) | Value::List(_) | Value::Map(_)) => {
                value.to_json().into()
            }
            value => value,
        };
        Ok((format!("hyperparameters/{name}"), value))
    };
    run.hyperparameters.names()?.into_iter().map(read).collect()
}

fn items(values: &Values) -> Vec<Value> {
    match values {
        Values::Integers(values) => values.iter().map(|&value| value.into()).collect(),
        Values::Text(strings) | Values::Binary(strings) => {
            let text = |ends: &[u32]| {
                String::from_utf8_lossy(&strings.data[ends[0] as usize..ends[1] as usize])
            };
            strings.offsets.windows(2).map(|ends| text(ends).into_owned().into()).collect()
        }
        values => values.numbers().map(Value::from).collect(),
    }
}

fn line(name: &str, step: u64, shape: &[u64], values: Vec<Value>) -> String {
    let dtype = match values.first() {
        Some(Value::Text(_)) => "str",
        Some(Value::Bool(_)) => "bool",
        Some(Value::Integer(_)) => "int64",
        _ => "float64",
    };
    let fields = [
        ("format", 1.into()),
        ("name", name.into()),
        ("step", step.into()),
        ("dtype", dtype.into()),
        ("shape", Value::List(shape.iter().map(|&side| side.into()).collect())),
        ("values", Value::List(values)),
    ];
    Value::Map(fields.map(|(key, value)| (key.into(), value)).into()).to_json() + "\n"
}
