//! Raises the exceptions of `callbox._errors`.

use std::cell::Cell;

use callbox::{Error, Failure, TrainerError};
use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;

thread_local! {
    /// A `KeyboardInterrupt` or `SystemExit` on its way from Python code through the host.
    static PASSING: Cell<Option<PyErr>> = const { Cell::new(None) };
    /// The last exception that a plugin was told of in answer to a question.
    static ANSWERED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// What an exception from the user's code means to the host.
pub fn caught(py: Python<'_>, error: PyErr) -> TrainerError {
    if error.is_instance_of::<PyException>(py) {
        return error.into();
    }
    PASSING.set(Some(error));
    TrainerError::Interrupted
}

/// The plugin gets only the exception's text, so it is kept in case the plugin fails with that.
pub fn caught_in_answer(py: Python<'_>, error: PyErr) -> TrainerError {
    ANSWERED.set(Some(error.clone_ref(py)));
    caught(py, error)
}

pub fn usage(message: String) -> PyErr {
    raise(Error::Usage(message))
}

#[cold]
pub fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        // An adapter's own reason for refusing a checkpoint needs no wrapping.
        if let Some(refusal) =
            python_cause(&error).filter(|cause| is_a(py, cause, "callbox._errors", "ResumeError"))
        {
            return refusal.clone_ref(py);
        }
        let class = match &error {
            Error::Interrupted => return PASSING.take().unwrap_or_else(|| interrupt(py)),
            Error::Config(_) => "ConfigError",
            Error::Plugin { .. } => "PluginError",
            Error::Trainer { .. } => "TrainerError",
            Error::Resume(_) => "ResumeError",
            Error::InUse(_) => "InUseError",
            Error::Data(_) => "DataError",
            Error::Usage(_) => "UsageError",
            Error::Io { .. } | Error::Store(_) => "StorageError",
            Error::Rank { .. } => "RankError",
            _ => "Error",
        };
        let create = || {
            let exception =
                py.import("callbox._errors")?.call_method1(class, (error.to_string(),))?;
            if let Error::Plugin { plugin, hook, failure } = &error {
                exception.setattr("plugin", plugin)?;
                exception.setattr("hook", hook)?;
                exception.setattr(
                    "limit",
                    if let Failure::Limit { limit, .. } = failure { Some(limit) } else { None },
                )?;
            }
            let exception = PyErr::from_value(exception);
            let answered =
                ANSWERED.take().filter(|cause| error.to_string().contains(&cause.to_string()));
            if let Some(cause) = python_cause(&error).or(answered.as_ref()) {
                exception.set_cause(py, Some(cause.clone_ref(py)));
            }
            Ok(exception)
        };
        create().unwrap_or_else(|error| error)
    })
}

/// Gives Python back the Ctrl-C that the host took from it, so that its handler runs.
fn interrupt(py: Python<'_>) -> PyErr {
    // SAFETY: this function may be called at any time.
    unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    py.check_signals().err().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()))
}

pub fn is_a(py: Python<'_>, error: &PyErr, module: &str, class: &str) -> bool {
    let class = py.import(module).and_then(|module| module.getattr(class));
    class.is_ok_and(|class| error.is_instance(py, &class))
}

fn python_cause(error: &Error) -> Option<&PyErr> {
    match error {
        Error::Trainer { source, .. } => source.downcast_ref(),
        Error::Io { source, .. } => source.get_ref()?.downcast_ref(),
        Error::Plugin { failure: Failure::Request { source, .. }, .. } => python_cause(source),
        _ => None,
    }
}
