//! Errors and panics, as codes and messages.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use callbox::{Error, TrainerError};

use crate::pointer::c_string;

/// How a call went. A later release may add codes.
#[repr(C)]
#[expect(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum CallboxStatus {
    CallboxOk = 0,
    /// The config, a policy, or a plugin's file or settings are wrong.
    CallboxConfigError = 1,
    /// A plugin failed.
    CallboxPluginError = 2,
    /// One of the trainer's functions failed.
    CallboxTrainerError = 3,
    /// The folder holds a run that cannot be resumed, or none where one is needed.
    CallboxResumeError = 4,
    /// Another process has the run folder.
    CallboxInUseError = 5,
    /// Records cannot be written as they are.
    CallboxDataError = 6,
    /// A call came at the wrong time, or with a wrong argument.
    CallboxUsageError = 7,
    /// The file system or an object store refused.
    CallboxStorageError = 8,
    /// Anything else, such as a bug in callbox.
    CallboxOtherError = 9,
    /// The host's `interrupted` ended the call. The run can be resumed.
    CallboxInterrupted = 10,
    /// Another of the processes that train together failed.
    CallboxRankError = 11,
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());
thread_local!(static REASON: Cell<Option<String>> = const { Cell::new(None) });

/// The message of this thread's last error, valid until its next one. Empty if there was none.
#[unsafe(no_mangle)]
pub extern "C" fn callbox_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Says why one of your own functions is failing, and returns 1: `return callbox_fail("no room");`
///
/// Call it inside that function. The text is copied, and becomes part of the run's error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_fail(reason: *const c_char) -> c_int {
    // SAFETY: it is not null, so it is a valid string.
    let reason = (!reason.is_null()).then(|| unsafe { CStr::from_ptr(reason) });
    let _ = REASON.try_with(|last| last.set(reason.map(|text| text.to_string_lossy().into())));
    1
}

/// Calls a function of the caller's, for which a code other than 0 is a failure.
pub fn attempt(function: impl FnOnce() -> c_int) -> Result<(), TrainerError> {
    call(function, |code| TrainerError::Failed(format!("it returned {code}").into()))
}

/// The same for one that returns such a code, and gives no reason, for what it does not have.
pub fn look_up(function: impl FnOnce() -> c_int) -> Result<(), TrainerError> {
    call(function, |_| TrainerError::Unsupported)
}

fn call(
    function: impl FnOnce() -> c_int,
    without_reason: fn(c_int) -> TrainerError,
) -> Result<(), TrainerError> {
    let take_reason = || REASON.try_with(Cell::take).ok().flatten();
    take_reason();
    match (function(), take_reason()) {
        (0, _) => Ok(()),
        (_, Some(reason)) => Err(TrainerError::Failed(reason.into())),
        (code, None) => Err(without_reason(code)),
    }
}

/// Every entry point runs inside this, so no panic reaches the caller.
pub fn guard(work: impl FnOnce() -> callbox::Result) -> CallboxStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return CallboxStatus::CallboxOk,
        Ok(Err(error)) => (status(&error), error.to_string()),
        Err(_) => (CallboxStatus::CallboxOtherError, "callbox panicked; close the run".into()),
    };
    // It is gone in a thread's last destructors.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

fn status(error: &Error) -> CallboxStatus {
    match error {
        Error::Config(_) => CallboxStatus::CallboxConfigError,
        Error::Plugin { .. } => CallboxStatus::CallboxPluginError,
        Error::Trainer { .. } => CallboxStatus::CallboxTrainerError,
        Error::Resume(_) => CallboxStatus::CallboxResumeError,
        Error::InUse(_) => CallboxStatus::CallboxInUseError,
        Error::Data(_) => CallboxStatus::CallboxDataError,
        Error::Usage(_) => CallboxStatus::CallboxUsageError,
        Error::Io { .. } | Error::Store(_) => CallboxStatus::CallboxStorageError,
        Error::Interrupted => CallboxStatus::CallboxInterrupted,
        Error::Rank { .. } => CallboxStatus::CallboxRankError,
        _ => CallboxStatus::CallboxOtherError,
    }
}
