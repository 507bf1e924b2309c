//! How several ranks come to stop, save and change the trainer on the same step.
//!
//! They agree after every event but those of iterations and data, and every `sync_every` steps.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Run;
use crate::group::out_of_step;
use crate::process::Signal;
use crate::trainer::TrainerResult;
use crate::{Form, Map, Position, Result, Stop, Trainer};

/// The requests that all ranks must carry out at once.
#[derive(Default, Serialize, Deserialize)]
pub struct Wishes {
    pub stop: Option<Stop>,
    pub checkpoint: bool,
    pub hyperparameters: Map,
    /// Whether rank 0 has loaded other weights.
    pub weights: bool,
}

#[derive(Serialize, Deserialize)]
struct Vote {
    position: Position,
    wishes: Wishes,
    signal: Option<Signal>,
    is_past_resume_point: bool,
}

impl Run {
    #[inline]
    pub(super) fn agree(&mut self, trainer: &mut dyn Trainer) -> Result {
        if self.host.peers.are_many() { self.vote(trainer) } else { Ok(()) }
    }

    fn vote(&mut self, trainer: &mut dyn Trainer) -> Result {
        let host = &mut self.host;
        let mine = Vote {
            position: host.position,
            wishes: std::mem::take(&mut host.wishes),
            signal: self.listener.as_ref().and_then(|listener| listener.pending()),
            is_past_resume_point: self.progress.is_past_resume_point,
        };
        let votes = host.peers.share(host.failure.take().map_or(Ok(mine), Err))?;
        if votes.iter().any(|vote| vote.position != host.position) {
            return Err(out_of_step());
        }
        for Vote { wishes, signal, is_past_resume_point, .. } in votes {
            self.progress.is_past_resume_point |= is_past_resume_point;
            self.host.wants_checkpoint |= wishes.checkpoint;
            if let Some(stop) = wishes.stop {
                self.host.note_stop(stop);
            }
            if let (Some(signal), None) = (signal, self.host.signal) {
                self.host.signal = Some(signal);
                self.listener.iter().for_each(|listener| listener.adopt(signal));
            }
            if wishes.weights {
                self.copy_weights(trainer)?;
            }
            if !wishes.hyperparameters.is_empty() {
                let mut changes = wishes.hyperparameters.iter();
                let changed = changes.try_for_each(|(name, new)| self.host.set(name, new, trainer));
                self.host.peers.together(changed)?;
            }
        }
        Ok(())
    }

    /// Gives the other ranks the weights of rank 0, by way of the run folder.
    fn copy_weights(&mut self, trainer: &mut dyn Trainer) -> Result {
        let (host, mut saved) = (&mut self.host, None);
        let path: PathBuf = host.peers.lead(|| {
            let slot = saved.insert(host.disk.lease.scratch()?);
            host.weights.write(trainer, Form::Resumable, slot)?;
            slot.sync().map(|()| slot.path.clone())
        })?;
        let loaded = if saved.is_some() { Ok(()) } else { trainer.load(&path).required("load") };
        host.peers.together(loaded)?;
        saved.map_or(Ok(()), |saved| host.disk.lease.throw_away(&saved))
    }
}
