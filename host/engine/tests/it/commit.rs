//! A checkpoint counts only once all of it, from every rank, is on the disk.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use callbox_core::{Group, Result};
use callbox_engine::{Attempt, Event};
use callbox_test_kit::large::{Large, Mode};
use callbox_test_kit::ranks::on_ranks;
use callbox_test_kit::tree;
use tempfile::TempDir;

use crate::closures::Launch;
use crate::plugins;

const MODES: [Mode; 2] = [Mode::BACKGROUND, Mode::SHARDED];

fn open(dir: &Path, group: Arc<dyn Group>, model: &mut Large) -> Result<Attempt> {
    let mut backup = plugins::backup(0);
    backup.declared.background = callbox_core::plugin::Background::Always;
    let mut launch = Launch::new(dir, vec![("backup", backup), ("log", plugins::log(None))]);
    launch.options.group = Some(group);
    launch.open(model)
}

/// Trains four epochs on two ranks. On the rank `failing`, the third write fails.
fn train(dir: &Path, mode: Mode, failing: Option<u32>) -> Vec<Result> {
    on_ranks(2, |group| {
        let (rank, writes) = (group.rank(), AtomicU64::new(0));
        let model = &mut Large::new(mode, rank);
        model.disk = Arc::new(move || match writes.fetch_add(1, Ordering::Relaxed) {
            2 if failing == Some(rank) => Err(io::Error::other("the disk is full")),
            _ => Ok(()),
        });
        let mut run = open(dir, group, model)?;
        for epoch in run.progress().position().epoch..4 {
            model.learn(epoch as u8);
            run.handle(Event::EpochEnd { metrics: &[], is_resume_point: true }, model)?;
        }
        run.end(model)
    })
}

/// The epoch that a relaunch begins with, each rank's weights, and the lines of the log by then.
fn relaunch(dir: &Path, mode: Mode) -> (u64, Vec<Vec<u8>>, usize) {
    let ranks = on_ranks(2, |group| {
        let mut model = Large::new(mode, group.rank());
        let mut run = open(dir, group, &mut model).unwrap();
        run.handle(Event::TrainBegin, &mut model).unwrap();
        (run.progress().position().epoch, model.toy.weights)
    });
    let log = tree(&dir.join("log")).remove(Path::new("log")).flatten().unwrap();
    let lines = log.iter().filter(|&&byte| byte == b'\n').count();
    (ranks[0].0, ranks.into_iter().map(|(_, weights)| weights).collect(), lines)
}

fn after(epochs: u8, mode: Mode) -> (u64, Vec<Vec<u8>>, usize) {
    let weights = |rank| (0..epochs).map(|epoch| epoch ^ (rank * u8::from(mode.sharded))).collect();
    (epochs.into(), vec![weights(0), weights(1)], epochs.into())
}

#[test]
fn the_end_of_training_waits_for_the_last_checkpoint() {
    for mode in MODES {
        let dir = TempDir::new().unwrap();
        assert!(train(dir.path(), mode, None).iter().all(Result::is_ok));
        assert_eq!(relaunch(dir.path(), mode), after(4, mode));
    }
}

#[test]
fn a_write_that_fails_on_one_rank_fails_every_rank_and_commits_nothing() {
    for (mode, rank) in [(Mode::BACKGROUND, 0), (Mode::SHARDED, 0), (Mode::SHARDED, 1)] {
        let dir = TempDir::new().unwrap();
        for outcome in train(dir.path(), mode, Some(rank)) {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains("the disk is full"), "{error}");
        }
        assert_eq!(relaunch(dir.path(), mode), after(2, mode));
    }
}

#[test]
fn damage_to_any_file_of_the_newest_checkpoint_falls_back_to_the_one_before() {
    for mode in MODES {
        for file in 0.. {
            let dir = TempDir::new().unwrap();
            train(dir.path(), mode, None);
            let checkpoints = dir.path().join(".callbox/checkpoints");
            let newest = checkpoints.read_dir().unwrap().map(|entry| entry.unwrap().path());
            let newest = newest.filter(|path| path.is_dir() && !path.is_symlink()).max().unwrap();
            let mut files = tree(&newest).into_iter().filter(|(_, bytes)| bytes.is_some());
            let Some((name, _)) = files.nth(file) else {
                assert!(file >= 3);
                break;
            };
            std::fs::write(newest.join(&name), "damaged").unwrap();
            assert_eq!(relaunch(dir.path(), mode), after(3, mode), "{name:?}");
        }
    }
}
