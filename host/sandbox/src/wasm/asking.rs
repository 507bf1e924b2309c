//! Lends a guest's host functions whoever answers its questions, for the length of one call.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use callbox_core::Halt;
use callbox_core::plugin::{Answerer, Question, Reply};
use wasmtime::Store;

use super::context::Context;
use super::engine::ticks;

/// A store's data must be `'static`, so it cannot hold the answerer as a reference.
#[derive(Default)]
pub struct Asking {
    answerer: Option<NonNull<dyn Answerer>>,
    /// How long the guest has waited for answers in this call.
    pub waited: Duration,
}

// SAFETY: the pointer is set only while `lend` runs, which keeps the store on one thread.
unsafe impl Send for Asking {}

#[inline]
pub fn lend<T>(
    store: &mut Store<Context>,
    answerer: &mut dyn Answerer,
    call: impl FnOnce(&mut Store<Context>) -> T,
) -> T {
    /// Takes the pointer back, also after a panic.
    struct Loan<'a>(&'a mut Store<Context>);

    impl Drop for Loan<'_> {
        #[inline]
        fn drop(&mut self) {
            self.0.data_mut().asking.answerer = None;
        }
    }

    // SAFETY: this changes only the lifetime, and the loan ends before the borrow does.
    let answerer: NonNull<dyn Answerer> = unsafe { std::mem::transmute(NonNull::from(answerer)) };
    store.data_mut().asking = Asking { answerer: Some(answerer), waited: Duration::ZERO };
    let loan = Loan(store);
    call(loan.0)
}

impl Context {
    /// Waits for an answer. The time that it takes is the trainer's, not the plugin's.
    pub(super) fn wait_for(&mut self, question: Question) -> Result<Reply, Halt> {
        let Some(mut answerer) = self.asking.answerer else { return ().answer(question) };
        self.meter.check()?;
        let (started, first_tick) = (Instant::now(), ticks());
        // SAFETY: `lend` is running, and holds the only borrow of the answerer.
        let reply = unsafe { answerer.as_mut() }.answer(question);
        self.meter.excuse(ticks() - first_tick);
        self.asking.waited += started.elapsed();
        reply
    }
}
