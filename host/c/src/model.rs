//! The caller's functions, as the host's trainer.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use callbox::{Map, Result, Snapshot, Tensor, Topic, Trainer, TrainerError, Value, Writer};

use crate::pointer::{c_string, text};
use crate::status::{attempt, look_up};
use crate::tensor::read_tensors;
use crate::trainer::{CallboxFolderFn, CallboxJob, CallboxTrainer};

type Outcome<T = ()> = Result<T, TrainerError>;

pub struct Model {
    functions: CallboxTrainer,
    why_unsavable: Option<String>,
    /// The snapshots that the host has dropped, on any thread. They are released on the caller's.
    dropped: (Sender<Address>, Receiver<Address>),
    /// The process that has the threads which may be running jobs.
    process: u32,
}

#[derive(Clone, Copy)]
struct Address(*mut c_void);

// SAFETY: it is only ever handed back to the caller, on the thread that is calling the run.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

/// A snapshot in the caller's memory.
struct Kept {
    address: Address,
    dropped: Sender<Address>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        let _ = self.dropped.send(self.address);
    }
}

/// The snapshot that a job writes is dropped after the job itself.
struct Job {
    work: CallboxJob,
    _snapshot: Option<Arc<Kept>>,
    /// Dropping the model waits for as long as this is open.
    _dropped: Sender<Address>,
}

// SAFETY: the header says that a job may be run and released on another thread.
unsafe impl Send for Job {}

impl Job {
    fn write(self) -> Outcome {
        // SAFETY: the caller gave this function and its `data`.
        self.work.write.map_or(Ok(()), |write| attempt(|| unsafe { write(self.work.data) }))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(release) = self.work.release {
            // SAFETY: the caller gave this function and its `data`.
            unsafe { release(self.work.data) };
        }
    }
}

impl Model {
    pub unsafe fn read(trainer: *const CallboxTrainer) -> Result<Self> {
        // SAFETY: it is valid or null.
        let functions = unsafe { CallboxTrainer::read(trainer)? };
        let why = Some(functions.why_unsavable).filter(|why| !why.is_null());
        // SAFETY: it is not null, so it is a valid string.
        let why = why.map(|why| unsafe { text(why, "why_unsavable") }).transpose()?;
        Ok(Self {
            functions,
            why_unsavable: why.map(String::from),
            dropped: channel(),
            process: std::process::id(),
        })
    }

    pub fn release_dropped(&self) {
        self.release(self.dropped.1.try_iter());
    }

    fn release(&self, snapshots: impl Iterator<Item = Address>) {
        for Address(snapshot) in snapshots {
            if let Some(release) = self.functions.release {
                // SAFETY: the caller gave this function, its `user` and the snapshot.
                unsafe { release(self.functions.user, snapshot) };
            }
        }
    }

    fn ready_job(
        &self,
        of: Option<Arc<Kept>>,
        ask: impl FnOnce(*mut CallboxJob) -> c_int,
    ) -> Outcome<Writer> {
        let mut work = CallboxJob::default();
        attempt(|| ask(&raw mut work))?;
        let job = Job { work, _snapshot: of, _dropped: self.dropped.0.clone() };
        Ok(Box::new(move || job.write()))
    }

    /// Has the caller make a snapshot, after it has freed those that the new one replaces.
    fn keep(&self, make: impl FnOnce(*mut *mut c_void) -> c_int) -> Outcome<Snapshot> {
        self.release_dropped();
        let mut address = null_mut();
        attempt(|| make(&raw mut address))?;
        let kept = Kept { address: Address(address), dropped: self.dropped.0.clone() };
        Ok(Snapshot::Memory(Box::new(Arc::new(kept))))
    }

    fn ask(&self, topic: &str, argument: &Value) -> Outcome<Value> {
        let (function, user) = (given(self.functions.answer)?, self.functions.user);
        let (topic, argument) = (c_string(topic), CString::new(serde_json::to_vec(argument)?)?);
        let mut answer = null();
        // SAFETY: the caller gave this function and its `user`.
        let outcome = look_up(|| unsafe {
            function(user, topic.as_ptr(), argument.as_ptr(), &raw mut answer)
        });
        // SAFETY: the function has left it null, or pointed it at a string that is still valid.
        let answer = (!answer.is_null()).then(|| unsafe { CStr::from_ptr(answer) });
        match (outcome, answer) {
            (Ok(()), None) => Ok(Value::Null),
            (Ok(()), Some(json)) => Ok(serde_json::from_slice(json.to_bytes())?),
            (Err(error), None) => Err(error),
            (Err(_), Some(reason)) => Err(TrainerError::Failed(reason.to_string_lossy().into())),
        }
    }

    fn with_folder(&self, function: CallboxFolderFn, folder: &Path) -> Outcome {
        let (function, folder) = (given(function)?, c_path(folder)?);
        // SAFETY: the caller gave this function and its `user`.
        attempt(|| unsafe { function(self.functions.user, folder.as_ptr()) })
    }
}

/// An interrupted run may leave a job running, and the caller is about to free what that uses.
impl Drop for Model {
    fn drop(&mut self) {
        self.dropped.0 = channel().0;
        if self.process == std::process::id() {
            self.release(self.dropped.1.iter());
        }
    }
}

impl Trainer for Model {
    fn save(&mut self, folder: &Path) -> Outcome {
        self.with_folder(self.functions.save, folder)
    }

    fn load(&mut self, folder: &Path) -> Outcome {
        self.with_folder(self.functions.load, folder)
    }

    fn save_later(&mut self, folder: &Path) -> Outcome<Writer> {
        let (save, folder) = (given(self.functions.save_later)?, c_path(folder)?);
        // SAFETY: the caller gave this function and its `user`.
        self.ready_job(None, |job| unsafe { save(self.functions.user, folder.as_ptr(), job) })
    }

    fn saves_in_parts(&self) -> Outcome<bool> {
        Ok(self.functions.save_part.is_some())
    }

    fn save_part(&mut self, folder: &Path) -> Outcome {
        self.with_folder(self.functions.save_part, folder)
    }

    fn why_unsavable(&self) -> Option<String> {
        self.why_unsavable.clone()
    }

    fn save_local(&mut self, folder: &Path) -> Outcome {
        self.with_folder(self.functions.save_local, folder)
    }

    fn load_local(&mut self, folder: &Path) -> Outcome {
        self.with_folder(self.functions.load_local, folder)
    }

    fn export(&mut self, folder: &Path) -> Outcome {
        self.with_folder(self.functions.export_model, folder)
    }

    fn save_as(&mut self, path: &Path, weights_only: bool) -> Outcome {
        let (save, path) = (given(self.functions.save_as)?, c_path(path)?);
        // SAFETY: the caller gave this function and its `user`.
        attempt(|| unsafe { save(self.functions.user, path.as_ptr(), weights_only) })
    }

    fn snapshot(&mut self) -> Outcome<Snapshot> {
        let user = self.functions.user;
        if let Some(take_mark) = self.functions.snapshot_mark {
            let mut mark = 0;
            // SAFETY: the caller gave this function and its `user`.
            attempt(|| unsafe { take_mark(user, &raw mut mark) })?;
            return Ok(Snapshot::Mark(mark.into()));
        }
        let take = given(self.functions.snapshot)?;
        // SAFETY: the caller gave this function and its `user`.
        self.keep(|snapshot| unsafe { take(user, snapshot) })
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Outcome {
        let user = self.functions.user;
        if let Snapshot::Mark(Value::Int(mark)) = *snapshot {
            let restore = given(self.functions.restore_mark)?;
            // SAFETY: the caller gave this function and its `user`.
            return attempt(|| unsafe { restore(user, mark) });
        }
        let (restore, kept) = (given(self.functions.restore)?, kept(snapshot)?);
        // SAFETY: the caller gave this function, its `user` and the snapshot.
        attempt(|| unsafe { restore(user, kept.address.0) })
    }

    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Outcome<Writer> {
        let (write, user) = (given(self.functions.write_held)?, self.functions.user);
        let (kept, folder) = (kept(snapshot)?, c_path(folder)?);
        // SAFETY: the caller gave this function, its `user` and the snapshot.
        let ask = |job| unsafe { write(user, kept.address.0, folder.as_ptr(), job) };
        self.ready_job(Some(kept.clone()), ask)
    }

    fn read_held(&mut self, folder: &Path) -> Outcome<Snapshot> {
        let (read, folder) = (given(self.functions.read_held)?, c_path(folder)?);
        // SAFETY: the caller gave this function and its `user`.
        self.keep(|snapshot| unsafe { read(self.functions.user, folder.as_ptr(), snapshot) })
    }

    fn get(&mut self, name: &str) -> Outcome<Value> {
        let (get, mut value) = (given(self.functions.get)?, 0.0);
        // SAFETY: the caller gave this function and its `user`.
        look_up(|| unsafe { get(self.functions.user, c_string(name).as_ptr(), &raw mut value) })?;
        Ok(value.into())
    }

    fn set(&mut self, name: &str, value: &Value) -> Outcome {
        let (set, value) = given(self.functions.set.zip(value.as_f64()))?;
        // SAFETY: the caller gave this function and its `user`.
        attempt(|| unsafe { set(self.functions.user, c_string(name).as_ptr(), value) })
    }

    fn collect(&mut self, name: &str, rows: u32) -> Outcome<Vec<Tensor>> {
        let (collect, user) = (given(self.functions.collect)?, self.functions.user);
        let (name, mut tensors, mut count) = (c_string(name), null(), 0);
        // SAFETY: the caller gave this function and its `user`.
        look_up(|| unsafe {
            collect(user, name.as_ptr(), rows, &raw mut tensors, &raw mut count)
        })?;
        // SAFETY: the function has pointed it at `count` tensors that are still valid, or left it null.
        Ok(unsafe { read_tensors(tensors, count)? })
    }

    fn answer(&mut self, topic: Topic, argument: &Value) -> Outcome<Value> {
        self.ask(topic.name(), argument)
    }

    fn set_weights(&mut self, weights: &Map) -> Outcome {
        self.ask("set_weights", &weights.clone().into()).map(drop)
    }

    fn set_trainable(&mut self, weights: &Map) -> Outcome {
        self.ask("set_trainable", &weights.clone().into()).map(drop)
    }

    fn add_metrics(&mut self, metrics: &Map) -> Outcome {
        self.ask("add_metrics", &metrics.clone().into()).map(drop)
    }

    fn has_model(&self) -> bool {
        self.functions.save.is_some()
    }
}

fn given<T>(function: Option<T>) -> Outcome<T> {
    function.ok_or(TrainerError::Unsupported)
}

fn kept(snapshot: &Snapshot) -> Outcome<&Arc<Kept>> {
    let Snapshot::Memory(kept) = snapshot else { return Err(TrainerError::Unsupported) };
    given(kept.downcast_ref())
}

fn c_path(path: &Path) -> Outcome<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
