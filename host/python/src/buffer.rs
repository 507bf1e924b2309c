//! An array's bytes on their way between NumPy and a value, without a copy.

use callbox::Bytes;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Python's buffer protocol is stable only from 3.11, so this uses NumPy's array interface.
#[pyclass(frozen, module = "callbox._native")]
pub struct Buffer(pub Bytes);

#[pymethods]
impl Buffer {
    /// Borrows a contiguous array of `uint8`, which must not change while the host has it.
    #[new]
    fn new(array: Bound<'_, PyAny>) -> PyResult<Self> {
        let interface = array.getattr("__array_interface__")?;
        let (address, _): (usize, bool) = interface.get_item("data")?.extract()?;
        let (len,): (usize,) = interface.get_item("shape")?.extract()?;
        let is_bytes = interface.get_item("typestr")?.eq("|u1")?;
        if !is_bytes || !interface.get_item("strides")?.is_none() || len == 0 {
            return Err(PyValueError::new_err("a Buffer takes a contiguous array of bytes"));
        }
        Ok(Self(Bytes::from_owner(Borrowed { _array: array.unbind(), address, len })))
    }

    /// The array is writable. Only what a plugin has handed to the trainer becomes a buffer, and
    /// the host does not read that again.
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.0.len(),))?;
        interface.set_item("data", (self.0.as_ptr() as usize, false))?;
        Ok(interface)
    }
}

impl Buffer {
    /// `None` for bytes that are as quick to copy, or that are not aligned for every array.
    pub fn of(bytes: &Bytes) -> Option<Self> {
        (bytes.len() >= 4096 && bytes.as_ptr().addr().is_multiple_of(8))
            .then(|| Self(bytes.clone()))
    }
}

struct Borrowed {
    _array: Py<PyAny>,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array has said that its bytes are there, and it lives as long as this does.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}
