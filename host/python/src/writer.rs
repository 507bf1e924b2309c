//! Runs the function that a trainer's `save_later` returned.
//!
//! It runs on a thread of Python's own, which the interpreter waits for before it shuts down. A
//! thread of ours would be cut off inside the framework's code, and that aborts the process.

use std::sync::{Mutex, mpsc};

use callbox::{TrainerError, Writer};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict};

/// `None` says that all has been written already.
pub fn writer(function: Bound<'_, PyAny>) -> PyResult<Writer> {
    let py = function.py();
    if function.is_none() {
        return Ok(Box::new(|| Ok(())));
    }
    let ((start, started), (finish, finished)) = (mpsc::channel(), mpsc::channel());
    let started = Mutex::new(started);
    let run = PyCFunction::new_closure(py, None, None, move |arguments, _| {
        // Until the host starts it, the thread would only take the GIL from training.
        let wait = || started.lock().is_ok_and(|started| started.recv().is_ok());
        if arguments.py().detach(wait) {
            let outcome = arguments.get_item(0).and_then(|function| function.call0());
            let _ = finish.send(outcome.map(drop));
        }
    })?;
    let keywords = PyDict::new(py);
    keywords.set_item("target", run)?;
    keywords.set_item("args", (function,))?;
    keywords.set_item("name", "callbox-backup")?;
    keywords.set_item("daemon", false)?;
    py.import("threading")?.call_method("Thread", (), Some(&keywords))?.call_method0("start")?;
    Ok(Box::new(move || {
        start.send(())?;
        finished.recv()?.map_err(TrainerError::from)
    }))
}
