//! A `callbox._trainer.BoundTrainer`, as the host's trainer.

use std::path::Path;

use callbox::{Map, Snapshot, Tensor, Topic, Trainer, TrainerError, Value, Writer};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::answers::Answers;
use crate::writer::writer;
use crate::{errors, tensors, values};

pub struct PyTrainer {
    /// `None` stands for no trainer.
    pub object: Option<Py<PyAny>>,
    pub answers: Answers,
}

impl PyTrainer {
    fn call<'py>(
        &self,
        py: Python<'py>,
        method: &str,
        arguments: impl PyCallArgs<'py>,
    ) -> Result<Bound<'py, PyAny>, TrainerError> {
        let trainer = self.object.as_ref().ok_or(TrainerError::Unsupported)?.bind(py);
        let method = trainer
            .getattr_opt(method)?
            .filter(|method| !method.is_none())
            .ok_or(TrainerError::Unsupported)?;
        method.call1(arguments).map_err(|error| errors::caught(py, error))
    }

    fn with_folder(&self, method: &str, folder: &Path) -> Result<(), TrainerError> {
        Python::attach(|py| self.call(py, method, (folder,)).map(drop))
    }
}

impl Trainer for PyTrainer {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder("save", folder)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder("load", folder)
    }

    fn save_later(&mut self, folder: &Path) -> Result<Writer, TrainerError> {
        Python::attach(|py| Ok(writer(self.call(py, "save_later", (folder,))?)?))
    }

    fn state_bytes(&self) -> Result<u64, TrainerError> {
        Python::attach(|py| Ok(self.call(py, "state_bytes", ())?.extract()?))
    }

    fn saves_in_parts(&self) -> Result<bool, TrainerError> {
        Python::attach(|py| Ok(self.call(py, "saves_in_parts", ())?.is_truthy()?))
    }

    fn save_part(&mut self, folder: &Path) -> Result<(), TrainerError> {
        match self.with_folder("save_part", folder) {
            Err(TrainerError::Unsupported) => self.save(folder),
            outcome => outcome,
        }
    }

    fn why_unsavable(&self) -> Option<String> {
        // Python asked the trainer when it bound it, so this call only reads the answer.
        Python::attach(|py| self.call(py, "why_unsavable", ()).ok()?.extract().ok())
    }

    fn save_local(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder("save_local", folder)
    }

    fn load_local(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder("load_local", folder)
    }

    fn export(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder("export", folder)
    }

    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        Python::attach(|py| match self.call(py, "snapshot_mark", ()) {
            Err(TrainerError::Unsupported) => {
                Ok(Snapshot::Memory(Box::new(self.call(py, "snapshot", ())?.unbind())))
            }
            mark => Ok(Snapshot::Mark(values::to_value(&mark?, "mark")?)),
        })
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), TrainerError> {
        Python::attach(|py| self.call(py, "restore", (token(py, snapshot)?,)).map(drop))
    }

    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Result<Writer, TrainerError> {
        Python::attach(|py| {
            Ok(writer(self.call(py, "write_held", (token(py, snapshot)?, folder))?)?)
        })
    }

    fn read_held(&mut self, folder: &Path) -> Result<Snapshot, TrainerError> {
        let token = Python::attach(|py| self.call(py, "read_held", (folder,)).map(Bound::unbind));
        Ok(Snapshot::Memory(Box::new(token?)))
    }

    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        Python::attach(|py| match self.call(py, "get", (name,))? {
            value if value.is_none() => Err(TrainerError::Unsupported),
            value => Ok(values::to_value(&value, name)?),
        })
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        Python::attach(|py| self.call(py, "set", (name, values::to_python(py, value)?)).map(drop))
    }

    fn collect(&mut self, name: &str, rows: u32) -> Result<Vec<Tensor>, TrainerError> {
        Python::attach(|py| match self.call(py, "collect", (name, rows))? {
            arrays if arrays.is_none() => Err(TrainerError::Unsupported),
            arrays => Ok(tensors::from_arrays(&arrays)?),
        })
    }

    fn answer(&mut self, topic: Topic, argument: &Value) -> Result<Value, TrainerError> {
        self.answers.ask(topic.name(), argument)
    }

    fn save_as(&mut self, path: &Path, weights_only: bool) -> Result<(), TrainerError> {
        let path = Value::Bytes(path.as_os_str().as_encoded_bytes().to_vec().into());
        self.answers.ask("save_as", &Value::List(vec![path, weights_only.into()])).map(drop)
    }

    fn set_weights(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.answers.tell("set_weights", weights)
    }

    fn set_trainable(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.answers.tell("set_trainable", weights)
    }

    fn add_metrics(&mut self, metrics: &Map) -> Result<(), TrainerError> {
        self.answers.tell("add_metrics", metrics)
    }

    fn has_model(&self) -> bool {
        self.object.is_some()
    }
}

/// What the trainer gave for a snapshot.
fn token<'py>(py: Python<'py>, snapshot: &Snapshot) -> Result<Bound<'py, PyAny>, TrainerError> {
    let token = match snapshot {
        Snapshot::Memory(token) => {
            token.downcast_ref::<Py<PyAny>>().map(|token| token.bind(py).clone())
        }
        Snapshot::Mark(mark) => Some(values::to_python(py, mark)?),
        _ => None,
    };
    token.ok_or(TrainerError::Unsupported)
}
