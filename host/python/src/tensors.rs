//! NumPy arrays as the host's tensors.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, Float64Array, Int64Array, StringArray};
use callbox::Tensor;
use pyo3::prelude::*;

/// From a mapping of names to anything that NumPy takes.
pub fn from_arrays(arrays: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
    let flattened = arrays.py().import("callbox._tensors")?.call_method1("flatten", (arrays,))?;
    let tensor = |item: PyResult<Bound<'_, PyAny>>| {
        let (name, shape, element, data): (_, _, String, Bound<'_, PyAny>) = item?.extract()?;
        Ok(Tensor { name, shape, values: array(&element, &data)? })
    };
    flattened.try_iter()?.map(tensor).collect()
}

/// A flat array from little-endian bytes, or from a list of strings.
fn array(element: &str, data: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    fn numbers<const N: usize, T>(
        data: &Bound<'_, PyAny>,
        decode: fn([u8; N]) -> T,
    ) -> PyResult<Vec<T>> {
        Ok(data.extract::<&[u8]>()?.as_chunks().0.iter().copied().map(decode).collect())
    }
    Ok(match element {
        "<f4" => Arc::new(Float32Array::from(numbers(data, f32::from_le_bytes)?)),
        "<f8" => Arc::new(Float64Array::from(numbers(data, f64::from_le_bytes)?)),
        "<i8" => Arc::new(Int64Array::from(numbers(data, i64::from_le_bytes)?)),
        _ => Arc::new(StringArray::from(data.extract::<Vec<String>>()?)),
    })
}
