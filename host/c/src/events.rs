//! What the training loop reports.

use std::ffi::c_char;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{Array, RecordBatch, cast::AsArray, make_array};
use callbox::{Array as PlainArray, Error, Map, Result, Run, Trainer, Value};
use serde_json::json;

use crate::pointer::{items, null, object, put, text};
use crate::run::{CallboxRun, Open, with};
use crate::status::CallboxStatus;
use crate::tensor::{CallboxTensor, read_tensors};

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
            work(&mut open.run, &mut open.model)
        })
    }
}

unsafe fn pairs<'a>(metrics: *const CallboxMetric, count: usize) -> Result<Vec<(&'a str, f64)>> {
    // SAFETY: each name is valid or null.
    let pair = |metric: &CallboxMetric| Ok((unsafe { text(metric.name, "name")? }, metric.value));
    // SAFETY: it has `count` items, or is null.
    unsafe { items(metrics, count, "metrics")? }.iter().map(pair).collect()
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

/// Says which way a metric improves. That wins over what plugins would guess from its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_declare_direction(
    run: *mut CallboxRun,
    metric: *const c_char,
    higher_is_better: bool,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe {
        with(run, |open| {
            text(metric, "metric").map(|it| open.run.declare_direction(it, higher_is_better))
        })
    }
}

/// Begins an epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_epoch_begin(run: *mut CallboxRun) -> CallboxStatus {
    // SAFETY: it is valid or null.
    unsafe { event(run, Run::epoch_begin) }
}

/// For a loop that has fetched a batch: whether to train it. If not, a stop has cut the epoch short.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_next_batch(run: *mut CallboxRun, out: *mut bool) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { with(run, |open| put(out, || Ok(open.run.next_batch()))) }
}

/// Says that this epoch has no batch beyond those fetched, so no stop can now cut it short.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_end_batches(run: *mut CallboxRun) -> CallboxStatus {
    let end = |open: &mut Open| {
        open.run.end_batches();
        Ok(())
    };
    // SAFETY: it is valid or null.
    unsafe { with(run, end) }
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

/// Ends an iteration at a step that the trainer counts itself. It cannot go down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_iteration_end_at(
    run: *mut CallboxRun,
    step: u64,
    metrics: *const CallboxMetric,
    count: usize,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe {
        event(run, |run, trainer| run.iteration_end_at(trainer, step, &pairs(metrics, count)?))
    }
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

/// Ends an epoch from which the trainer could not go on exactly, so no checkpoint is taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_epoch_end_inexact(
    run: *mut CallboxRun,
    metrics: *const CallboxMetric,
    count: usize,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { event(run, |run, trainer| run.epoch_end_inexact(trainer, &pairs(metrics, count)?)) }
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

/// Hands tensors to the plugins that take data. They stay the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_write_tensors(
    run: *mut CallboxRun,
    tensors: *const CallboxTensor,
    count: usize,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { event(run, |run, trainer| run.write_tensors(trainer, &read_tensors(tensors, count)?)) }
}

/// Tells the plugins that watch it of a moment that has no hook of its own.
///
/// `values` is a JSON object, or null. Unless `metrics` is null, it gets a JSON object of the metrics
/// that they added, valid until the next call on this run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_announce(
    run: *mut CallboxRun,
    name: *const c_char,
    values: *const c_char,
    metrics: *mut *const c_char,
) -> CallboxStatus {
    let announce = |open: &mut Open| {
        // SAFETY: each is valid or null.
        let (name, values) =
            unsafe { (text(name, "name")?, object(values, "values", Error::Usage)?) };
        if !values.values().all(PlainArray::are_all_whole) {
            return Err(Error::Usage(
                "`values` has an array whose data does not fill its shape".into(),
            ));
        }
        open.decisions.try_iter().for_each(drop);
        let added = open.run.announce(&mut open.model, name, values)?.into_iter();
        let added: Map = added.map(|(name, value)| (name, Value::from(value))).collect();
        // SAFETY: it is valid or null.
        if let Some(out) = unsafe { metrics.as_mut() } {
            *out = open.hand_out(json!(added));
        }
        Ok(())
    };
    // SAFETY: it is valid or null.
    unsafe { with(run, announce) }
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
