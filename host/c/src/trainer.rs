//! The caller's functions, as the host's trainer.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use callbox::{Error, Map, Result, Topic, Trainer, TrainerError, Value};

use crate::pointer::c_string;

/// Writes into, or reads from, a folder.
pub type CallboxFolderFn =
    Option<unsafe extern "C" fn(user: *mut c_void, folder: *const c_char) -> c_int>;

/// The model being trained. Each function returns 0 on success, and must not call the run.
/// All but `save` and `load` may be null.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct CallboxTrainer {
    /// `sizeof(CallboxTrainer)`, so that a later release can add fields.
    pub size: usize,
    /// Passed to each function.
    pub user: *mut c_void,
    /// Writes all that training needs in order to go on.
    pub save: CallboxFolderFn,
    /// Reads what `save` wrote.
    pub load: CallboxFolderFn,
    /// Writes a model for serving.
    pub export_model: CallboxFolderFn,
    /// Reads a hyperparameter, such as `learning_rate`. Other than 0 means that there is none.
    pub get: Option<
        unsafe extern "C" fn(user: *mut c_void, name: *const c_char, out: *mut f64) -> c_int,
    >,
    /// Changes a hyperparameter.
    pub set:
        Option<unsafe extern "C" fn(user: *mut c_void, name: *const c_char, value: f64) -> c_int>,
    /// Answers a plugin's question, or makes its change to the model. The manual lists the topics.
    ///
    /// `argument` is JSON. To answer, point `*answer` at JSON that stays valid until the run next
    /// calls the trainer or returns. For a topic that it does not know, leave `*answer` null and
    /// return other than 0. To fail, do the same with `*answer` pointing at the reason.
    pub answer: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            topic: *const c_char,
            argument: *const c_char,
            answer: *mut *const c_char,
        ) -> c_int,
    >,
}

impl CallboxTrainer {
    /// Null gives a trainer without a model.
    pub(crate) unsafe fn read(pointer: *const Self) -> Result<Self> {
        if pointer.is_null() {
            return Ok(Self::default());
        }
        // SAFETY: it is not null, and `size` comes first in every release.
        let size = unsafe { pointer.cast::<usize>().read() };
        if size < size_of::<Self>() {
            return Err(Error::Usage("the trainer's `size` must be sizeof(CallboxTrainer)".into()));
        }
        // SAFETY: the caller's struct is at least as large as ours, and starts with the same fields.
        let trainer = unsafe { pointer.read() };
        match trainer {
            Self { save: Some(_), load: Some(_), .. } => Ok(trainer),
            _ => Err(Error::Usage("the trainer needs `save` and `load`".into())),
        }
    }

    fn ask(&self, topic: &str, argument: &Value) -> Result<Value, TrainerError> {
        let function = self.answer.ok_or(TrainerError::Unsupported)?;
        let (topic, argument) = (c_string(topic), CString::new(serde_json::to_vec(argument)?)?);
        let mut answer = std::ptr::null();
        // SAFETY: the caller gave this function and its `user`.
        let code =
            unsafe { function(self.user, topic.as_ptr(), argument.as_ptr(), &raw mut answer) };
        // SAFETY: the function has left it null, or pointed it at a string that is still valid.
        let answer = (!answer.is_null()).then(|| unsafe { CStr::from_ptr(answer) });
        match (code, answer) {
            (0, None) => Ok(Value::Null),
            (0, Some(json)) => Ok(serde_json::from_slice(json.to_bytes())?),
            (_, None) => Err(TrainerError::Unsupported),
            (_, Some(reason)) => Err(TrainerError::Failed(reason.to_string_lossy().into())),
        }
    }

    fn with_folder(&self, function: CallboxFolderFn, folder: &Path) -> Result<(), TrainerError> {
        let function = function.ok_or(TrainerError::Unsupported)?;
        let folder = CString::new(folder.as_os_str().as_bytes())?;
        // SAFETY: the caller gave this function and its `user`.
        outcome(unsafe { function(self.user, folder.as_ptr()) })
    }
}

impl Trainer for CallboxTrainer {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder(self.save, folder)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder(self.load, folder)
    }

    fn export(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.with_folder(self.export_model, folder)
    }

    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        let (get, mut value) = (self.get.ok_or(TrainerError::Unsupported)?, 0.0);
        // SAFETY: the caller gave this function and its `user`.
        match unsafe { get(self.user, c_string(name).as_ptr(), &raw mut value) } {
            0 => Ok(value.into()),
            _ => Err(TrainerError::Unsupported),
        }
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        let (set, value) = self.set.zip(value.as_f64()).ok_or(TrainerError::Unsupported)?;
        // SAFETY: the caller gave this function and its `user`.
        outcome(unsafe { set(self.user, c_string(name).as_ptr(), value) })
    }

    fn answer(&mut self, topic: Topic, argument: &Value) -> Result<Value, TrainerError> {
        self.ask(topic.name(), argument)
    }

    fn set_weights(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.ask("set_weights", &weights.clone().into()).map(drop)
    }

    fn set_trainable(&mut self, weights: &Map) -> Result<(), TrainerError> {
        self.ask("set_trainable", &weights.clone().into()).map(drop)
    }

    fn add_metrics(&mut self, metrics: &Map) -> Result<(), TrainerError> {
        self.ask("add_metrics", &metrics.clone().into()).map(drop)
    }

    fn has_model(&self) -> bool {
        self.save.is_some()
    }
}

fn outcome(code: c_int) -> Result<(), TrainerError> {
    if code == 0 { Ok(()) } else { Err(TrainerError::Failed(format!("it returned {code}").into())) }
}
