//! The base of `callbox.Run`. Per-step calls land here with no Python frame in between.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use callbox::{Hook, Topic, Trainer, Value};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::answers::Answers;
use crate::group::PyGroup;
use crate::objects::PyObjects;
use crate::trainer::PyTrainer;
use crate::values::{to_map, to_python, with_metrics};
use crate::{errors, options, records, tensors};

struct Open {
    run: callbox::Run,
    trainer: PyTrainer,
}

#[pyclass(subclass, frozen, weakref, module = "callbox._native")]
#[derive(Default)]
pub struct Run {
    open: Mutex<Option<Open>>,
    /// The thread that last took the lock.
    holder: AtomicUsize,
}

type Event = fn(&mut callbox::Run, &mut dyn Trainer, &[(&str, f64)]) -> callbox::Result;
/// The fields of Python's `Best`, in their order.
type BestFields = (String, f64, bool, u64, u64);
type Metrics<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[inline(always)]
fn this_thread() -> usize {
    thread_local!(static THREAD: u8 = const { 0 });
    THREAD.with(|marker| std::ptr::from_ref(marker).addr())
}

impl Run {
    #[inline(always)]
    fn lock(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, Option<Open>>> {
        let thread = this_thread();
        let guard = match self.open.try_lock() {
            Ok(guard) => guard,
            Err(_) => self.wait(py, thread)?,
        };
        self.holder.store(thread, Ordering::Relaxed);
        Ok(guard)
    }

    #[cold]
    fn wait(&self, py: Python<'_>, thread: usize) -> PyResult<MutexGuard<'_, Option<Open>>> {
        let problem = if self.open.is_poisoned() || self.holder.load(Ordering::Relaxed) != thread {
            match self.open.lock_py_attached(py) {
                Ok(guard) => return Ok(guard),
                Err(_) => "the run is unusable after an internal error",
            }
        } else {
            "the run cannot be used from inside its own call to the trainer"
        };
        Err(errors::usage(problem.into()))
    }

    /// For quick work, which keeps the GIL.
    #[inline(always)]
    fn with<T>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut callbox::Run, &mut PyTrainer) -> PyResult<T>,
    ) -> PyResult<T> {
        let mut open = self.lock(py)?;
        let result = match &mut *open {
            Some(Open { run, trainer }) => work(run, trainer),
            None => Err(errors::usage("the run is not open".into())),
        };
        // The next thread to win the lock cannot name itself at the same instant.
        self.holder.store(0, Ordering::Relaxed);
        result
    }

    /// For work that may wait for the disk, during which other threads run.
    fn detached(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut callbox::Run, &mut dyn Trainer) -> callbox::Result + Send,
    ) -> PyResult<()> {
        self.with(py, |run, trainer| py.detach(|| work(run, trainer)).map_err(errors::raise))
    }

    fn report(
        &self,
        py: Python<'_>,
        metrics: Metrics<'_, '_>,
        step: Option<u64>,
        event: Event,
    ) -> PyResult<()> {
        with_metrics(metrics, |metrics| {
            self.detached(py, |run, trainer| {
                step.map_or(Ok(()), |step| run.set_step(step))
                    .and_then(|()| event(run, trainer, metrics))
            })
        })?
    }
}

#[pymethods]
impl Run {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    fn _load(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, callbox::Run::load)
    }

    fn _choose(
        &self,
        py: Python<'_>,
        file: Option<PathBuf>,
        keys: &Bound<'_, PyDict>,
        facts: &Bound<'_, PyDict>,
        trainer: Option<Py<PyAny>>,
        group: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let take = |key| -> PyResult<Option<Py<PyAny>>> {
            let object = facts.call_method1("pop", (key, py.None()))?;
            Ok((!object.is_none()).then(|| object.unbind()))
        };
        let (answers, offer) = (take("answers")?, take("offer")?);
        let place = take("visiting_rank")?.map(|place| place.extract::<(u32, u32)>(py));
        let (rank, ranks) = place.transpose()?.unwrap_or((0, 1));
        let (keys, mut facts) = (to_map(keys, "")?, to_map(facts, "")?);
        let mut options = options::options(py)?;
        options.objects = Some(Arc::new(PyObjects(offer)));
        if let Some(Value::Map(states)) = facts.shift_remove("visit") {
            options.visit = Some(callbox::Visit { states, rank, ranks });
        }
        if let Some(group) = group {
            options.group = Some(Arc::new(PyGroup::new(group)?));
        }
        let open = || {
            let (config, options) = (options::config(file, keys)?, options.with_keys(facts)?);
            let trainer = PyTrainer { object: trainer, answers: Answers(answers) };
            Ok(Open { run: callbox::Run::choose(config, options, &trainer)?, trainer })
        };
        let open = py.detach(open).map_err(errors::raise)?;
        *self.lock(py)? = Some(open);
        Ok(())
    }

    #[pyo3(signature = (epochs=None, steps_per_epoch=None))]
    fn train_begin(
        &self,
        py: Python<'_>,
        epochs: Option<u64>,
        steps_per_epoch: Option<u64>,
    ) -> PyResult<()> {
        self.detached(py, |run, trainer| run.train_begin(trainer, epochs, steps_per_epoch))
    }

    fn epoch_begin(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |run, trainer| run.epoch_begin(trainer).map_err(errors::raise))
    }

    fn iteration_begin(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |run, trainer| run.iteration_begin(trainer).map_err(errors::raise))
    }

    #[pyo3(signature = (metrics=None, step=None))]
    fn iteration_end(
        &self,
        py: Python<'_>,
        metrics: Metrics<'_, '_>,
        step: Option<u64>,
    ) -> PyResult<()> {
        self.with(py, |run, trainer| {
            let step = step.unwrap_or(run.position().step.saturating_add(1));
            if !run.wants_iteration(step) {
                return run.iteration_end_at(trainer, step, &[]).map_err(errors::raise);
            }
            with_metrics(metrics, |metrics| run.iteration_end_at(trainer, step, metrics))?
                .map_err(errors::raise)
        })
    }

    #[pyo3(signature = (metrics, step=None))]
    fn evaluation_end(
        &self,
        py: Python<'_>,
        metrics: &Bound<'_, PyAny>,
        step: Option<u64>,
    ) -> PyResult<()> {
        self.report(py, Some(metrics), step, callbox::Run::evaluation_end)
    }

    #[pyo3(signature = (metrics=None, step=None, *, resume_point=true))]
    fn epoch_end(
        &self,
        py: Python<'_>,
        metrics: Metrics<'_, '_>,
        step: Option<u64>,
        resume_point: bool,
    ) -> PyResult<()> {
        self.report(
            py,
            metrics,
            step,
            if resume_point { callbox::Run::epoch_end } else { callbox::Run::epoch_end_inexact },
        )
    }

    fn _write_records(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut batches = records::stream(data)?;
        self.detached(py, |run, trainer| {
            batches.try_for_each(|batch| run.write_records(trainer, &batch?))
        })
    }

    fn write_tensors(&self, py: Python<'_>, tensors: &Bound<'_, PyAny>) -> PyResult<()> {
        let is_wanted = self.with(py, |run, _| Ok(run.wants(Hook::Tensors)))?;
        let tensors = if is_wanted { tensors::from_arrays(tensors)? } else { Vec::new() };
        self.detached(py, |run, trainer| run.write_tensors(trainer, &tensors))
    }

    fn _announce(
        &self,
        py: Python<'_>,
        name: &str,
        values: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<(String, f64)>> {
        let values = to_map(values, "")?;
        self.with(py, |run, trainer| run.announce(trainer, name, values).map_err(errors::raise))
    }

    fn _wants_event(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.wants_event(name)))
    }

    /// Whether this thread has come here from a plugin's hook, by way of the trainer.
    #[getter]
    fn _is_in_own_call(&self) -> bool {
        self.holder.load(Ordering::Relaxed) == this_thread()
    }

    #[getter]
    fn _wants_events(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.wants(Hook::Event)))
    }

    #[getter]
    fn _may_ask_for_gradients(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.may_ask(Topic::GradientNorms)))
    }

    #[getter]
    fn _may_ask_for_predictions(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.may_ask(Topic::Predict) || run.may_ask(Topic::Validation)))
    }

    #[getter]
    fn _may_add_metrics(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.may_add_metrics()))
    }

    fn _move_to(&self, py: Python<'_>, epoch: u64, step: u64) -> PyResult<()> {
        self.with(py, |run, _| {
            run.set_epoch(epoch);
            run.set_step(step).map_err(errors::raise)
        })
    }

    fn resume_point(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |run, trainer| run.resume_point(trainer).map_err(errors::raise))
    }

    fn checkpoint(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, callbox::Run::checkpoint)
    }

    fn terminate(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, callbox::Run::terminate)
    }

    fn train_end(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, callbox::Run::train_end)
    }

    fn _fail(&self, py: Python<'_>, kind: &str, message: &str) -> PyResult<()> {
        self.detached(py, |run, trainer| {
            run.fail(trainer, kind, message);
            Ok(())
        })
    }

    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, |run, _| {
            run.abandon();
            Ok(())
        })
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let states = self.with(py, |run, _| run.state().map_err(errors::raise))?;
        to_python(
            py,
            &Value::Map(states.into_iter().map(|(name, state)| (name, state.into())).collect()),
        )
    }

    #[getter]
    fn _wants_iterations(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.wants(Hook::IterationEnd) || run.wants_loss()))
    }

    #[getter]
    fn _wants_checkpoints_inside_epochs(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.wants_checkpoints_inside_epochs()))
    }

    #[getter]
    fn _best(&self, py: Python<'_>) -> PyResult<Option<BestFields>> {
        let best = self.with(py, |run, _| Ok(run.best()))?;
        Ok(best.map(|(_, it)| (it.metric, it.value, it.higher_is_better, it.epoch, it.step)))
    }

    #[getter]
    fn _checkpoint(&self, py: Python<'_>) -> PyResult<Option<PathBuf>> {
        self.with(py, |run, _| Ok(run.chosen_folder().map(PathBuf::from)))
    }

    #[getter]
    fn _changed_settings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.with(py, |run, _| Ok(run.changed_settings().to_vec()))
    }

    #[getter]
    fn _resumes_anyway(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.resumes_anyway()))
    }

    fn _next_batch(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.next_batch()))
    }

    fn _end_batches(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |run, _| {
            run.end_batches();
            Ok(())
        })
    }

    fn _declare_directions(
        &self,
        py: Python<'_>,
        directions: HashMap<String, bool>,
    ) -> PyResult<()> {
        self.with(py, |run, _| {
            for (metric, is_higher_better) in directions {
                run.declare_direction(&metric, is_higher_better);
            }
            Ok(())
        })
    }

    #[getter]
    fn should_stop(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.should_stop()))
    }

    #[getter]
    fn stop_reason(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.with(py, |run, _| Ok(run.stop().map(|stop| stop.reason.clone())))
    }

    #[getter]
    fn epoch(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |run, _| Ok(run.position().epoch))
    }

    #[getter]
    fn step(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |run, _| Ok(run.position().step))
    }

    #[getter]
    fn batch(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |run, _| Ok(run.position().batch))
    }

    #[getter]
    fn resumed_from(&self, py: Python<'_>) -> PyResult<Option<(u64, u64)>> {
        self.with(py, |run, _| {
            Ok(run.resumed_from().map(|position| (position.epoch, position.step)))
        })
    }

    #[getter]
    fn resumable(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.is_resumable()))
    }

    #[getter]
    fn closed(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |run, _| Ok(run.is_closed()))
    }

    #[getter]
    fn dir(&self, py: Python<'_>) -> PyResult<PathBuf> {
        self.with(py, |run, _| Ok(run.dir().into()))
    }

    /// A trainer often holds its run, and the pair must still be collected.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(open) = self.open.try_lock() else { return Ok(()) };
        let Some(Open { trainer, .. }) = &*open else { return Ok(()) };
        visit.call(&trainer.object)?;
        visit.call(&trainer.answers.0)
    }

    fn __clear__(&self) {
        let open = self.open.try_lock().ok().and_then(|mut open| open.take());
        drop(open);
    }
}
