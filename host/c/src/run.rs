//! Opening a run, asking about it, and closing it.

use std::ffi::{CString, c_char};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, TryLockError};

use callbox::{Config, Decision, Error, Map, Options, Position, Result, Run};
use serde_json::json;

use crate::pointer::{c_string, null, put, text};
use crate::status::{CallboxStatus, guard};
use crate::trainer::CallboxTrainer;

/// A run folder with its plugins, open for training.
pub struct CallboxRun(Mutex<Open>);

pub struct Open {
    pub run: Run,
    pub trainer: CallboxTrainer,
    pub decisions: Receiver<Decision>,
    /// The last JSON that was handed out.
    json: CString,
}

/// Where training is. It carries on across a resume.
#[repr(C)]
pub struct CallboxPosition {
    /// The number of epochs finished.
    pub epoch: u64,
    /// The number of iterations finished.
    pub step: u64,
    /// The number of iterations finished in the current epoch.
    pub batch: u64,
}

impl Open {
    fn hand_out(&mut self, json: &serde_json::Value) -> *const c_char {
        self.json = c_string(&json.to_string());
        self.json.as_ptr()
    }
}

pub unsafe fn with(
    run: *const CallboxRun,
    work: impl FnOnce(&mut Open) -> Result,
) -> CallboxStatus {
    guard(|| {
        // SAFETY: it is valid or null.
        match unsafe { run.as_ref() }.ok_or_else(|| null("run"))?.0.try_lock() {
            Ok(mut open) => work(&mut open),
            Err(TryLockError::WouldBlock) => Err(busy()),
            Err(_) => Err(Error::Usage("the run is unusable after a panic".into())),
        }
    })
}

fn busy() -> Error {
    Error::Usage("the run is in the middle of another call".into())
}

/// Opens a run, and loads the trainer if there is a checkpoint. Close it with `callbox_close`.
///
/// `config` is JSON with `dir` and `plugins`. `options` is null, or JSON with any of `boosting`,
/// `structure`, `hyperparameters`, `handle_signals` and `policy`. `trainer` is copied, and may be
/// null. Messages for the user go to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_open(
    config: *const c_char,
    options: *const c_char,
    trainer: *const CallboxTrainer,
    out: *mut *mut CallboxRun,
) -> CallboxStatus {
    let open = || {
        let options = if options.is_null() { c"{}".as_ptr() } else { options };
        // SAFETY: each is valid or null.
        let (config, options, mut trainer) = unsafe {
            (text(config, "config")?, text(options, "options")?, CallboxTrainer::read(trainer)?)
        };
        let keys: Map = serde_json::from_str(options)
            .map_err(|error| Error::Config(format!("cannot read `options`: {error}")))?;
        let (mut options, (sender, decisions)) = (Options::default().with_keys(keys)?, channel());
        options.observe = Some(Arc::new(move |decision| drop(sender.send(decision))));
        let run = Run::open(Config::from_json(config)?, options, &mut trainer)?;
        let open = Open { run, trainer, decisions, json: CString::default() };
        Ok(Box::into_raw(Box::new(CallboxRun(Mutex::new(open)))))
    };
    // SAFETY: it is valid or null. After an error it holds null, which can be closed.
    guard(|| unsafe { put(out, || Ok(std::ptr::null_mut())).and_then(|()| put(out, open)) })
}

/// Frees a run, which may be null. Without `callbox_train_end` it is left to be resumed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_close(run: *mut CallboxRun) -> CallboxStatus {
    guard(|| {
        // SAFETY: it is valid or null.
        let Some(CallboxRun(open)) = (unsafe { run.as_ref() }) else { return Ok(()) };
        if matches!(open.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(busy());
        }
        // SAFETY: `callbox_open` boxed it, and no call is using it.
        drop(unsafe { Box::from_raw(run) });
        Ok(())
    })
}

/// Where training is. After `callbox_open`, where it is to go on from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_position(
    run: *mut CallboxRun,
    out: *mut CallboxPosition,
) -> CallboxStatus {
    let convert = |Position { epoch, step, batch, .. }| CallboxPosition { epoch, step, batch };
    // SAFETY: each is valid or null.
    unsafe { with(run, |open| put(out, || Ok(convert(open.run.position())))) }
}

/// Whether a plugin has asked to stop. Asking changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_should_stop(
    run: *mut CallboxRun,
    out: *mut bool,
) -> CallboxStatus {
    // SAFETY: each is valid or null.
    unsafe { with(run, |open| put(out, || Ok(open.run.should_stop()))) }
}

/// Each plugin's state as a JSON object, valid until the next call on this run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_state(
    run: *mut CallboxRun,
    out: *mut *const c_char,
) -> CallboxStatus {
    let state = |open: &mut Open| open.run.state().map(|state| open.hand_out(&json!(state)));
    // SAFETY: each is valid or null.
    unsafe { with(run, |open| put(out, || state(open))) }
}

/// What plugins asked for in the last event, as a JSON array, valid until the next call on this
/// run. Each item has `plugin`, `epoch`, `step` and `request`, and is given once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn callbox_decisions(
    run: *mut CallboxRun,
    out: *mut *const c_char,
) -> CallboxStatus {
    let decisions =
        |open: &mut Open| open.hand_out(&json!(open.decisions.try_iter().collect::<Vec<_>>()));
    // SAFETY: each is valid or null.
    unsafe { with(run, |open| put(out, || Ok(decisions(open)))) }
}
