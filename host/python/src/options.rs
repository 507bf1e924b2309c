//! Connects the host to Python's logging and to Ctrl-C.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callbox::{Config, Level, Map, Options};
use pyo3::prelude::*;

use crate::objects::PyObjects;

pub fn options(py: Python<'_>) -> PyResult<Options> {
    let mut options = for_command(py)?;
    options.report = Arc::new(|level, message| report(None, level, message));
    options.report_plugin =
        Some(Arc::new(|name, level, message| report(Some(name), level, message)));
    options.interrupted = interrupted;
    options.wait = wait;
    Ok(options)
}

/// Options that name this Python. It has the tools that pip installed, even if its environment is
/// not activated, and it can load this module to isolate a plugin.
pub fn for_command(py: Python<'_>) -> PyResult<Options> {
    let (mut options, sys) = (Options::default(), py.import("sys")?);
    options.objects = Some(Arc::new(PyObjects(None)));
    options.python = sys.getattr("executable")?.extract()?;
    let mut package: PathBuf = py.import("callbox._native")?.getattr("__file__")?.extract()?;
    package.pop();
    let sdk = package.with_file_name("callbox_plugin");
    options.python_sdk = sdk.join("__init__.py").is_file().then_some(sdk);
    // A frozen application's executable would run the application again.
    if let Some(python) = options.python.as_ref().filter(|python| python.is_absolute())
        && !sys.hasattr("frozen")?
    {
        // It loads this module alone: no site packages, and nothing from the working directory.
        let boot = "import sys; sys.path.insert(0, sys.argv[1]); import _native; _native.sandbox()";
        let arguments = ["-I", "-S", "-c", boot].map(OsString::from);
        options.sandbox_command = [&[python.into()][..], &arguments, &[package.into()]].concat();
    }
    Ok(options)
}

/// A config from its file, if there is one, and the keys that override it.
pub fn config(file: Option<PathBuf>, keys: Map) -> callbox::Result<Config> {
    match file {
        Some(file) => Config::from_file(file)?.with_keys(keys),
        None => Config::from_map(keys),
    }
}

fn report(plugin: Option<&str>, level: Level, message: &str) {
    Python::try_attach(|py| {
        let log = || {
            py.import("callbox._log")?
                .call_method1("report", (level == Level::Warning, message, plugin))
        };
        match log() {
            // Raised inside the logger, it must still reach the user's loop.
            Err(error) if error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py) => {
                // SAFETY: this function may be called at any time.
                unsafe { pyo3::ffi::PyErr_SetInterrupt() }
            }
            Err(error) => error.write_unraisable(py, None),
            Ok(_) => {}
        }
    });
}

/// Releases the GIL, which the threads that write and upload checkpoints need.
fn wait(wait: &mut (dyn FnMut() + Send)) {
    if Python::try_attach(|py| py.detach(&mut *wait)).is_none() {
        wait();
    }
}

/// Takes a pending Ctrl-C without running its handler, since no Python may run under a hook.
fn interrupted() -> bool {
    thread_local!(static LAST: Cell<Option<Instant>> = const { Cell::new(None) });
    // Taking the GIL can mean waiting for another thread.
    if LAST.get().is_some_and(|last| last.elapsed() < Duration::from_millis(100)) {
        return false;
    }
    LAST.set(Some(Instant::now()));
    // SAFETY: the thread is attached.
    Python::try_attach(|_| unsafe { pyo3::ffi::PyOS_InterruptOccurred() } != 0).unwrap_or(false)
}
