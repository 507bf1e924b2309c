//! The native half of the `callbox` Python package. It translates, and holds no rules.

mod answers;
mod buffer;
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
use pyo3::types::{PyBytes, PyDict};

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        buffer::Buffer, hooks, is_whole, main, read, read_state, records::write_tfrecord, run::Run,
        sandbox, status, without_secrets,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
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

/// Each plugin's stored state, with every large value.
#[pyfunction]
fn read_state(py: Python<'_>, dir: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    let states = py.detach(|| callbox::read_state(dir)).map_err(errors::raise)?;
    let states = states.into_iter().map(|(name, state)| (name, state.into()));
    values::to_python(py, &callbox::Value::Map(states.collect()))
}

/// A run's status, each evaluation's epoch and step, and each metric's rows and values. The numbers
/// are packed, since an object for each would take four times the memory.
#[pyfunction]
fn read(
    py: Python<'_>,
    dir: PathBuf,
) -> PyResult<(Bound<'_, PyAny>, Packed<'_>, Bound<'_, PyDict>)> {
    let read = py.detach(|| {
        let reader = callbox::Reader::open(dir)?;
        Ok((reader.status()?, reader.history()?))
    });
    let (status, history) = read.map_err(errors::raise)?;
    let metrics = PyDict::new(py);
    for (name, series) in history.metrics {
        let rows = pack(py, &series.rows, |row| (*row as u64).to_ne_bytes())?;
        metrics.set_item(name, (rows, pack(py, &series.values, |value| value.to_ne_bytes())?))?;
    }
    let epochs = pack(py, &history.positions, |(epoch, _)| epoch.to_ne_bytes())?;
    let steps = pack(py, &history.positions, |(_, step)| step.to_ne_bytes())?;
    Ok((plain(py, serde_json::to_value(status))?, (epochs, steps), metrics))
}

/// Two columns of 64-bit numbers.
type Packed<'py> = (Bound<'py, PyBytes>, Bound<'py, PyBytes>);

fn pack<'py, T>(
    py: Python<'py>,
    items: &[T],
    to_bytes: impl Fn(&T) -> [u8; 8],
) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, 8 * items.len(), |buffer| {
        let cells = buffer.as_chunks_mut().0.iter_mut();
        cells.zip(items).for_each(|(cell, item)| *cell = to_bytes(item));
        Ok(())
    })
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

/// Checks a config, and returns the hooks and the events that its plugins subscribe to. `offer` is a
/// weak reference to the objects among their settings.
#[pyfunction]
#[pyo3(signature = (file, keys, offer = None, declares_directions = false))]
fn hooks(
    py: Python<'_>,
    file: Option<PathBuf>,
    keys: &Bound<'_, PyDict>,
    offer: Option<Py<PyAny>>,
    declares_directions: bool,
) -> PyResult<Vec<String>> {
    let (keys, mut options) = (values::to_map(keys, "")?, options::options(py)?);
    options.declares_directions = declares_directions;
    options.objects = Some(std::sync::Arc::new(objects::PyObjects(offer)));
    let plugins = py.detach(|| callbox::check(&options::config(file, keys)?, &options));
    let wanted = |it: callbox::Description| it.hooks.into_keys().map(String::from).chain(it.events);
    Ok(plugins.map_err(errors::raise)?.into_iter().flat_map(wanted).collect())
}
