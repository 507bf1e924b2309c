//! Keeps the end of a fit that a later fit goes on from, in a subfolder that is itself a run folder.
//!
//! A script that is launched again passes through its earlier fits, and each must give its own model.

use callbox_core::{Error, Result};

use super::in_checkpoint::{MANIFEST, SUMS};
use super::{Layout, RunFolder};
use crate::checkpoint::Checkpoint;
use crate::storage::{Sharing, Slot, create_parent};

/// Gives [`Layout::stage`] every rank's part of the newest checkpoint, and none of the outputs.
pub fn keep_stage(run: &RunFolder, stage: u64, ranks: u32) -> Result {
    let (root, Some(&number)) = (&run.layout, run.layout.checkpoint_numbers()?.last()) else {
        return Ok(());
    };
    let kept = root.stage(stage);
    Slot::at(kept.dir())?.remove()?;
    // Rank 0 goes last, since its part is what makes the checkpoint count.
    for rank in (0..ranks).rev() {
        let (source, target) = (root.of_rank(rank), kept.of_rank(rank));
        if source.checkpoint(number).exists() {
            link_part(&source, &target, number)?;
        }
    }
    Ok(())
}

fn link_part(source: &Layout, target: &Layout, number: u64) -> Result {
    let (staged, path) = (target.host().join("staged"), target.checkpoint(number));
    create_parent(&path)?;
    let slot = Slot::at(&staged)?;
    Slot::at(&source.checkpoint(number))?.copy_to(&slot, Sharing::Allowed)?;
    let copy = Checkpoint::verify_only(staged.clone(), number, |file| file == MANIFEST)?;
    let mut copy = copy.map_err(|fault| {
        Error::Resume(format!("checkpoint {number} in {} {fault}", source.dir().display()))
    })?;
    for (name, record) in &mut copy.manifest.plugins {
        record.folder = crate::storage::Folder::new(target.plugin(name)).stored(target.dir());
        (record.logs, record.files, record.models) = Default::default();
    }
    (copy.manifest.journal, copy.manifest.ledger, copy.manifest.location) = (0, 0, None);
    // These two are hard links so far, and writing to them would change the original.
    [MANIFEST, SUMS].into_iter().try_for_each(|file| slot.child(file)?.remove())?;
    copy.rewrite_manifest()?;
    slot.sync()?;
    slot.move_to(&Slot::at(&path)?)
}
