//! Passes plugins' uses of handles to `callbox._handles`, which holds the rules.

use std::collections::HashMap;

use callbox::lending::{Halt, Handles, Holder, Limit, Limits, Note, Objects};
use callbox::{Error, Level, TrainerError, Value};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::{errors, values};

const LIMITS: [Limit; 5] =
    [Limit::Timeout, Limit::Memory, Limit::Disk, Limit::ComputeTime, Limit::ComputeMemory];

/// A weak reference to a run's `Offer`, since the run holds these and the trainer often holds the
/// run. Without one, plugins get the libraries alone.
pub struct PyObjects(pub Option<Py<PyAny>>);

struct Session {
    object: Py<PyAny>,
    operate: Py<PyAny>,
    limits: Limits,
}

impl Objects for PyObjects {
    fn open(&self, holder: Holder) -> Result<Box<dyn Handles>, Halt> {
        let Holder { name, denials, limits, has_peers, is_on_every_rank } = holder;
        let denials = denials.into_iter().map(|(grant, text)| (grant.to_string(), text));
        Python::attach(|py| {
            let open = || {
                let holder = PyDict::new(py);
                holder.set_item("name", name)?;
                holder.set_item("denials", HashMap::<_, _>::from_iter(denials))?;
                holder
                    .set_item("limits", HashMap::from(LIMITS.map(|it| (it.key(), limits[it]))))?;
                holder.set_item("has_peers", has_peers)?;
                holder.set_item("is_on_every_rank", is_on_every_rank)?;
                let module = py.import("callbox._handles.session")?;
                let object = module.call_method("open_session", (&self.0,), Some(&holder))?;
                let operate = object.getattr("operate")?.unbind();
                Ok(Box::new(Session { object: object.unbind(), operate, limits }) as _)
            };
            open().map_err(|error| halt(py, error, &limits))
        })
    }
}

impl Handles for Session {
    fn operate(&mut self, operation: &Value) -> Result<Value, Halt> {
        let Value::List(parts) = operation else {
            return Err(Halt::fault("it made a malformed use of a handle"));
        };
        Python::attach(|py| {
            let operate = || {
                let parts = parts.iter().map(|part| values::to_python(py, part));
                let parts = PyTuple::new(py, parts.collect::<PyResult<Vec<_>>>()?)?;
                values::to_value(&self.operate.bind(py).call1(parts)?, "the answer")
            };
            operate().map_err(|error| halt(py, error, &self.limits))
        })
    }

    fn end_call(&mut self) -> Result<Vec<Note>, Halt> {
        let note = |(kind, text): (String, String)| match kind.as_str() {
            "use" => Note::Use(text),
            "denial" => Note::Denial(text),
            _ => Note::Message(Level::Warning, callbox::printable(&text)),
        };
        Python::attach(|py| {
            let notes = self.object.bind(py).call_method0("end_call");
            let notes = notes.and_then(|notes| notes.extract::<Vec<_>>());
            Ok(notes
                .map_err(|error| halt(py, error, &self.limits))?
                .into_iter()
                .map(note)
                .collect())
        })
    }
}

/// An exception that the plugin may catch comes as an answer. One that comes here ends the plugin.
fn halt(py: Python<'_>, error: PyErr, limits: &Limits) -> Halt {
    let text = error.value(py).to_string();
    if errors::is_a(py, &error, "callbox._handles.rules", "PastLimit")
        && let Some(limit) = Limit::with_key(&text)
    {
        return limits.exceeded(limit).into();
    }
    match errors::caught(py, error) {
        TrainerError::Interrupted => Error::Interrupted.into(),
        _ => Halt::fault(callbox::printable(&text)),
    }
}
