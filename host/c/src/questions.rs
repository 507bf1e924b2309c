//! What the training loop can ask. Asking changes nothing in the run.

use std::ffi::c_char;

use callbox::{Position, Result};
use serde_json::json;

use crate::pointer::{put, text};
use crate::run::{CallboxRun, Open, with};
use crate::status::CallboxStatus;

/// Where training is. It carries on across a resume.
#[repr(C)]
pub struct CallboxPosition {
    /// The number of epochs finished.
    pub epoch: u64,
    /// The number of iterations finished.
    pub step: u64,
    /// The number of iterations finished in the current epoch.
    pub batch: u64,
}

impl From<Position> for CallboxPosition {
    fn from(Position { epoch, step, batch, .. }: Position) -> Self {
        Self { epoch, step, batch }
    }
}

unsafe fn ask<T>(
    run: *const CallboxRun,
    out: *mut T,
    answer: impl FnOnce(&mut Open) -> Result<T>,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { with(run, |open| put(out, || answer(open))) }
}

/// Where training is. After `callbox_open`, where it is to go on from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_position(
    run: *mut CallboxRun,
    out: *mut CallboxPosition,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.run.position().into())) }
}

/// Whether the run was opened from a checkpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_resumed(run: *mut CallboxRun, out: *mut bool) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.run.resumed_from().is_some())) }
}

/// Whether a plugin has asked to stop. Asking changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_should_stop(
    run: *mut CallboxRun,
    out: *mut bool,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.run.should_stop())) }
}

/// Why a plugin has asked to stop, or null if none has. It is valid until the next call on this run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_stop_reason(
    run: *mut CallboxRun,
    out: *mut *const c_char,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe {
        ask(run, out, |open| {
            let reason = open.run.stop().map(|stop| stop.reason.clone());
            Ok(reason.map_or(std::ptr::null(), |reason| open.hand_out(reason)))
        })
    }
}

/// Whether any plugin has a hook, such as "records" or "iteration_end". If none does, its call needs
/// no data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_wants(
    run: *mut CallboxRun,
    hook: *const c_char,
    out: *mut bool,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.run.wants(text(hook, "hook")?.parse()?))) }
}

/// Whether the metrics of an iteration that ends at `step` will be read. If not, it needs none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_wants_iteration(
    run: *mut CallboxRun,
    step: u64,
    out: *mut bool,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.run.wants_iteration(step))) }
}

/// Whether a plugin on this rank watches an event of `callbox_announce`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_wants_event(
    run: *mut CallboxRun,
    name: *const c_char,
    out: *mut bool,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.run.wants_event(text(name, "name")?))) }
}

/// Each plugin's state as a JSON object, valid until the next call on this run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_state(
    run: *mut CallboxRun,
    out: *mut *const c_char,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| open.run.state().map(|state| open.hand_out(json!(state)))) }
}

/// The best evaluation that a plugin has reported, as JSON that is valid until the next call on this
/// run: `null`, or an object of `metric`, `value`, `higher_is_better`, `epoch` and `step`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_best(
    run: *mut CallboxRun,
    out: *mut *const c_char,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { ask(run, out, |open| Ok(open.hand_out(json!(open.run.best().map(|(_, best)| best))))) }
}

/// What plugins asked for in the last event, as a JSON array, valid until the next call on this
/// run. Each item has `plugin`, `epoch`, `step` and `request`, and is given once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_decisions(
    run: *mut CallboxRun,
    out: *mut *const c_char,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe {
        ask(run, out, |open| Ok(open.hand_out(json!(Vec::from_iter(open.decisions.try_iter())))))
    }
}
