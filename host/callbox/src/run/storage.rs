//! A run's hold on its disk and its object store.

use std::path::PathBuf;

use super::plugins::Plugins;
use super::progress::Progress;
use crate::checkpoint::Checkpoints;
use crate::effects::ModelSaver;
use crate::folder::{RunFolder, Summary};
use crate::ranks::Ranks;
use crate::remote::{CrewMember, Mirror};
use crate::storage::FORMAT;
use crate::trainer::TrainerResult;
use crate::{Condition, Form, Map, Result, Trainer, Verdict};

pub struct Storage {
    pub folder: RunFolder,
    pub checkpoints: Checkpoints,
    pub saver: ModelSaver,
    /// Whether the ranks of a sharded trainer must stand by at the iteration hooks too.
    pub iterations_need_all_ranks: bool,
    pub mirror: Option<Mirror>,
    /// On another rank, what uploads its part for rank 0's `mirror`.
    pub crew_member: Option<CrewMember>,
    /// The metrics of the last epoch, which `train-end` gets also after a resume.
    pub epoch_metrics: Map,
    pub verdict: Option<Verdict>,
    /// Those that the run was opened with, for readers of its summary.
    pub hyperparameters: Map,
}

impl Storage {
    pub fn is_resumable(&self) -> bool {
        self.folder.journal.is_some()
    }

    pub fn summary(&self, condition: Condition, plugins: &Plugins, progress: &Progress) -> Summary {
        let members = plugins.members.iter();
        Summary {
            format: FORMAT,
            condition,
            error: None,
            position: progress.position(),
            seconds: self.folder.lease.total_time().as_secs_f64(),
            stop: progress.stop().cloned(),
            verdict: self.verdict.clone(),
            is_unsaved: progress.is_unsaved(),
            hyperparameters: Some(self.hyperparameters.clone()),
            plugins: members
                .map(|member| (member.name.clone(), member.summary(&self.folder)))
                .collect(),
            states: None,
        }
    }

    #[cold]
    pub fn refresh_summary(&mut self, plugins: &Plugins, progress: &Progress) -> Result {
        self.folder.is_summary_stale = false;
        self.summary(Condition::Running, plugins, progress).write(&self.folder)
    }

    /// Hands the run folder, as it is now, to any object store.
    pub fn upload(&mut self, plugins: &Plugins, progress: &Progress) -> Result {
        if self.mirror.is_some() {
            self.refresh_summary(plugins, progress)?;
        }
        self.mirror.as_ref().map_or(Ok(()), |mirror| mirror.submit(&self.folder))
    }

    /// Gives the other ranks the weights of rank 0, by way of the run folder.
    pub fn share_weights(&mut self, ranks: &Ranks, trainer: &mut dyn Trainer) -> Result {
        let mut saved = None;
        let path: PathBuf = ranks.broadcast("weights", || {
            let slot = saved.insert(self.saver.stage(&self.folder, Form::Resumable, trainer)?);
            slot.sync().map(|()| slot.path.clone())
        })?;
        let loaded = if saved.is_some() { Ok(()) } else { trainer.load(&path).required("load") };
        ranks.barrier("weights loaded", loaded)?;
        saved.map_or(Ok(()), |saved| self.folder.lease.throw_away(&saved))
    }
}
