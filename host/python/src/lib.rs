//! The native half of the `callbox` Python package. It translates, and holds no rules.

mod answers;
mod errors;
mod group;
mod objects;
mod options;
mod records;
mod run;
mod tensors;
mod trainer;
mod values;
mod writer;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        hooks, is_whole, main, read, records::write_tfrecord, run::Run, sandbox, status,
        without_secrets,
    };
}

/// Runs the `callbox` command.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
    let options = options::for_command(py)?;
    Ok(py.detach(|| callbox_cli::main(arguments, options)))
}

/// Serves as an isolated plugin's process.
#[pyfunction]
fn sandbox() {
    callbox::serve_if_sandbox();
}

/// What a run folder holds, without reading its logs.
#[pyfunction]
fn status(py: Python<'_>, dir: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    let status = py.detach(|| callbox::Status::read(dir)).map_err(errors::raise)?;
    plain(py, serde_json::to_value(status))
}

/// A run's status, and its evaluations as columns.
#[pyfunction]
fn read(py: Python<'_>, dir: PathBuf) -> PyResult<(Bound<'_, PyAny>, Bound<'_, PyAny>)> {
    let read = py.detach(|| callbox::Status::read_with_history(dir));
    let (status, history) = read.map_err(errors::raise)?;
    let columns =
        history.columns().into_iter().map(|(name, cells)| (name, callbox::Value::List(cells)));
    let columns = values::to_python(py, &callbox::Value::Map(columns.collect()))?;
    Ok((plain(py, serde_json::to_value(status))?, columns))
}

fn plain(
    py: Python<'_>,
    json: serde_json::Result<serde_json::Value>,
) -> PyResult<Bound<'_, PyAny>> {
    let value = json.and_then(serde_json::from_value);
    values::to_python(py, &value.map_err(|error| errors::usage(error.to_string()))?)
}

/// Whether a run folder has a checkpoint at `path` whose files match their checksums.
#[pyfunction]
fn is_whole(py: Python<'_>, dir: PathBuf, path: PathBuf) -> PyResult<bool> {
    let verify = || {
        let checkpoints = callbox::Status::read(dir)?.checkpoints;
        checkpoints.iter().find(|each| each.path == path).map_or(Ok(false), |each| each.is_whole())
    };
    py.detach(verify).map_err(errors::raise)
}

/// A setting's text with the secrets in it masked, or `None` if all of it is one.
#[pyfunction]
fn without_secrets(name: &str, text: String) -> Option<String> {
    Some(callbox::without_secrets(name, text.into())?.as_str()?.into())
}

/// Checks a config, and returns the hooks that its plugins subscribe to.
#[pyfunction]
#[pyo3(signature = (file, keys, declares_directions = false))]
fn hooks(
    py: Python<'_>,
    file: Option<PathBuf>,
    keys: &Bound<'_, PyDict>,
    declares_directions: bool,
) -> PyResult<Vec<&'static str>> {
    let (keys, mut options) = (values::to_map(keys, "")?, options::options(py)?);
    options.declares_directions = declares_directions;
    let plugins = py.detach(|| callbox::check(&options::config(file, keys)?, &options));
    Ok(plugins
        .map_err(errors::raise)?
        .into_iter()
        .flat_map(|each| each.hooks.into_keys())
        .collect())
}
