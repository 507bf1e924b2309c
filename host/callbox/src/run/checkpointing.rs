//! The making of a checkpoint from end to end, on every rank.

use std::time::Instant;

use super::Services;
use super::plugins::Plugins;
use super::sharding::together;
use crate::checkpoint::{Capture, Written};
use crate::folder::{Audit, Manifest};
use crate::process::timestamp;
use crate::ranks::Agreed;
use crate::trainer::TrainerResult;
use crate::{Error, Result};

/// Takes a checkpoint, in the background if a plugin has asked for that. It does nothing if
/// checkpoints are off or the weights prove unsound.
pub fn take_checkpoint(plugins: &mut Plugins, services: &mut Services<'_>) -> Result {
    take(services.storage.checkpoints.backups.in_background, plugins, services)
}

/// The same for a caller that would only wait for it, so that a copy of the state gains nothing.
pub fn take_checkpoint_now(plugins: &mut Plugins, services: &mut Services<'_>) -> Result {
    take(false, plugins, services)
}

fn take(in_background: bool, plugins: &mut Plugins, services: &mut Services<'_>) -> Result {
    if !services.storage.is_resumable() {
        services.agreement.progress.note_checkpoint();
        return Ok(());
    }
    let began = Instant::now();
    land_checkpoint(plugins, services)?;
    let ranks = services.agreement.ranks.clone();
    let agreed = services.agreement.sync("checkpoint")?;
    services.agreement.defer(&agreed);
    if services.agreement.progress.why_no_more_checkpoints().is_some() {
        return Ok(());
    }

    let capture = capture(in_background, &agreed, plugins, services);
    // A sharded trainer's ranks write together, so none may start unless all will.
    let capture = ranks.barrier("capture", services.storage.folder.explain(capture))?;
    let (run, checkpoints) = (&services.storage.folder, &mut services.storage.checkpoints);
    checkpoints.open_next(&capture);
    let taken = if in_background {
        ranks.barrier("start", checkpoints.write_in_background(capture, run, !ranks.are_many()))
    } else {
        let written = run.reporter.waiting(|| capture.write());
        commit(written, services)
    };
    taken.inspect_err(|_| services.storage.checkpoints.give_up())?;
    services.agreement.progress.note_checkpoint();

    let Services { agreement, storage, .. } = services;
    let (position, run) = (agreement.progress.position(), &mut storage.folder);
    let pruned = if in_background { Ok(()) } else { storage.checkpoints.prune(run) };
    let line = Audit::Checkpoint {
        checkpoint: storage.checkpoints.last,
        in_epoch: position.in_epoch || position.batch > 0,
        seconds: Some(began.elapsed().as_secs_f64()),
        background: in_background,
    };
    ranks.barrier("prune", pruned.and_then(|()| run.audit(position, line)))?;
    if in_background {
        return Ok(());
    }
    // After a background one it waits for its usual turn, since training would wait for the write.
    run.is_summary_stale = true;
    upload(plugins, services)
}

/// Waits for the checkpoint that is in flight, if one is, and sees it through to its upload.
pub fn land_checkpoint(plugins: &Plugins, services: &mut Services<'_>) -> Result {
    if !services.storage.checkpoints.is_in_flight() {
        return Ok(());
    }
    let ranks = services.agreement.ranks.clone();
    let landed = services.storage.checkpoints.land(&mut services.storage.folder);
    let seconds = landed.as_ref().map_or(0.0, |(took, _)| took.as_secs_f64());
    let written = landed.map(|(_, written)| written).transpose();
    let needs_pruning = written.is_some();
    let committed = written.map_or(Ok(()), |written| commit(written, services));
    committed.inspect_err(|_| services.storage.checkpoints.give_up())?;

    let Services { agreement, storage, .. } = services;
    let (position, run) = (agreement.progress.position(), &mut storage.folder);
    let pruned = if needs_pruning { storage.checkpoints.prune(run) } else { Ok(()) };
    let line = Audit::Commit { checkpoint: storage.checkpoints.last, seconds };
    ranks.barrier("prune", pruned.and_then(|()| run.audit(position, line)))?;
    upload(plugins, services)
}

/// For a run that is breaking off, and so cannot count on the other ranks. Alone, it has committed
/// once the write is over. Among several, the checkpoint before stands.
pub fn land_or_give_up(services: &mut Services<'_>) -> Result {
    let Services { agreement, storage, .. } = services;
    if !storage.checkpoints.is_in_flight() {
        return Ok(());
    }
    if agreement.ranks.are_many() {
        storage.checkpoints.abandon();
        return Ok(());
    }
    let landed = storage.checkpoints.land(&mut storage.folder);
    let (took, _) = landed.inspect_err(|_| storage.checkpoints.give_up())?;
    let line = Audit::Commit { checkpoint: storage.checkpoints.last, seconds: took.as_secs_f64() };
    storage.folder.audit(agreement.progress.position(), line).map(drop)
}

/// Rank 0's rename makes the checkpoint count, so it comes after all the others'.
fn commit(written: Result<Written>, services: &mut Services<'_>) -> Result {
    let (ranks, storage) = (&services.agreement.ranks, &mut *services.storage);
    let mut written = ranks.barrier("write", storage.folder.explain(written))?;
    let mut parts = Vec::new();
    if storage.saver.is_sharded() {
        parts = ranks.all_gather("parts", Ok(written.take_part()))?;
    }
    let mut left = Some((written, parts));
    ranks.leader_last("commit", || {
        let (mut written, parts) = left.take().ok_or(Error::Interrupted)?;
        let joined =
            if ranks.is_leader() { written.join(parts.into_iter().flatten()) } else { Ok(()) };
        storage.folder.explain(joined.and_then(|()| storage.checkpoints.commit(written)))
    })
}

fn upload(plugins: &Plugins, services: &mut Services<'_>) -> Result {
    let Services { agreement, storage, .. } = services;
    agreement.ranks.barrier("upload", storage.upload(plugins, &agreement.progress))
}

fn capture(
    in_background: bool,
    agreed: &Agreed,
    plugins: &mut Plugins,
    services: &mut Services<'_>,
) -> Result<Capture> {
    let mut capture = begin_capture(agreed, plugins, services);
    let Services { setup, agreement, storage, trainer } = services;
    if storage.saver.is_sharded() {
        // A rank that has failed must not leave the others waiting inside the trainer's save.
        capture = agreement.ranks.barrier("save", capture);
    }
    let mut capture = capture?;
    if setup.has_model && (agreement.ranks.is_leader() || storage.saver.is_sharded()) {
        storage.saver.save_for(&mut capture, in_background, *trainer)?;
    }
    let local = capture.local_slot()?;
    local.create_scratch_dir()?;
    if trainer.save_local(&local.path).optional("save_local")?.is_none() {
        local.remove()?;
    }
    capture.manifest.overrides = agreement.overrides.record(*trainer)?;
    together(services, Some(&mut capture), |services, capture| {
        capture.map_or(Ok(()), |capture| plugins.record(capture, services))
    })?;
    capture.manifest.choose_format();
    Ok(capture)
}

fn begin_capture(
    agreed: &Agreed,
    plugins: &mut Plugins,
    services: &mut Services<'_>,
) -> Result<Capture> {
    // This comes first, since a plugin that fails here is disabled and its outputs are rolled back.
    let states = plugins.snapshot(services)?;
    let Services { setup, agreement, storage, .. } = services;
    let (run, checkpoints, progress) =
        (&mut storage.folder, &storage.checkpoints, &agreement.progress);
    run.lease.check()?;
    let manifest = Manifest {
        time: timestamp(),
        position: progress.position(),
        metrics: storage.epoch_metrics.clone(),
        ranks: agreement.ranks.count,
        has_model: setup.has_model,
        is_sharded: storage.saver.saves_in_parts(),
        is_permanent: checkpoints.backups.is_permanent(checkpoints.last + 1),
        identity: setup.identity.clone(),
        stop: progress.stop().cloned(),
        journal: run.journal.as_ref().map_or(0, |journal| journal.position()),
        ledger: run.ledger.mark_checkpoint()?,
        location: Some(setup.location.clone()),
        habits: progress.habits(),
        ..Manifest::default()
    };
    let mut capture = Capture::begin(run, agreed, manifest, agreement.ranks.is_leader())?;
    capture.states = states;
    Ok(capture)
}
