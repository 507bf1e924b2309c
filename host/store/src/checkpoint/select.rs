//! Finds the checkpoint to resume from: the newest that is whole on every rank.

use std::path::{Path, PathBuf};

use callbox_core::{Communicator, Error, Reporter, Result};
use serde::{Deserialize, Serialize};

use super::{Checkpoint, Rotation};
use crate::folder::in_checkpoint::SUSPECT;
use crate::folder::{Layout, Manifest};

const TAG: &str = "choose a checkpoint";

/// What rank 0 tells the others as it searches.
#[derive(Serialize, Deserialize)]
enum Order {
    /// Say what is wrong with your part of this checkpoint, if it has one for you.
    Check {
        number: u64,
        has_parts: bool,
        /// Rank 0's folder, if the trainer is sharded. Each rank then checks its share of the files.
        sharded: Option<PathBuf>,
    },
    Resume(Option<u64>),
}

/// The number of the checkpoint, or 0 if there is none, and this rank's part of it.
pub fn select(
    rotation: &Rotation,
    ranks: &Communicator,
    reporter: &Reporter,
) -> Result<(u64, Option<Checkpoint>)> {
    let mut leaders = None;
    let mut order = ranks.broadcast(TAG, || {
        leaders = search(rotation, ranks, reporter)?;
        Ok(Order::Resume(leaders.as_ref().map(|newest| newest.number)))
    })?;
    let mut parts = Vec::new();
    loop {
        match order {
            Order::Check { number, has_parts, sharded } => {
                let mut problem =
                    if has_parts { check_part(rotation, number, &mut parts) } else { Ok(None) };
                if let (Ok(None), Some(path)) = (&problem, sharded) {
                    let share = Checkpoint::verify_only(path, number, |file| is_mine(file, ranks));
                    problem = share.map(Result::err);
                }
                ranks.all_gather(TAG, problem)?;
                order = ranks.broadcast(TAG, || Ok(Order::Resume(None)))?;
            }
            Order::Resume(number) => {
                let own = || parts.into_iter().find(|part| Some(part.number) == number);
                return Ok((number.unwrap_or(0), leaders.or_else(own)));
            }
        }
    }
}

/// Adds this rank's part to `parts`, or says what is wrong with it.
fn check_part(
    rotation: &Rotation,
    number: u64,
    parts: &mut Vec<Checkpoint>,
) -> Result<Option<String>> {
    let layout = &rotation.layout;
    match Checkpoint::verify(layout.checkpoint(number), number)? {
        Ok(part) => parts.push(part),
        Err(problem) => return Ok(Some(format!("in {}, {problem}", layout.dir().display()))),
    }
    Ok(None)
}

/// Rank 0's search. A checkpoint that can be loaded but has a flaw gives way to the next one back,
/// if that has none.
fn search(
    rotation: &Rotation,
    ranks: &Communicator,
    reporter: &Reporter,
) -> Result<Option<Checkpoint>> {
    let mut passed_over = Vec::new();
    // The flawed one, and the place of its flaw in `passed_over`.
    let mut flawed = None;
    let mut chosen = None;
    for &number in rotation.numbers.iter().rev() {
        let path = rotation.layout.checkpoint(number);
        let mut checkpoint = match verify_everywhere(rotation, number, ranks)? {
            Ok(checkpoint) => checkpoint,
            Err(problem) => {
                passed_over.push(format!("{} is damaged: {problem}", path.display()));
                continue;
            }
        };
        let flaw = match checkpoint.drop_damaged_held()?.first() {
            Some(problem) => format!("has lost the weights that a plugin held: {problem}"),
            None if path.join(SUSPECT).exists() => "gave a loss that was not finite".into(),
            None => {
                chosen = Some(checkpoint);
                break;
            }
        };
        if flawed.is_some() {
            break;
        }
        flawed = Some((checkpoint, passed_over.len()));
        passed_over.push(format!("{} {flaw}", path.display()));
    }

    let mut last_resort = None;
    if let (None, Some((checkpoint, at))) = (&chosen, flawed) {
        last_resort = passed_over.drain(at..).next();
        chosen = Some(checkpoint);
    }
    if chosen.is_none() && !passed_over.is_empty() {
        return Err(Error::Resume(format!(
            "no checkpoint is whole; restore one, or start again with `resume` set to \"never\"\n  {}",
            passed_over.join("\n  ")
        )));
    }
    for problem in passed_over {
        reporter.warn(&format!("{problem}; going back to the checkpoint before"));
    }
    if let Some(flaw) = last_resort {
        reporter
            .warn(&format!("{flaw}; there is no better checkpoint, so training goes on from it"));
    }
    Ok(chosen)
}

fn verify_everywhere(
    rotation: &Rotation,
    number: u64,
    ranks: &Communicator,
) -> Result<Result<Checkpoint, String>> {
    let path = rotation.layout.checkpoint(number);
    let is_sharded = Manifest::read(&path)?.is_some_and(|manifest| manifest.is_sharded);
    let is_checked = |file: &Path| !is_sharded || is_mine(file, ranks);
    let checkpoint = match Checkpoint::verify_only(path.clone(), number, is_checked)? {
        Ok(checkpoint) => checkpoint,
        damaged => return Ok(damaged),
    };
    let has_parts = checkpoint.manifest.ranks == ranks.count;
    let sharded = is_sharded.then_some(path);
    ranks.broadcast(TAG, || Ok(Order::Check { number, has_parts, sharded }))?;
    let problems = ranks.all_gather(TAG, Ok(None::<String>))?;
    Ok(problems.into_iter().flatten().next().map_or(Ok(checkpoint), Err))
}

fn is_mine(file: &Path, ranks: &Communicator) -> bool {
    ranks.owns(Layout::rank_of(file))
}
