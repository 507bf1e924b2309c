//! Opening a run, making one call at a time on it, and closing it.

use std::ffi::{CString, c_char};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, TryLockError};

use callbox::{Config, Decision, Error, Options, Result, Run};

use crate::host::{CallboxHost, Host};
use crate::model::Model;
use crate::pointer::{c_string, null, object, put, text};
use crate::status::{CallboxStatus, guard};
use crate::trainer::CallboxTrainer;

/// A run folder with its plugins, open for training.
pub struct CallboxRun(Mutex<Open>);

/// The fields are dropped in this order: the run lets go of its snapshots, the model releases them,
/// and only then does the host stop taking messages.
pub struct Open {
    pub run: Run,
    pub model: Model,
    pub decisions: Receiver<Decision>,
    host: Host,
    /// The last text that was handed out.
    text: CString,
}

impl Open {
    pub fn hand_out(&mut self, text: impl ToString) -> *const c_char {
        self.text = c_string(&text.to_string());
        self.text.as_ptr()
    }
}

pub unsafe fn with(
    run: *const CallboxRun,
    work: impl FnOnce(&mut Open) -> Result,
) -> CallboxStatus {
    guard(|| {
        // SAFETY: it is valid or null.
        let mut open = match unsafe { run.as_ref() }.ok_or_else(|| null("run"))?.0.try_lock() {
            Ok(open) => open,
            Err(TryLockError::WouldBlock) => return Err(busy()),
            Err(_) => return Err(Error::Usage("the run is unusable after a panic".into())),
        };
        let _polling = open.host.poll_on_this_thread();
        let result = work(&mut open);
        open.model.release_dropped();
        result
    })
}

fn busy() -> Error {
    Error::Usage("the run is in the middle of another call".into())
}

/// The release of the library, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn callbox_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens a run, and loads the trainer if there is a checkpoint. Close it with `callbox_close`.
///
/// `config` is JSON with `dir` and `plugins`. `options` is null, or JSON with the options that the
/// manual lists. `trainer` is copied, and may be null. Messages for the user go to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_open(
    config: *const c_char,
    options: *const c_char,
    trainer: *const CallboxTrainer,
    out: *mut *mut CallboxRun,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { callbox_open_in(std::ptr::null(), config, options, trainer, out) }
}

/// `callbox_open` for a program that takes the messages, may interrupt, or is one of several ranks.
/// `host` is copied, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_open_in(
    host: *const CallboxHost,
    config: *const c_char,
    options: *const c_char,
    trainer: *const CallboxTrainer,
    out: *mut *mut CallboxRun,
) -> CallboxStatus {
    let open = || {
        // SAFETY: each is valid or null.
        let (config, keys) =
            unsafe { (text(config, "config")?, object(options, "options", Error::Config)?) };
        // SAFETY: each is valid or null.
        let (host, mut model) = unsafe { (Host::read(host)?, Model::read(trainer)?) };
        let (mut options, (sender, decisions)) = (Options::default().with_keys(keys)?, channel());
        options.observe = Some(Arc::new(move |decision| drop(sender.send(decision))));
        host.connect(&mut options)?;
        let _polling = host.poll_on_this_thread();
        let run = Run::open(Config::from_json(config)?, options, &mut model)?;
        let open = Open { run, model, decisions, host, text: CString::default() };
        Ok(Box::into_raw(Box::new(CallboxRun(Mutex::new(open)))))
    };
    // SAFETY: it is valid or null. After an error it holds null, which can be closed.
    guard(|| unsafe { put(out, || Ok(std::ptr::null_mut())).and_then(|()| put(out, open)) })
}

/// Frees a run, which may be null. Without `callbox_train_end` it is left to be resumed. None of
/// your functions is called once this has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_close(run: *mut CallboxRun) -> CallboxStatus {
    guard(|| {
        // SAFETY: it is valid or null.
        let Some(CallboxRun(open)) = (unsafe { run.as_ref() }) else { return Ok(()) };
        match open.try_lock() {
            // The caller's functions may still run meanwhile, and the lock refuses their calls.
            Ok(mut open) => {
                open.run.abandon();
                open.model.release_dropped();
            }
            Err(TryLockError::WouldBlock) => return Err(busy()),
            Err(_) => {}
        }
        // SAFETY: `callbox_open` boxed it, and no call is using it.
        drop(unsafe { Box::from_raw(run) });
        Ok(())
    })
}
