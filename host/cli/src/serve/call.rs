//! The calls that a client makes, and what each does to an open run.

use callbox::{Error, Map, Result, Run, Value};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::client::{Client, Method};
use super::data::{self, Fields};
use super::group::Place;
use super::inbox::Attachments;

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    Open(Open),
    TrainBegin { epochs: Option<u64>, steps_per_epoch: Option<u64> },
    DeclareDirection { metric: String, higher_is_better: bool },
    EpochBegin {},
    NextBatch {},
    EndBatches {},
    IterationBegin {},
    IterationEnd { metrics: Option<Metrics>, step: Option<u64> },
    EvaluationEnd { metrics: Option<Metrics>, step: Option<u64> },
    EpochEnd { metrics: Option<Metrics>, step: Option<u64>, resume_point: Option<bool> },
    WriteRecords { columns: Fields },
    WriteTensors { tensors: Fields },
    Announce { name: String, values: Option<Fields> },
    Wants { hook: Option<String>, event: Option<String>, step: Option<u64> },
    ResumePoint {},
    Checkpoint {},
    Terminate {},
    TrainEnd {},
    State {},
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Open {
    pub protocol: u32,
    #[serde(default)]
    pub trainer: Vec<Method>,
    pub why_unsavable: Option<String>,
    pub group: Option<Place>,
    #[serde(default)]
    pub binary: bool,
    #[serde(default)]
    pub config: Map,
    #[serde(default)]
    pub options: Map,
}

type Metrics = IndexMap<String, data::Number>;

/// An open run with its trainer.
pub struct Session {
    pub run: Run,
    pub client: Client,
    /// Whether the client has called `next_batch`, and so says for itself when the batches end.
    reports_batches: bool,
}

impl Session {
    pub fn new(run: Run, client: Client) -> Self {
        Self { run, client, reports_batches: false }
    }

    /// Carries out a call, and returns the fields of the reply that are its own.
    pub fn carry_out(&mut self, call: Call, attachments: Attachments) -> Result<Json> {
        let Self { run, client, reports_batches } = self;
        let mut reply = json!({});
        match call {
            Call::Open(_) => return Err(Error::Usage("a run has been opened already".into())),
            Call::TrainBegin { epochs, steps_per_epoch } => {
                run.train_begin(client, epochs, steps_per_epoch)?;
            }
            Call::DeclareDirection { metric, higher_is_better } => {
                run.declare_direction(&metric, higher_is_better);
            }
            Call::EpochBegin {} => run.epoch_begin(client)?,
            Call::NextBatch {} => {
                *reports_batches = true;
                reply["train"] = run.next_batch().into();
            }
            Call::EndBatches {} => run.end_batches(),
            Call::IterationBegin {} => run.iteration_begin(client)?,
            Call::IterationEnd { metrics, step } => {
                let step = step.unwrap_or(run.position().step.saturating_add(1));
                run.iteration_end_at(client, step, &pairs(&metrics))?;
            }
            Call::EvaluationEnd { metrics, step } => {
                step.map_or(Ok(()), |step| run.set_step(step))?;
                run.evaluation_end(client, &pairs(&metrics))?;
            }
            Call::EpochEnd { metrics, step, resume_point } => {
                step.map_or(Ok(()), |step| run.set_step(step))?;
                // Any other client does not send this for an epoch that was cut short.
                if !*reports_batches {
                    run.end_batches();
                }
                match resume_point {
                    Some(false) => run.epoch_end_inexact(client, &pairs(&metrics))?,
                    _ => run.epoch_end(client, &pairs(&metrics))?,
                }
            }
            Call::WriteRecords { columns } => {
                run.write_records(client, &data::batch(columns, attachments)?)?;
            }
            Call::WriteTensors { tensors } => {
                run.write_tensors(client, &data::tensors(tensors, attachments)?)?;
            }
            Call::Announce { name, values } => {
                let values = data::values(values.unwrap_or_default(), attachments)?;
                let added = run.announce(client, &name, values)?.into_iter();
                let added = added.map(|(name, value)| (name, Value::from(value)));
                reply["metrics"] = json!(added.collect::<Map>());
            }
            Call::Wants { hook, event, step } => {
                reply["wanted"] = wants(run, hook, event, step)?.into();
            }
            Call::ResumePoint {} => run.resume_point(client)?,
            Call::Checkpoint {} => run.checkpoint(client)?,
            Call::Terminate {} => run.terminate(client)?,
            Call::TrainEnd {} => run.train_end(client)?,
            Call::State {} => {
                reply["state"] = json!(run.state()?);
                reply["best"] = json!(run.best().map(|(_, best)| best));
            }
        }
        Ok(reply)
    }
}

fn pairs(metrics: &Option<Metrics>) -> Vec<(&str, f64)> {
    metrics.iter().flatten().map(|(name, number)| (name.as_str(), number.0)).collect()
}

fn wants(
    run: &Run,
    hook: Option<String>,
    event: Option<String>,
    step: Option<u64>,
) -> Result<bool> {
    match (hook, event, step) {
        (Some(hook), None, None) => Ok(run.wants(hook.parse()?)),
        (None, Some(event), None) => Ok(run.wants_event(&event)),
        (None, None, Some(step)) => Ok(run.wants_iteration(step)),
        _ => Err(Error::Usage("`wants` takes one of `hook`, `event` and `step`".into())),
    }
}
