//! Tells a forked child from its parent, without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Marks the process in which something was made. A child has none of its parent's threads, and
/// must leave its parent's files alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ForkGuard(u32);

impl ForkGuard {
    pub fn here() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
            super::signals::forget_in_child();
        }
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            // SAFETY: the handler neither allocates nor waits for a lock.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_same_process(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}
