//! Has every rank of a sharded trainer do what a plugin on rank 0 has asked for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use callbox_core::{Communicator, Error, Form, Result, Snapshot, Trainer, TrainerResult, Value};
use callbox_store::checkpoint::Staging;
use callbox_store::storage::Lease;
use serde::{Deserialize, Serialize};

use super::share::{load_held, save_as, write_held};

const TAG: &str = "the sharded model";

/// A call that all ranks make on their trainers at once. A snapshot is known by a number.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Save(Form),
    Load(PathBuf),
    Snapshot { number: u64, replaces: Option<u64> },
    Restore(u64),
    RestoreMark(Value),
    WriteHeld { number: u64, plugin: String },
    RestoreHeld(PathBuf),
    Collect(String, u32),
}

/// The folder with the files that a rank wrote, if it wrote any, or else why it failed.
type Reply = Result<Option<PathBuf>, String>;

pub struct Shards {
    ranks: Communicator,
    lease: Arc<Lease>,
    /// On rank 0, whether the others are waiting for orders.
    may_order: bool,
    /// What ended the exchanges. It is the run's error, and not that of the plugin that met it.
    breakdown: Option<Error>,
    /// On another rank, its part of the weights that rank 0's plugins hold.
    snapshots: BTreeMap<u64, Snapshot>,
}

impl Shards {
    pub fn new(ranks: Communicator, lease: Arc<Lease>) -> Self {
        Self { ranks, lease, may_order: false, breakdown: None, snapshots: BTreeMap::new() }
    }

    pub fn begin(&mut self) {
        self.may_order = self.ranks.is_leader();
    }

    /// Gives an order, and does rank 0's own `share` of it. Returns the result of that, and the
    /// folders that the others wrote.
    pub fn order<T>(
        &mut self,
        order: Order,
        share: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Vec<PathBuf>)> {
        if !self.may_order {
            return Err(Error::Usage(
                "the model is sharded, and the other ranks cannot join in from here: not for a \
                 plugin that runs on every rank, from a data or event hook, or during a reload"
                    .into(),
            ));
        }
        let given = self.ranks.broadcast(TAG, || Ok(Some(order)));
        given.map_err(|error| self.break_down(error))?;
        let mine = share();
        let replies = self.reply(mine.as_ref().map(|_| None));
        let replies = replies.map_err(|error| self.break_down(error));
        let mine = mine?;
        let folder = |(rank, reply): (u32, Reply)| {
            reply.map_err(|message| Error::Rank { rank, message }).transpose()
        };
        Ok((mine, (0..).zip(replies?).filter_map(folder).collect::<Result<_>>()?))
    }

    /// Rank 0 says that it has no more orders. Another rank carries them out until it does.
    pub fn end(
        &mut self,
        result: Result,
        mut staging: Option<&mut Staging>,
        trainer: &mut dyn Trainer,
    ) -> Result {
        self.may_order = false;
        if let Some(error) = self.breakdown.take() {
            return Err(error);
        }
        if result.is_err() {
            return self.ranks.barrier(TAG, result);
        }
        while let Some(order) = self.ranks.broadcast(TAG, || Ok(None))? {
            let outcome = self.carry_out(order, staging.as_deref_mut(), trainer);
            self.reply(outcome.as_ref().cloned())?;
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        order: Order,
        staging: Option<&mut Staging>,
        trainer: &mut dyn Trainer,
    ) -> Result<Option<PathBuf>> {
        let missing = || Error::Usage("this rank holds no part of those weights".into());
        match order {
            Order::Save(form) => {
                let part = self.lease.scratch()?;
                if save_as(form, &part, trainer)? {
                    part.sync()?;
                    return Ok(Some(part.path));
                }
            }
            Order::Load(folder) => trainer.load(&folder).required("load")?,
            Order::Snapshot { number, replaces } => {
                self.snapshots.retain(|number, _| Some(*number) != replaces);
                let snapshot = trainer.snapshot().optional("snapshot")?;
                self.snapshots.extend(snapshot.map(|snapshot| (number, snapshot)));
            }
            Order::Restore(number) => {
                let snapshot = self.snapshots.get(&number).ok_or_else(missing)?;
                trainer.restore(snapshot).required("restore")?;
            }
            Order::RestoreMark(mark) => {
                trainer.restore(&Snapshot::Mark(mark)).required("restore")?
            }
            Order::WriteHeld { number, plugin } => {
                let (snapshot, staging) =
                    self.snapshots.get(&number).zip(staging).ok_or_else(missing)?;
                write_held(snapshot, &plugin, staging, trainer)?;
            }
            Order::RestoreHeld(folder) => load_held(&folder, trainer)?,
            Order::Collect(name, rows) => drop(trainer.collect(&name, rows).optional("collect")?),
        }
        Ok(None)
    }

    /// A failed order travels as a value, since it may only disable a plugin.
    fn reply(&self, outcome: Result<Option<PathBuf>, &Error>) -> Result<Vec<Reply>> {
        if let Err(Error::Interrupted) = outcome {
            return Err(Error::Interrupted);
        }
        self.ranks.all_gather(TAG, Ok(outcome.map_err(ToString::to_string)))
    }

    fn break_down(&mut self, error: Error) -> Error {
        let copy = Error::Usage(error.to_string());
        self.may_order = false;
        self.breakdown = Some(error);
        copy
    }
}
