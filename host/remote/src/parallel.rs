//! Makes several requests at once, since each spends most of its time waiting.

use std::sync::{Mutex, PoisonError};
use std::thread;

use callbox_core::Result;

/// The most requests in flight, and so the most chunks in memory.
const WIDTH: usize = 8;

/// Does `work` on every item, and returns the results in order. After an error it starts no more.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let items: Vec<_> = items.into_iter().enumerate().collect();
    let helpers = items.len().min(WIDTH).saturating_sub(1);
    let (queue, done) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
    let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let take_next = || queue().next();
    let serve = || {
        while let Some((index, item)) = take_next() {
            let result = work(item);
            if result.is_err() {
                *queue() = Vec::new().into_iter();
            }
            done.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
        }
    };
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, serve)));
        serve();
    });
    let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use callbox_core::Error;

    #[test]
    fn results_keep_their_order_and_an_error_is_not_lost() {
        assert_eq!(
            super::map(0..100, |n| Ok(n * 2)).unwrap(),
            (0..200).step_by(2).collect::<Vec<_>>()
        );
        let failing = super::map(0..100, |n| if n == 50 { Err(Error::Interrupted) } else { Ok(n) });
        assert!(failing.is_err());
    }
}
