//! The processes that train together, and how they compare notes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::trainer::TrainerResult;
use crate::{Error, Options, Result, TrainerError};

/// The processes that train one model together, on the framework's own engine.
///
/// Each opens a [`crate::Run`] with the same config, on a file system that they share, and makes
/// the same calls on it in the same order. Only their data and metrics may differ.
pub trait Group: Send + Sync {
    /// This process's place, from 0.
    fn rank(&self) -> u32;

    /// The number of processes.
    fn ranks(&self) -> u32;

    /// Waits for every rank's message, and returns them by rank.
    fn all_gather(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, TrainerError>;
}

/// A group, or else this process alone.
#[derive(Clone)]
pub(crate) struct Peers {
    pub rank: u32,
    pub ranks: u32,
    group: Option<Arc<dyn Group>>,
    /// After a failure the others have stopped listening.
    has_failed: Arc<AtomicBool>,
}

impl Peers {
    pub fn new(options: &Options) -> Result<Self> {
        let (rank, ranks) = options.place();
        if rank >= ranks {
            return Err(Error::Usage(format!("there is no rank {rank} among {ranks}")));
        }
        let group = options.group.clone().filter(|_| ranks > 1);
        Ok(Self { rank, ranks, group, has_failed: Arc::default() })
    }

    #[inline]
    pub fn are_many(&self) -> bool {
        self.ranks > 1
    }

    pub fn is_leader(&self) -> bool {
        self.rank == 0
    }

    /// Every rank's value. If one has an error instead, all get an error.
    pub fn share<T: Serialize + DeserializeOwned>(&self, mine: Result<T>) -> Result<Vec<T>> {
        let is_over =
            matches!(mine, Err(Error::Interrupted)) || self.has_failed.load(Ordering::Relaxed);
        let Some(group) = self.group.as_ref().filter(|_| !is_over) else { return Ok(vec![mine?]) };
        let all = self.exchange(&**group, mine.as_ref().map_err(ToString::to_string));
        self.has_failed.store(all.is_err(), Ordering::Relaxed);
        mine.and(all)
    }

    /// Waits for every rank, and fails if any did.
    pub fn together<T>(&self, mine: Result<T>) -> Result<T> {
        match mine {
            Ok(value) => self.share(Ok(())).map(|_| value),
            Err(error) => self.share::<()>(Err(error)).and(Err(Error::Interrupted)),
        }
    }

    /// Has rank 0 do some work, and gives every rank the result.
    pub fn lead<T: Serialize + DeserializeOwned + Default>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mine = if self.is_leader() { work() } else { Ok(T::default()) };
        Ok(self.share(mine)?.swap_remove(0))
    }

    fn exchange<T: Serialize + DeserializeOwned>(
        &self,
        group: &dyn Group,
        mine: Result<&T, String>,
    ) -> Result<Vec<T>> {
        let mine = serde_json::to_vec(&mine).map_err(|_| out_of_step())?;
        let messages = group.all_gather(&mine).required("all_gather")?;
        let read = |(rank, message): (u32, &Vec<u8>)| {
            let theirs: Result<T, String> =
                serde_json::from_slice(message).map_err(|_| out_of_step())?;
            theirs.map_err(|message| Error::Rank { rank, message })
        };
        if messages.len() != self.ranks as usize {
            return Err(out_of_step());
        }
        (0..).zip(&messages).map(read).collect()
    }
}

pub(crate) fn out_of_step() -> Error {
    Error::Usage("the ranks are out of step; each must make the same calls on its run".into())
}
