//! What the training loop reports.

use std::ffi::c_char;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{Array, RecordBatch, cast::AsArray, make_array};
use callbox::{Error, Result, Run, Trainer};

use crate::pointer::{null, text};
use crate::run::{CallboxRun, with};
use crate::status::CallboxStatus;

/// A named number. An array of them may be null if its count is 0.
#[repr(C)]
pub struct CallboxMetric {
    pub name: *const c_char,
    pub value: f64,
}

unsafe fn event(
    run: *const CallboxRun,
    work: impl FnOnce(&mut Run, &mut dyn Trainer) -> Result,
) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe {
        with(run, |open| {
            open.decisions.try_iter().for_each(drop);
            work(&mut open.run, &mut open.trainer)
        })
    }
}

unsafe fn pairs<'a>(metrics: *const CallboxMetric, count: usize) -> Result<Vec<(&'a str, f64)>> {
    if metrics.is_null() && count > 0 {
        return Err(null("metrics"));
    }
    // SAFETY: the array has `count` items, and each name is valid or null.
    let pair = |index| unsafe {
        let metric = &*metrics.add(index);
        Ok((text(metric.name, "name")?, metric.value))
    };
    (0..count).map(pair).collect()
}

unsafe fn import(
    array: *mut FFI_ArrowArray,
    schema: *const FFI_ArrowSchema,
) -> Result<RecordBatch> {
    // SAFETY: each is valid or null.
    let (array, schema) = unsafe { (array.as_mut(), schema.as_ref()) };
    let array = std::mem::replace(array.ok_or_else(|| null("array"))?, FFI_ArrowArray::empty());
    let schema = schema.ok_or_else(|| null("schema"))?;
    let unreadable = |problem: String| Error::Data(format!("cannot read the records: {problem}"));
    if array.is_released() {
        return Err(unreadable("the array has been released".into()));
    }
    // SAFETY: the two follow the Arrow C data interface.
    let data = unsafe { from_ffi(array, schema) };
    let data = data.and_then(|data| data.validate_full().map(|()| data));
    let rows = make_array(data.map_err(|error| unreadable(error.to_string()))?);
    let rows = rows.as_struct_opt().filter(|rows| rows.null_count() == 0);
    rows.map(RecordBatch::from)
        .ok_or_else(|| unreadable("they must be a struct array without nulls".into()))
}

/// Begins training, with 0 for a number that is not known. The first event does this if need be.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_train_begin(
    run: *mut CallboxRun,
    epochs: u64,
    steps_per_epoch: u64,
) -> CallboxStatus {
    let [epochs, steps] =
        [epochs, steps_per_epoch].map(|count| Some(count).filter(|&count| count > 0));
    // SAFETY: it is valid or null.
    unsafe { event(run, |run, trainer| run.train_begin(trainer, epochs, steps)) }
}

/// Begins an epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_epoch_begin(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::epoch_begin) }
}

/// Begins an iteration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_iteration_begin(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::iteration_begin) }
}

/// Ends an iteration, and adds one to the step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_iteration_end(
    run: *mut CallboxRun,
    metrics: *const CallboxMetric,
    count: usize,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { event(run, |run, trainer| run.iteration_end(trainer, &pairs(metrics, count)?)) }
}

/// Moves the step on, for a trainer that does not report its iterations. It cannot go down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_set_step(run: *mut CallboxRun, step: u64) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { with(run, |open| open.run.set_step(step)) }
}

/// Reports an evaluation, at any step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_evaluation_end(
    run: *mut CallboxRun,
    metrics: *const CallboxMetric,
    count: usize,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { event(run, |run, trainer| run.evaluation_end(trainer, &pairs(metrics, count)?)) }
}

/// Ends an epoch. A checkpoint may be taken here, so call it last in the epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_epoch_end(
    run: *mut CallboxRun,
    metrics: *const CallboxMetric,
    count: usize,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { event(run, |run, trainer| run.epoch_end(trainer, &pairs(metrics, count)?)) }
}

/// Hands a record batch, as a struct array, to the plugins that take data. The array is released,
/// and the schema stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_write_records(
    run: *mut CallboxRun,
    array: *mut FFI_ArrowArray,
    schema: *const FFI_ArrowSchema,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { event(run, |run, trainer| run.write_records(trainer, &import(array, schema)?)) }
}

/// Says that a checkpoint taken now would resume exactly.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_resume_point(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::resume_point) }
}

/// A resume point with a checkpoint, if a plugin has turned checkpoints on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_checkpoint(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::checkpoint) }
}

/// Tells the plugins that the job is being preempted, and takes a checkpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_terminate(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::terminate) }
}

/// Ends training. The state can still be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_train_end(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::train_end) }
}
