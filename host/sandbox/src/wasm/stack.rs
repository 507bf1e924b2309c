//! Gives a guest stack enough, while the trainer still answers it on the trainer's own.

use callbox_core::plugin::{Answerer, Question, Reply};
use callbox_core::{Halt, IoContext};
use corosensei::stack::DefaultStack;
use corosensei::{CoroutineResult, ScopedCoroutine, Yielder};

use super::tuning::GUEST_STACK_BYTES;

/// The guest's own stack, and as much again for the host functions that it calls.
const NEEDED_BYTES: usize = 2 * GUEST_STACK_BYTES;

/// Runs `work` on a stack of ours if the caller's is too short for a guest.
///
/// Python measures its recursion against the thread's real stack, so a question that is asked on
/// ours switches back before it is answered.
#[inline]
pub fn with_room<T>(
    answerer: &mut dyn Answerer,
    work: impl FnOnce(&mut dyn Answerer) -> T,
) -> Result<T, Halt> {
    if stacker::remaining_stack().is_some_and(|left| left >= NEEDED_BYTES) {
        return Ok(work(answerer));
    }
    on_new_stack(answerer, work)
}

#[cold]
fn on_new_stack<T>(
    answerer: &mut dyn Answerer,
    work: impl FnOnce(&mut dyn Answerer) -> T,
) -> Result<T, Halt> {
    let stack = DefaultStack::new(2 * NEEDED_BYTES).to("map", "a plugin's stack".as_ref())?;
    let coroutine = ScopedCoroutine::with_stack(stack, |yielder, _| work(&mut Suspend(yielder)));
    coroutine.scope(|mut coroutine| {
        // The first reply only starts the coroutine, which ignores it.
        let mut reply = Ok(Ok(callbox_core::Value::Null));
        loop {
            match coroutine.resume(reply) {
                CoroutineResult::Yield(question) => reply = answerer.answer(question),
                CoroutineResult::Return(result) => return Ok(result),
            }
        }
    })
}

struct Suspend<'a>(&'a Yielder<Result<Reply, Halt>, Question>);

impl Answerer for Suspend<'_> {
    fn answer(&mut self, question: Question) -> Result<Reply, Halt> {
        self.0.suspend(question)
    }
}
