//! The `debug` plugin.

mod hook_config;
mod schedule;

use std::num::NonZeroU64;

use callbox_plugin::{
    Error, Grant, Plugin, Result, Run, Settings, Setup, State, Tensor, Value, Values, bail, plugin,
};

use schedule::{COLLECTIONS, Schedule, all_collections};

const FILE: &str = "tensors.jsonl";

/// Records hyperparameters, metrics and what is inside the model, at an interval and at the end.
#[derive(Settings)]
pub struct Debug {
    /// Epochs or rounds from one recording to the next.
    #[default(schedule::INTERVAL)]
    every: NonZeroU64,
    /// By default all but `full_shap` and `gradients`. Those of single examples need `samples`.
    collections: Option<Vec<String>>,
    /// The most examples of each data set that go into predictions, labels and SHAP values.
    #[default(1000)]
    max_rows: u32,
    /// A SageMaker debughookconfig.json, in place of `every` and `collections`.
    config: Option<String>,
    #[skip]
    schedules: Vec<Schedule>,
    /// Whether the user named the collections, and so should hear of one that is denied.
    #[skip]
    is_explicit: bool,
    #[skip]
    empty_collections: Vec<String>,
}

#[derive(Default, State)]
pub struct Recorded {
    /// The last epoch that ended.
    epoch: Option<u64>,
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
            let plan = parsed.map_err(|problem| format!("{path}: {problem}"))?;
            (self.schedules, self.empty_collections) = (plan.schedules, plan.empty);
            self.is_explicit = true;
            return Ok(());
        }
        self.is_explicit = self.collections.is_some();
        for name in self.collections.clone().unwrap_or(COLLECTIONS.map(String::from).into()) {
            if !all_collections().any(|known| known == name) {
                let choices = all_collections().collect::<Vec<_>>().join(", ");
                bail!("there is no collection `{name}`; the choices are: {choices}");
            }
            self.schedules
                .push(Schedule { is_named: self.is_explicit, ..Schedule::new(name, self.every) });
        }
        Ok(())
    }

    fn train_begin(&self, _: &mut Recorded, run: &Run) -> Result {
        for name in &self.empty_collections {
            run.warn(&format!("the collection `{name}` stays empty: it is not built in, and has no `include_regex`"));
        }
        Ok(())
    }

    fn epoch_end(&self, recorded: &mut Recorded, run: &Run) -> Result {
        recorded.epoch = Some(run.epoch);
        self.record(recorded, run.epoch, run)
    }

    fn train_end(&self, recorded: &mut Recorded, run: &Run) -> Result {
        recorded.is_ending = true;
        recorded.epoch.map_or(Ok(()), |last| self.record(recorded, last, run))
    }

    fn tensors(&self, recorded: &mut Recorded, run: &Run, tensors: &[Tensor]) -> Result {
        let step = recorded.epoch.filter(|_| recorded.is_ending).unwrap_or(run.epoch);
        let wanted = tensors.iter().filter(|Tensor { name, .. }| {
            let owners = || self.schedules.iter().filter(|schedule| schedule.owns(name));
            if owners().any(|owner| recorded.is_turn_of(owner, step)) {
                return recorded.wants(owners(), name, step);
            }
            // The trainer has sent it of its own accord.
            owners().next().is_none() || owners().any(|owner| owner.includes(name))
        });
        let lines =
            wanted.map(|Tensor { name, shape, values }| line(name, step, shape, items(values)));
        run.files.append(FILE, lines.collect::<String>())
    }
}

impl Recorded {
    /// The last epoch is always recorded, at the end if it was not due itself.
    fn is_turn_of(&self, schedule: &Schedule, step: u64) -> bool {
        match self.is_ending {
            true => schedule.covers(step) && !schedule.is_due(step),
            false => schedule.is_due(step),
        }
    }

    /// Whether to record a tensor now, given the schedules of its collection.
    fn wants<'a>(&self, owners: impl Iterator<Item = &'a Schedule>, name: &str, step: u64) -> bool {
        let owners: Vec<_> = owners.filter(|owner| owner.includes(name)).collect();
        let is_recorded = self.is_ending && owners.iter().any(|owner| owner.is_due(step));
        !is_recorded && owners.iter().any(|owner| self.is_turn_of(owner, step))
    }
}

impl Debug {
    fn record(&self, recorded: &mut Recorded, step: u64, run: &Run) -> Result {
        let mut done = recorded.denied.clone();
        for schedule @ Schedule { collection, .. } in &self.schedules {
            if done.contains(collection) || !recorded.is_turn_of(schedule, step) {
                continue;
            }
            done.push(collection.clone());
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
            let owners = || self.schedules.iter().filter(|other| other.collection == *collection);
            let wanted =
                scalars.into_iter().filter(|(name, _)| recorded.wants(owners(), name, step));
            let lines: String =
                wanted.map(|(name, value)| line(&name, step, &[], vec![value])).collect();
            run.files.append(FILE, lines)?;
        }
        Ok(())
    }

    fn collect(&self, collection: &str, recorded: &mut Recorded, run: &Run) -> Result {
        let is_named =
            self.schedules.iter().any(|each| each.collection == collection && each.is_named);
        let collect = if is_named { Run::collect } else { Run::collect_if_any };
        let why = match collect(run, collection, self.max_rows) {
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
    // Their order would otherwise depend on when a plugin first set each, which a resume changes.
    let mut names = run.hyperparameters.names()?;
    names.sort();
    names.into_iter().map(read).collect()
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
