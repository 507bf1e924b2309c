//! The functions by which the caller describes its trainer.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use callbox::{Error, Result};

use crate::pointer::read_sized;
use crate::tensor::CallboxTensor;

/// A write that the trainer has readied. Both functions may be called on another thread, while
/// training goes on.
#[repr(C)]
#[derive(Default)]
pub struct CallboxJob {
    /// Passed to each function.
    pub data: *mut c_void,
    /// Writes the files, and returns 0 on success. It is called at most once. Null means that they
    /// have been written already.
    pub write: Option<unsafe extern "C" fn(data: *mut c_void) -> c_int>,
    /// Frees `data`, whether or not `write` was called. It may be null.
    pub release: Option<unsafe extern "C" fn(data: *mut c_void)>,
}

/// Writes into, or reads from, a folder.
pub type CallboxFolderFn =
    Option<unsafe extern "C" fn(user: *mut c_void, folder: *const c_char) -> c_int>;

/// The model being trained. Each function returns 0 on success, and must not call the run. One that
/// fails can say why with `callbox_fail`. All but `save` and `load` may be null.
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
    /// Writes what is this rank's own, such as its random state. It needs `load_local`.
    pub save_local: CallboxFolderFn,
    /// Reads what `save_local` wrote. A resume calls it after `load`.
    pub load_local: CallboxFolderFn,
    /// For a background checkpoint: copies what `save` would write, and sets `*job` to the work of
    /// writing that copy. `folder` is valid only during this call.
    pub save_later: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            folder: *const c_char,
            job: *mut CallboxJob,
        ) -> c_int,
    >,
    /// For a trainer whose ranks each have only a part of the state, this stands in for `save` in a
    /// checkpoint. All ranks are then called at once to save, load, snapshot, restore or collect, and
    /// their files must have different names.
    pub save_part: CallboxFolderFn,
    /// Writes the trainer's own kind of file at a path that does not exist yet.
    pub save_as: Option<
        unsafe extern "C" fn(user: *mut c_void, path: *const c_char, weights_only: bool) -> c_int,
    >,
    /// Copies the weights, and points `*snapshot` at the copy. It needs `restore` and `release`.
    pub snapshot:
        Option<unsafe extern "C" fn(user: *mut c_void, snapshot: *mut *mut c_void) -> c_int>,
    /// Goes back, or forward, to a snapshot. One may be restored many times.
    pub restore: Option<unsafe extern "C" fn(user: *mut c_void, snapshot: *mut c_void) -> c_int>,
    /// Frees a snapshot, once no job is writing it. Each is released by the end of `callbox_close`.
    pub release: Option<unsafe extern "C" fn(user: *mut c_void, snapshot: *mut c_void)>,
    /// Writes a snapshot, or sets `*job` to the work of that. It needs `snapshot` and `read_held`.
    pub write_held: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            snapshot: *mut c_void,
            folder: *const c_char,
            job: *mut CallboxJob,
        ) -> c_int,
    >,
    /// Makes a snapshot of what `write_held` wrote.
    pub read_held: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            folder: *const c_char,
            snapshot: *mut *mut c_void,
        ) -> c_int,
    >,
    /// In place of `snapshot`: gives a number that still means the same weights after a later `save`
    /// and `load`, as a boosting round does. It needs `restore_mark`.
    pub snapshot_mark: Option<unsafe extern "C" fn(user: *mut c_void, mark: *mut i64) -> c_int>,
    /// Goes back, or forward, to a mark.
    pub restore_mark: Option<unsafe extern "C" fn(user: *mut c_void, mark: i64) -> c_int>,
    /// Computes a collection, such as "weights", from at most `rows` examples. The tensors must stay
    /// valid until the run next calls the trainer or returns. Other than 0, without `callbox_fail`,
    /// means that there is no such collection.
    pub collect: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            name: *const c_char,
            rows: u32,
            tensors: *mut *const CallboxTensor,
            count: *mut usize,
        ) -> c_int,
    >,
    /// Why the model cannot be saved, or null if it can. A run that would save it is then refused.
    pub why_unsavable: *const c_char,
}

impl CallboxTrainer {
    /// Null gives a trainer without a model.
    pub(crate) unsafe fn read(pointer: *const Self) -> Result<Self> {
        // SAFETY: it is valid or null.
        let it = unsafe { read_sized(pointer, offset_of!(Self, save_local), "CallboxTrainer")? };
        let groups = [
            (!pointer.is_null(), it.save.is_some() && it.load.is_some(), "`save` and `load`"),
            (it.save_local.is_some(), it.load_local.is_some(), "`load_local` beside `save_local`"),
            (it.load_local.is_some(), it.save_local.is_some(), "`save_local` beside `load_local`"),
            (it.snapshot.is_some(), it.restore.is_some(), "`restore` beside `snapshot`"),
            (it.snapshot.is_some(), it.release.is_some(), "`release` beside `snapshot`"),
            (it.write_held.is_some(), it.snapshot.is_some(), "`snapshot` beside `write_held`"),
            (it.write_held.is_some(), it.read_held.is_some(), "`read_held` beside `write_held`"),
            (it.read_held.is_some(), it.write_held.is_some(), "`write_held` beside `read_held`"),
            (
                it.snapshot_mark.is_some(),
                it.restore_mark.is_some(),
                "`restore_mark` beside `snapshot_mark`",
            ),
        ];
        match groups.into_iter().find(|&(is_needed, is_there, _)| is_needed && !is_there) {
            Some((.., missing)) => Err(Error::Usage(format!("the trainer needs {missing}"))),
            None => Ok(it),
        }
    }
}
