//! `callbox serve`. `docs/embedding.md` gives the protocol.

mod client;
mod data;
mod wire;

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use callbox::{Config, Decision, Error, Map, Options, Run, printable};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use client::{Client, Method};
use data::{Column, Tensor};
use wire::Wire;

const PROTOCOL: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML or JSON config
    config: PathBuf,
}

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    Open {
        protocol: u32,
        #[serde(default)]
        trainer: Vec<Method>,
        #[serde(default)]
        config: Map,
        #[serde(default)]
        options: Map,
    },
    TrainBegin {
        epochs: Option<u64>,
        steps_per_epoch: Option<u64>,
    },
    EpochBegin {},
    IterationBegin {},
    IterationEnd {
        metrics: Option<Metrics>,
        step: Option<u64>,
    },
    EvaluationEnd {
        metrics: Option<Metrics>,
        step: Option<u64>,
    },
    EpochEnd {
        metrics: Option<Metrics>,
        step: Option<u64>,
        resume_point: Option<bool>,
    },
    WriteRecords {
        columns: IndexMap<String, Column>,
    },
    WriteTensors {
        tensors: IndexMap<String, Tensor>,
    },
    ResumePoint {},
    Checkpoint {},
    Terminate {},
    TrainEnd {},
    State {},
}

type Metrics = IndexMap<String, data::Number>;

struct Server<'a> {
    config: Config,
    options: Options,
    client: Client<'a>,
    run: Option<Run>,
    decisions: Receiver<Decision>,
}

pub(crate) fn run(args: Args, options: Options, out: &mut dyn Write) -> anyhow::Result<()> {
    Ok(serve(Config::from_file(args.config)?, options, &mut io::stdin().lock(), out)?)
}

/// Answers each line until the input ends. A run that is still open is left resumable.
pub fn serve(
    config: Config,
    mut options: Options,
    input: &mut dyn BufRead,
    output: &mut dyn Write,
) -> io::Result<()> {
    let (sender, decisions) = channel();
    options.observe = Some(Arc::new(move |decision| drop(sender.send(decision))));
    let client = Client { wire: Wire::new(input, output), methods: Vec::new() };
    let mut server = Server { config, options, client, run: None, decisions };
    while let Some(call) = server.client.wire.receive()? {
        let reply = match call.map(|call| server.answer(call)) {
            Ok(Ok(reply)) => json!({ "ok": reply }),
            Ok(Err(error)) => server.refusal(kind(&error), error.to_string()),
            Err(problem) => server.refusal("protocol", problem),
        };
        server.client.wire.send(&reply)?;
    }
    Ok(())
}

impl Server<'_> {
    fn answer(&mut self, call: Call) -> callbox::Result<Json> {
        let mut reply = json!({});
        let run = match (&mut self.run, call) {
            (None, Call::Open { protocol, trainer, config, options }) => {
                if protocol != PROTOCOL {
                    return Err(Error::Usage(format!(
                        "this callbox speaks protocol {PROTOCOL}, not {protocol}"
                    )));
                }
                self.client.methods = trainer;
                let config = self.config.clone().with_keys(config)?;
                let options = self.options.clone().with_keys(options)?;
                let run = self.run.insert(Run::open(config, options, &mut self.client)?);
                reply["resumed"] = run.resumed_from().is_some().into();
                run
            }
            (None, _) => return Err(Error::Usage("the first call must be `open`".into())),
            (Some(run), Call::State {}) => {
                reply["state"] = json!(run.state()?);
                run
            }
            (Some(run), call) => report(run, &mut self.client, call).map(|()| run)?,
        };
        let position = run.position();
        (reply["epoch"], reply["step"]) = (position.epoch.into(), position.step.into());
        (reply["batch"], reply["stop"]) = (position.batch.into(), json!(run.stop()));
        reply["decisions"] = json!(self.decisions.try_iter().collect::<Vec<_>>());
        Ok(reply)
    }

    fn refusal(&self, kind: &str, message: String) -> Json {
        let message = message.lines().map(printable).collect::<Vec<_>>().join("\n");
        let closed = self.run.as_ref().is_none_or(Run::is_closed);
        json!({ "error": { "kind": kind, "message": message, "closed": closed } })
    }
}

fn report(run: &mut Run, client: &mut Client<'_>, call: Call) -> callbox::Result {
    fn pairs(metrics: &Option<Metrics>) -> Vec<(&str, f64)> {
        metrics.iter().flatten().map(|(name, number)| (name.as_str(), number.0)).collect()
    }
    if let Call::EvaluationEnd { step: Some(step), .. } | Call::EpochEnd { step: Some(step), .. } =
        call
    {
        run.set_step(step)?;
    }
    // A client does not send this for an epoch that was cut short.
    if let Call::EpochEnd { .. } = call {
        run.end_batches();
    }
    match call {
        Call::TrainBegin { epochs, steps_per_epoch } => {
            run.train_begin(client, epochs, steps_per_epoch)
        }
        Call::EpochBegin {} => run.epoch_begin(client),
        Call::IterationBegin {} => run.iteration_begin(client),
        Call::IterationEnd { metrics, step: None } => run.iteration_end(client, &pairs(&metrics)),
        Call::IterationEnd { metrics, step: Some(step) } => {
            run.iteration_end_at(client, step, &pairs(&metrics))
        }
        Call::EvaluationEnd { metrics, .. } => run.evaluation_end(client, &pairs(&metrics)),
        Call::EpochEnd { metrics, resume_point: Some(false), .. } => {
            run.epoch_end_inexact(client, &pairs(&metrics))
        }
        Call::EpochEnd { metrics, .. } => run.epoch_end(client, &pairs(&metrics)),
        Call::WriteRecords { columns } => run.write_records(client, &data::batch(columns)?),
        Call::WriteTensors { tensors } => run.write_tensors(client, &data::tensors(tensors)?),
        Call::ResumePoint {} => run.resume_point(client),
        Call::Checkpoint {} => run.checkpoint(client),
        Call::Terminate {} => run.terminate(client),
        Call::TrainEnd {} => run.train_end(client),
        Call::Open { .. } | Call::State {} => {
            Err(Error::Usage("a run has been opened already".into()))
        }
    }
}

/// What kind of error it is, as JSON names it.
pub(crate) fn kind(error: &Error) -> &'static str {
    match error {
        Error::Config(_) => "config",
        Error::Plugin { .. } => "plugin",
        Error::Trainer { .. } => "trainer",
        Error::Resume(_) => "resume",
        Error::InUse(_) => "in_use",
        Error::Data(_) => "data",
        Error::Usage(_) => "usage",
        Error::Io { .. } | Error::Store(_) => "storage",
        _ => "other",
    }
}
