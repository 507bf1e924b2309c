//! The processes that train together, and the exchanges between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Position, Result, TrainerError, TrainerResult};

/// The processes that train one model together, on the framework's own engine.
///
/// Each opens a `Run` with the same config, on a file system that they share, and makes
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
///
/// Every exchange has a tag, which shows when two ranks have come to different ones, and carries a
/// result: if any rank brings an error, all leave with one.
#[derive(Clone)]
pub struct Communicator {
    pub rank: u32,
    pub count: u32,
    group: Option<Arc<dyn Group>>,
    /// After a failed exchange the others have stopped listening.
    has_failed: Arc<AtomicBool>,
}

impl Communicator {
    pub fn new(group: Option<Arc<dyn Group>>) -> Result<Self> {
        let (rank, count) = group.as_ref().map_or((0, 1), |group| (group.rank(), group.ranks()));
        if rank >= count {
            return Err(Error::Usage(format!("there is no rank {rank} among {count}")));
        }
        Ok(Self { rank, count, group: group.filter(|_| count > 1), has_failed: Arc::default() })
    }

    #[inline]
    pub fn are_many(&self) -> bool {
        self.count > 1
    }

    pub fn is_leader(&self) -> bool {
        self.rank == 0
    }

    /// Whether a rank's share of some work falls to this one. The work may date from more ranks.
    pub fn owns(&self, rank: u32) -> bool {
        rank % self.count == self.rank
    }

    /// Every rank's value, by rank.
    pub fn all_gather<T: Serialize + DeserializeOwned>(
        &self,
        tag: &str,
        mine: Result<T>,
    ) -> Result<Vec<T>> {
        // Ctrl-C reaches every rank, so the others may never come.
        let is_over =
            matches!(mine, Err(Error::Interrupted)) || self.has_failed.load(Ordering::Relaxed);
        let Some(group) = self.group.as_ref().filter(|_| !is_over) else { return Ok(vec![mine?]) };
        let all = self.exchange(&**group, tag, mine.as_ref().map_err(ToString::to_string));
        self.has_failed.store(all.is_err(), Ordering::Relaxed);
        mine.and(all)
    }

    /// The same for ranks that must all be at one position in training.
    pub fn all_gather_at<T: Serialize + DeserializeOwned>(
        &self,
        tag: &str,
        position: Position,
        mine: Result<T>,
    ) -> Result<Vec<T>> {
        let all = self.all_gather(tag, mine.map(|value| (position, value)))?;
        if all.iter().any(|(theirs, _)| *theirs != position) {
            return Err(out_of_step("they are at different steps"));
        }
        Ok(all.into_iter().map(|(_, value)| value).collect())
    }

    /// Waits for every rank, and gives each its own value back.
    pub fn barrier<T>(&self, tag: &str, mine: Result<T>) -> Result<T> {
        match mine {
            Ok(value) => self.all_gather(tag, Ok(())).map(|_| value),
            Err(error) => self.all_gather::<()>(tag, Err(error)).and(Err(Error::Interrupted)),
        }
    }

    /// Has rank 0 do some work, and gives every rank the result.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        tag: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // A list, because JSON cannot tell `Some(None)` from `None`.
        let mine = if self.is_leader() { work().map(|value| vec![value]) } else { Ok(Vec::new()) };
        let first = self.all_gather(tag, mine)?.swap_remove(0).pop();
        first.ok_or_else(|| out_of_step("rank 0 did not answer"))
    }

    /// Rank 0's side of a [`Self::broadcast`] of a value that it has already.
    pub fn announce(&self, tag: &str, value: &impl Serialize) -> Result {
        if !self.are_many() {
            return Ok(());
        }
        let value = serde_json::to_value(value).map_err(|error| out_of_step(&error.to_string()));
        self.broadcast(tag, || value).map(drop)
    }

    /// Runs `work` on the other ranks, and on rank 0 once they have all succeeded.
    pub fn leader_last(&self, tag: &str, mut work: impl FnMut() -> Result) -> Result {
        self.barrier(tag, if self.is_leader() { Ok(()) } else { work() })?;
        self.barrier(tag, if self.is_leader() { work() } else { Ok(()) })
    }

    fn exchange<T: Serialize + DeserializeOwned>(
        &self,
        group: &dyn Group,
        tag: &str,
        mine: Result<&T, String>,
    ) -> Result<Vec<T>> {
        let garbled = |error: serde_json::Error| out_of_step(&error.to_string());
        let mine = serde_json::to_vec(&(tag, mine)).map_err(garbled)?;
        let messages = group.all_gather(&mine).required("all_gather")?;
        if messages.len() != self.count as usize {
            return Err(out_of_step("`all_gather` did not give a message for each"));
        }
        let read = |(rank, message): (u32, &Vec<u8>)| {
            let (their_tag, theirs): (String, Result<serde_json::Value, String>) =
                serde_json::from_slice(message).map_err(garbled)?;
            let value = theirs.map_err(|message| Error::Rank { rank, message })?;
            if their_tag != tag {
                return Err(out_of_step(&format!("rank {rank} is at `{their_tag}`, not `{tag}`")));
            }
            serde_json::from_value(value).map_err(garbled)
        };
        (0..).zip(&messages).map(read).collect()
    }
}

fn out_of_step(how: &str) -> Error {
    Error::Usage(crate::text::printable(&format!(
        "the ranks are out of step ({how}); each must make the same calls on its run"
    )))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::{Communicator, Group};
    use crate::TrainerError;

    /// Rank 0 of two, where the other always says the same.
    struct Scripted(&'static str);

    impl Group for Scripted {
        fn rank(&self) -> u32 {
            0
        }

        fn ranks(&self) -> u32 {
            2
        }

        fn all_gather(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, TrainerError> {
            Ok(vec![message.into(), self.0.into()])
        }
    }

    fn beside(other: &'static str) -> Communicator {
        Communicator::new(Some(Arc::new(Scripted(other)))).unwrap()
    }

    #[test]
    fn a_rank_at_another_barrier_is_named() {
        let error = beside(r#"["commit", {"Ok": null}]"#).barrier("load", Ok(())).unwrap_err();
        assert!(error.to_string().contains("rank 1 is at `commit`, not `load`"), "{error}");
    }

    #[test]
    fn one_ranks_error_reaches_all_and_ends_the_exchanges() {
        let ranks = beside(r#"["load", {"Err": "no disk"}]"#);
        assert_eq!(
            ranks.barrier("load", Ok(())).unwrap_err().to_string(),
            "rank 1 failed: no disk"
        );
        assert_eq!(ranks.all_gather("close", Ok(7)).unwrap(), [7]);
    }

    #[test]
    fn nothing_can_be_broadcast_too() {
        let ranks = beside(r#"["choose", {"Ok": []}]"#);
        assert_eq!(ranks.broadcast("choose", || Ok(None::<u8>)).unwrap(), None);
    }
}
