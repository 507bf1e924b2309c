//! Errors and panics, as codes and messages.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use callbox::Error;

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
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// The message of this thread's last error, valid until its next one. Empty if there was none.
#[unsafe(no_mangle)]
pub extern "C" fn callbox_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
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
        _ => CallboxStatus::CallboxOtherError,
    }
}
