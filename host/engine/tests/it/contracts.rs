//! What the engine promises to every loop, whatever its plugins are called.

use std::path::Path;

use callbox_core::plugin::Request;
use callbox_core::{Hook, Position};
use callbox_engine::{Attempt, Event};
use callbox_test_kit::Toy;
use callbox_test_kit::large::{Large, Mode};
use callbox_test_kit::ranks::on_ranks;
use tempfile::TempDir;

use crate::closures::{Closure, Launch};
use crate::plugins;

/// `a` is lowest in epoch 1, and `b` in epoch 2.
fn train_three_epochs(dir: &Path, plugins: Vec<(&'static str, Closure)>) -> Attempt {
    let toy = &mut Toy::default();
    let mut run = Launch::new(dir, plugins).open(toy).unwrap();
    let done = run.progress().position().epoch as usize;
    for (a, b) in [(2.0, 3.0), (1.0, 2.0), (2.0, 1.0)].into_iter().skip(done) {
        let metrics = &[("a", a), ("b", b)];
        run.handle(Event::EpochEnd { metrics, is_resume_point: true }, toy).unwrap();
    }
    run.end(toy).unwrap();
    run
}

fn best(run: &Attempt) -> Option<(String, u64)> {
    run.best().map(|(_, best)| (best.metric, best.epoch))
}

#[test]
fn the_best_is_that_of_the_first_plugin_in_the_config_also_after_a_relaunch() {
    for [first, second] in [["alpha", "omega"], ["omega", "alpha"]] {
        let dir = TempDir::new().unwrap();
        for _launch in 0..2 {
            let plugins = vec![
                ("backup", plugins::backup(0)),
                (first, plugins::best_model("a")),
                (second, plugins::best_model("b")),
            ];
            assert_eq!(best(&train_three_epochs(dir.path(), plugins)), Some(("a".into(), 1)));
        }
    }
}

#[test]
fn names_in_a_plugins_state_are_no_report() {
    let dir = TempDir::new().unwrap();
    let keeper = Closure::on(&[Hook::EpochEnd], |now| {
        ["best", "best_epoch", "best_step"].into_iter().for_each(|name| now.remember(name, 1.0));
    });
    let plugins = || vec![("keeper", keeper.clone()), ("backup", plugins::backup(0))];
    for _launch in 0..2 {
        assert_eq!(best(&train_three_epochs(dir.path(), plugins())), None);
    }
}

#[test]
fn a_rollback_gives_every_rank_the_saved_model_and_goes_on_with_the_next_step() {
    for (ranks, mode) in [(1, Mode::PLAIN), (2, Mode::PLAIN), (2, Mode::SHARDED.reference())] {
        let dir = TempDir::new().unwrap();
        let weights = on_ranks(ranks, |group| {
            let model = &mut Large::new(mode, group.rank());
            let plugins =
                vec![("guard", plugins::guard(None, true)), ("backup", plugins::backup(2))];
            let mut launch = Launch::new(dir.path(), plugins);
            launch.options.group = Some(group);
            let mut run = launch.open(model).unwrap();
            for step in 1..=6 {
                model.learn(step as u8 * 10);
                let metrics = &[("loss", if step == 4 { f64::NAN } else { 1.0 })];
                run.end_iteration(step, metrics, model).unwrap();
                run.handle(Event::ResumePoint, model).unwrap();
            }
            run.end(model).unwrap();
            model.toy.weights.clone()
        });
        for (rank, weights) in weights.into_iter().enumerate() {
            let own = |update: u8| update ^ (rank as u8 * u8::from(mode.sharded));
            assert_eq!(weights, [10, 20, 50, 60].map(own));
        }
    }
}

/// Where a run ends that has epochs of three steps, and is asked to stop at `stop_at`.
fn stopped_at(stop_at: u64, length: Option<u64>, asks_for_batches: bool) -> (u64, u64) {
    let (dir, toy) = (TempDir::new().unwrap(), &mut Toy::default());
    let stop = Closure::on(&[], |now| now.ask(Request::Stop("enough".into())));
    let plugins = vec![("stop", stop.every(Hook::IterationEnd, stop_at))];
    let mut run = Launch::new(dir.path(), plugins).open(toy).unwrap();
    run.progress_mut().declare_lengths(None, length);
    while !run.progress().should_stop() {
        for _ in 0..3 {
            let may_go_on = match asks_for_batches {
                true => run.progress_mut().next_batch(),
                false => !run.progress().should_stop(),
            };
            if !may_go_on {
                break;
            }
            let step = run.progress().position().step + 1;
            run.end_iteration(step, &[], toy).unwrap();
        }
        if asks_for_batches {
            run.progress_mut().end_batches();
        }
        run.handle(Event::EpochEnd { metrics: &[], is_resume_point: true }, toy).unwrap();
    }
    let Position { epoch, step, .. } = run.progress().position();
    (epoch, step)
}

#[test]
fn whether_an_epoch_is_whole_follows_from_what_the_loop_has_said() {
    // The first epoch and a later one are judged alike.
    for (earlier, steps) in [(0, 0), (1, 3)] {
        let (partial, whole) = ((earlier, steps + 2), (earlier + 1, steps + 3));
        for (length, asks_for_batches) in [(Some(3), false), (None, true)] {
            assert_eq!(stopped_at(steps + 2, length, asks_for_batches), partial);
            assert_eq!(stopped_at(steps + 3, length, asks_for_batches), whole);
        }
        // A loop that has said nothing else is taken at its word when it ends an epoch.
        assert_eq!(stopped_at(steps + 2, None, false), (earlier + 1, steps + 2));
    }
}
