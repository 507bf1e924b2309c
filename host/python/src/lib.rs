//! The native half of the `callbox` Python package. It translates, and holds no rules.

mod errors;
mod options;
mod records;
mod run;
mod trainer;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{main, records::write_tfrecord, run::Run, status};
}

/// Runs the `callbox` command.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
    let mut options = callbox::Options::default();
    options.tools_dir = options::tools_dir(py)?;
    Ok(py.detach(|| callbox_cli::main(arguments, options)))
}

/// What a run folder holds, as `callbox status --json` gives it.
#[pyfunction]
fn status(py: Python<'_>, dir: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    let status = py.detach(|| callbox::Status::read(dir)).map_err(errors::raise)?;
    let value = serde_json::to_value(status).and_then(serde_json::from_value);
    values::to_python(py, &value.map_err(|error| errors::usage(error.to_string()))?)
}
