//! Between Python objects and the host's values and metrics.

use callbox::{Error, Map, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use crate::buffer::Buffer;
use crate::errors;

pub fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    build(py, value, false)
}

/// The same for what a plugin hands to the trainer, in which a large array's data is a [`Buffer`].
pub fn hand_over<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    build(py, value, true)
}

fn build<'py>(py: Python<'py>, value: &Value, lends: bool) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Int(number) => number.into_bound_py_any(py),
        Value::Unsigned(number) => number.into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::List(items) => items
            .iter()
            .map(|item| build(py, item, lends))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        Value::Map(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                if let Value::Bytes(data) = value
                    && lends
                    && entries.contains_key("$array")
                    && let Some(buffer) = Buffer::of(data)
                {
                    dict.set_item(key, buffer)?;
                } else {
                    dict.set_item(key, build(py, value, lends)?)?;
                }
            }
            Ok(dict.into_any())
        }
    }
}

/// `place` says where the object was found, for an error.
pub fn to_value(object: &Bound<'_, PyAny>, place: &str) -> PyResult<Value> {
    // A few levels go to the config around a setting.
    convert(object, place, Value::MAX_DEPTH + 4)
}

pub fn to_map(object: &Bound<'_, PyDict>, place: &str) -> PyResult<Map> {
    Ok(if let Value::Map(entries) = to_value(object, place)? { entries } else { Map::new() })
}

fn convert(object: &Bound<'_, PyAny>, place: &str, depth: usize) -> PyResult<Value> {
    let refuse = |problem: String| {
        errors::raise(Error::Config(callbox::printable(&format!("`{place}` {problem}"))))
    };
    let Some(depth) = depth.checked_sub(1) else { return Err(refuse("nests too deep".into())) };
    if object.is_none() {
        return Ok(Value::Null);
    } else if let Ok(flag) = object.cast::<PyBool>() {
        return Ok(flag.is_true().into());
    } else if object.is_instance_of::<PyInt>() {
        let number = object
            .extract::<i64>()
            .map(Value::from)
            .or_else(|_| object.extract::<u64>().map(Value::from));
        return number.map_err(|_| refuse("does not fit in 64 bits".into()));
    } else if let Ok(number) = object.cast::<PyFloat>() {
        return Ok(number.value().into());
    } else if let Ok(text) = object.cast::<PyString>() {
        return text.to_str().map(Value::from).map_err(|_| refuse("is not valid Unicode".into()));
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        return Ok(Value::Bytes(bytes.as_bytes().to_vec().into()));
    } else if let Ok(buffer) = object.cast::<Buffer>() {
        return Ok(Value::Bytes(buffer.get().0.clone()));
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        return object
            .try_iter()?
            .map(|item| convert(&item?, place, depth))
            .collect::<PyResult<_>>()
            .map(Value::List);
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        let mut entries = Map::new();
        for item in mapping.items()? {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
            let key: String = key
                .extract()
                .map_err(|_| refuse(format!("has the key {key}, which is not a str")))?;
            let value = convert(&value, format!("{place}.{key}").trim_start_matches('.'), depth)?;
            entries.insert(key, value);
        }
        return Ok(entries.into());
    }
    // Paths, NumPy values and tensors, protobuf messages, and timedeltas.
    for method in ["__fspath__", "tolist", "SerializeToString", "total_seconds"] {
        if object.hasattr(method)? {
            return convert(&object.call_method0(method)?, place, depth);
        }
    }
    Err(refuse(format!("is a {}; use numbers, text, lists and dicts", object.get_type().name()?)))
}

/// As many as a step usually has need no allocation.
type Few<T> = smallvec::SmallVec<[T; 12]>;

/// Calls `then` with the metrics of a mapping. One that is `None` is left out.
#[inline]
pub fn with_metrics<T>(
    metrics: Option<&Bound<'_, PyAny>>,
    then: impl FnOnce(&[(&str, f64)]) -> T,
) -> PyResult<T> {
    let Some(metrics) = metrics else { return Ok(then(&[])) };
    // Reading a tensor runs Python code, which could change the dict under an iterator.
    let items: Few<(Bound<'_, PyAny>, Bound<'_, PyAny>)> = match (metrics.cast::<PyDict>(), metrics)
    {
        (Ok(dict), _) => dict.iter().collect(),
        (_, other) => {
            let wrong = |_| {
                errors::usage(format!(
                    "metrics must be a dict of numbers, not {}",
                    other.get_type()
                ))
            };
            other.cast::<PyMapping>().map_err(wrong)?.items()?.extract::<Vec<_>>()?.into()
        }
    };
    let mut pairs = Few::with_capacity(items.len());
    for (name, value) in items.iter().filter(|(_, value)| !value.is_none()) {
        let name = name
            .cast::<PyString>()
            .map_err(|_| errors::usage(format!("the metric name {name} is not a str")))?
            .to_str()?;
        pairs.push((
            name,
            value.cast::<PyFloat>().map(|value| value.value()).or_else(|_| scalar(name, value))?,
        ));
    }
    Ok(then(&pairs))
}

#[cold]
fn scalar(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    let (py, item) = (value.py(), intern!(value.py(), "item"));
    // torch warns when a tensor that needs a gradient is turned into a float any other way.
    let number = if value.hasattr(item)? {
        value.call_method0(item).and_then(|item| item.extract())
    } else {
        value.extract()
    };
    number.map_err(|cause| {
        let error = errors::usage(callbox::printable(&format!(
            "the metric `{name}` is not one number, but a {}",
            value.get_type()
        )));
        error.set_cause(py, Some(cause));
        error
    })
}
