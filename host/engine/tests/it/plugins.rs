//! Closures that ask for what the standard plugins ask for.

use callbox_core::config::Grant;
use callbox_core::data::{Compression, Frames};
use callbox_core::plugin::{Call, FileRequest, ModelRequest, Request};
use callbox_core::{Best, Form, Halt, Hook, Name};

use crate::closures::{Closure, Moment};

fn file(name: &str, request: FileRequest) -> Request {
    Request::File(Name::entry(name).unwrap(), request)
}

fn model(name: &str, request: ModelRequest) -> Request {
    Request::Model(Name::entry(name).unwrap().among_models(), request)
}

/// Counts the evaluations since the metric last fell, and reports each new low as the best.
fn wait_for_gain(now: &mut Moment<'_>, metric: &str) -> f64 {
    let value = now.metric(metric).unwrap();
    let mut wait = now.number("wait").unwrap_or_default() + 1.0;
    if now.number("lowest").is_none_or(|lowest| value < lowest) {
        let (epoch, step) = (now.input.position.epoch, now.input.position.step);
        let best = Best { metric: metric.into(), value, higher_is_better: false, epoch, step };
        now.ask(Request::ReportBest(Some(best)));
        now.remember("lowest", value);
        wait = 0.0;
    }
    now.remember("wait", wait);
    wait
}

/// Takes a checkpoint every so many steps, or with 0 at each epoch's end.
pub fn backup(steps: u64) -> Closure {
    let hook = if steps == 0 { Hook::EpochEnd } else { Hook::IterationEnd };
    let mut backup = Closure::on(&[], |now| now.ask(Request::Checkpoint)).every(hook, steps.max(1));
    backup.declared.keep = Some(2);
    backup
}

/// It holds the best weights, and at the end restores and saves them.
pub fn early_stop(patience: u64) -> Closure {
    Closure::on(&[Hook::EvaluationEnd, Hook::TrainEnd], move |now| {
        if now.call.hook() == Hook::EvaluationEnd {
            match wait_for_gain(now, "val_loss") as u64 {
                0 => now.ask(Request::Hold),
                wait if wait >= patience => now.ask(Request::Stop("no gain".into())),
                _ => {}
            }
        } else if now.input.is_holding {
            now.ask(Request::Restore);
            now.ask(model("best", ModelRequest::Save(Form::Resumable)));
            now.ask(model("best", ModelRequest::MarkBest));
        }
    })
}

pub fn best_model(metric: &'static str) -> Closure {
    Closure::on(&[Hook::EvaluationEnd], move |now| {
        if wait_for_gain(now, metric) == 0.0 {
            now.ask(model("best", ModelRequest::Save(Form::Resumable)));
            now.ask(model("best", ModelRequest::MarkBest));
        }
    })
}

/// Halves the learning rate at each evaluation without a gain.
pub fn plateau() -> Closure {
    let mut plateau = Closure::on(&[Hook::EvaluationEnd], |now| {
        if wait_for_gain(now, "val_loss") > 0.0 {
            let rate = now.input.hyperparameters["learning_rate"].as_f64().unwrap();
            now.ask(Request::Set("learning_rate".into(), (rate / 2.0).into()));
        }
    });
    plateau.declared.watched = vec!["learning_rate".into()];
    plateau
}

/// One that `heals` saves the model with each checkpoint, and answers a NaN by rolling back to it.
pub fn guard(max_steps: Option<u64>, heals: bool) -> Closure {
    let mut guard = Closure::on(&[Hook::IterationEnd, Hook::Event], move |now| {
        if now.call.hook() == Hook::Event {
            if heals && !now.input.is_rolling_back {
                now.ask(model("good", ModelRequest::Save(Form::Resumable)));
                now.remember("saved", 1.0);
            }
        } else if now.metric("loss").is_some_and(f64::is_nan) {
            now.ask(match now.number("saved") {
                Some(_) => model("good", ModelRequest::RollBack),
                None => Request::Abort("the loss is NaN".into()),
            });
        } else if max_steps.is_some_and(|most| now.input.position.step >= most) {
            now.ask(Request::Stop("enough steps".into()));
        }
    });
    guard.declared.events.insert("callbox.checkpoint".into());
    guard
}

/// Keeps the newest two exports.
pub fn export(steps: u64) -> Closure {
    let export = Closure::on(&[], |now| {
        let count = now.number("count").unwrap_or_default();
        now.ask(model(&format!("v{count}"), ModelRequest::Save(Form::Resumable)));
        if count >= 2.0 {
            now.ask(model(&format!("v{}", count - 2.0), ModelRequest::Remove));
        }
        now.remember("count", count + 1.0);
    });
    export.every(Hook::IterationEnd, steps)
}

/// Appends a line for each evaluation and each epoch. It fails at the end of the epoch `fails_in`.
pub fn log(fails_in: Option<u64>) -> Closure {
    Closure::fallible(&[Hook::EvaluationEnd, Hook::EpochEnd], move |now| {
        let (hook, position) = (now.call.hook(), now.input.position);
        let line = format!("{} {position:?} {:?}\n", hook.name(), now.metric("val_loss"));
        now.ask(file("log", FileRequest::Append(line.into())));
        if hook == Hook::EpochEnd && fails_in == Some(position.epoch) {
            return Err(Halt::fault("it broke"));
        }
        Ok(())
    })
}

/// On every rank, writes a byte for each batch of records, in shards of three.
pub fn shards() -> Closure {
    let mut shards = Closure::on(&[Hook::Records, Hook::TrainEnd], |now| {
        let count = now.number("count").unwrap_or_default() as u64;
        let (shard, is_batch) =
            (format!("shard{}", count / 3), matches!(now.call, Call::Records(_)));
        if is_batch {
            let frames = Frames::new(vec![now.input.position.step as u8]);
            now.ask(file(&shard, FileRequest::WriteRecords(Compression::None, frames)));
            now.remember("count", (count + 1) as f64);
        }
        let is_complete = if is_batch { count % 3 == 2 } else { !count.is_multiple_of(3) };
        if is_complete {
            now.ask(file(&shard, FileRequest::FinishRecords(Compression::None)));
        }
    });
    (shards.is_on_every_rank, shards.declared.granted) = (true, Grant::Files | Grant::Data);
    shards
}
