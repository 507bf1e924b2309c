//! The plugins' state, as a run has stored it.

use std::path::{Path, PathBuf};

use callbox_core::{Map, Result};
use callbox_store::checkpoint::Checkpoint;
use callbox_store::folder::{Layout, States, Summary, in_checkpoint, large};
use indexmap::IndexMap;

use super::Source;

/// Each plugin's state at the end of training, or else at the newest checkpoint. Unlike
/// [`Status`](super::Status), it has every value, however large.
pub fn read_state(place: impl AsRef<Path>) -> Result<IndexMap<String, Map>> {
    let source = Source::open_with(place.as_ref(), |path, _| Layout::is_large_states(path))?;
    let layout = &source.layout;
    let numbers = layout.checkpoint_numbers()?.into_iter().rev();
    let mut checkpoints = numbers.map(|number| Checkpoint::read(layout.checkpoint(number), number));
    let newest = checkpoints.find_map(Result::transpose).transpose()?;
    let ended = Summary::read(layout)?.and_then(|summary| summary.states);
    let (mut states, large_file) = latest_states(ended, newest, layout);
    large::load(&mut states, &large_file)?;
    large::unpack(&mut states);
    Ok(states)
}

/// The state as the JSON has it, and the file that has its large values.
pub(super) fn latest_states(
    ended: Option<States>,
    newest: Option<Checkpoint>,
    layout: &Layout,
) -> (States, PathBuf) {
    match (ended, newest) {
        (None, Some(newest)) => (newest.states, newest.path.join(in_checkpoint::LARGE_STATES)),
        (ended, _) => (ended.unwrap_or_default(), layout.large_states()),
    }
}
