//! Any Python object with `rank`, `ranks` and `all_gather`, as the host's group.

use callbox::{Group, TrainerError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors;

pub struct PyGroup {
    object: Py<PyAny>,
    rank: u32,
    ranks: u32,
}

impl PyGroup {
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (rank, ranks) =
            (object.getattr("rank")?.extract()?, object.getattr("ranks")?.extract()?);
        Ok(Self { object: object.clone().unbind(), rank, ranks })
    }
}

impl Group for PyGroup {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn ranks(&self) -> u32 {
        self.ranks
    }

    fn all_gather(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, TrainerError> {
        Python::attach(|py| {
            let all = self.object.call_method1(py, "all_gather", (PyBytes::new(py, message),));
            Ok(all.map_err(|error| errors::caught(py, error))?.extract(py)?)
        })
    }
}
