//! Threads that compress blocks while the caller goes on encoding.

use std::io;
use std::num::NonZeroUsize;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread::available_parallelism;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::deflate::Block;

/// One encoder cannot keep more than this busy, and each costs memory.
const MAX_THREADS: usize = 16;

/// Clones share their threads.
#[derive(Clone)]
pub struct Workers {
    threads: Option<NonZeroUsize>,
    /// Started by the first full block. It is not rayon's global pool, which `fork` would break.
    pool: Arc<OnceLock<Option<ThreadPool>>>,
}

/// A compressed block, now or later.
pub struct Pending(Receiver<io::Result<Vec<u8>>>);

impl Workers {
    /// `None` asks for a thread for each core that the process may use.
    pub fn new(threads: Option<NonZeroUsize>) -> Self {
        Self { threads, pool: Arc::default() }
    }

    /// How many blocks may be pending: enough that no thread runs dry while the caller is busy.
    pub fn backlog(&self) -> usize {
        self.pool().map_or(0, |pool| 4 * pool.current_num_threads())
    }

    pub fn compress(&self, block: Block) -> Pending {
        let (sender, receiver) = mpsc::sync_channel(1);
        // Nobody waits for the block if the write has failed meanwhile.
        let work = move || drop(sender.send(block.compress(false)));
        match self.pool() {
            Some(pool) => pool.spawn(work),
            None => work(),
        }
        Pending(receiver)
    }

    /// `None` if the caller's own thread is to compress: one was asked for, or no more can be had.
    fn pool(&self) -> Option<&ThreadPool> {
        let start = || {
            let threads = self.threads.or_else(|| available_parallelism().ok())?.get();
            let builder = ThreadPoolBuilder::new().thread_name(|_| "callbox-deflate".into());
            (threads > 1).then(|| builder.num_threads(threads.min(MAX_THREADS)).build().ok())?
        };
        self.pool.get_or_init(start).as_ref()
    }
}

impl Default for Workers {
    /// Only the caller's thread, since the cores of a run belong to its trainer.
    fn default() -> Self {
        Self::new(Some(NonZeroUsize::MIN))
    }
}

impl Pending {
    pub fn wait(self) -> io::Result<Vec<u8>> {
        self.0.recv().map_err(io::Error::other)?
    }
}
