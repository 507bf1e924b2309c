//! NumPy arrays as the host's tensors.

use callbox::{Tensor, Values};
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

/// Flat values from little-endian bytes, or from a list of strings.
fn array(element: &str, data: &Bound<'_, PyAny>) -> PyResult<Values> {
    fn numbers<const N: usize, T>(
        data: &Bound<'_, PyAny>,
        decode: fn([u8; N]) -> T,
    ) -> PyResult<Vec<T>> {
        Ok(data.extract::<&[u8]>()?.as_chunks().0.iter().copied().map(decode).collect())
    }
    Ok(match element {
        "<f4" => Values::Floats(numbers(data, f32::from_le_bytes)?.into()),
        "<f8" => Values::Doubles(numbers(data, f64::from_le_bytes)?.into()),
        "<i8" => Values::Integers(numbers(data, i64::from_le_bytes)?.into()),
        _ => Values::Text(data.extract::<Vec<String>>()?.into_iter().collect()),
    })
}
