//! The caller's log, its interruptions and its ranks, as the run's options.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use callbox::{Error, Group, Level, Options, Result, TrainerError};

use crate::pointer::{c_string, items, read_sized};
use crate::status::attempt;

/// The kind of a message for the user. A later release may add kinds.
#[repr(C)]
#[expect(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum CallboxLevel {
    /// What the run itself is doing: where it resumed, and why it stops.
    CallboxProgress = 0,
    /// What a plugin said, or why callbox is taking a while.
    CallboxInfo = 1,
    /// Something that the user may need to act on.
    CallboxWarning = 2,
}

/// One rank's message. It does not end in a NUL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CallboxBytes {
    pub data: *const u8,
    pub size: usize,
}

/// The program around the trainer. Any function may be null, and none may call the run.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct CallboxHost {
    /// `sizeof(CallboxHost)`, so that a later release can add fields.
    pub size: usize,
    /// Passed to each function.
    pub user: *mut c_void,
    /// Takes each message in place of standard error. It may be called from another thread, but
    /// never from two at once.
    pub log: Option<
        unsafe extern "C" fn(user: *mut c_void, level: CallboxLevel, message: *const c_char),
    >,
    /// Polled during a long hook or wait, on the thread that called the run and perhaps on a small
    /// stack, so it should only read a flag. True ends that call with `CALLBOX_INTERRUPTED`.
    pub interrupted: Option<unsafe extern "C" fn(user: *mut c_void) -> bool>,
    /// This process's place among those that train together, from 0.
    pub rank: u32,
    /// The number of those processes. With 0 or 1, this one trains alone.
    pub ranks: u32,
    /// Sends `mine` to every rank, waits for theirs, and sets `all[0]` to `all[ranks - 1]`. Those bytes
    /// must stay valid until the run next calls one of your functions, or returns. Returns 0 on success.
    pub all_gather: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            mine: CallboxBytes,
            all: *mut CallboxBytes,
        ) -> c_int,
    >,
}

// SAFETY: the header says which of its functions may be called from another thread.
unsafe impl Send for CallboxHost {}
// SAFETY: as above. Its own fields are only read.
unsafe impl Sync for CallboxHost {}

/// A `CallboxHost` for as long as its run is open.
pub struct Host {
    functions: CallboxHost,
    /// An upload may outlast the run, but the caller's `log` must not be called after that.
    is_open: Arc<Mutex<bool>>,
}

type Poll = Option<(unsafe extern "C" fn(*mut c_void) -> bool, *mut c_void)>;

thread_local!(static POLL: Cell<Poll> = const { Cell::new(None) });

/// Dropping it puts back what this thread polled before, since a trainer may call a second run.
pub struct Polling(Poll);

impl Host {
    pub unsafe fn read(pointer: *const CallboxHost) -> Result<Self> {
        // SAFETY: it is valid or null.
        let functions = unsafe { read_sized(pointer, size_of::<CallboxHost>(), "CallboxHost")? };
        Ok(Self { functions, is_open: Arc::new(Mutex::new(true)) })
    }

    pub fn connect(&self, options: &mut Options) -> Result {
        let (functions, is_open) = (self.functions, self.is_open.clone());
        // SAFETY: the caller gave this function and its `user`.
        options.interrupted = || POLL.get().is_some_and(|(poll, user)| unsafe { poll(user) });
        if functions.log.is_some() {
            options.report = Arc::new(move |level, message| {
                let is_open = is_open.lock().unwrap_or_else(PoisonError::into_inner);
                if *is_open {
                    functions.report(level, message);
                }
            });
        }
        if functions.ranks > 1 && functions.all_gather.is_none() {
            return Err(Error::Usage("a host with several `ranks` needs `all_gather`".into()));
        }
        if functions.ranks > 1 || functions.rank > 0 {
            options.group = Some(Arc::new(functions));
        }
        Ok(())
    }

    /// `Options::interrupted` has no argument, so it finds the run's host by the calling thread.
    pub fn poll_on_this_thread(&self) -> Polling {
        Polling(POLL.replace(self.functions.interrupted.map(|poll| (poll, self.functions.user))))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        *self.is_open.lock().unwrap_or_else(PoisonError::into_inner) = false;
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        POLL.set(self.0);
    }
}

impl CallboxHost {
    fn report(&self, level: Level, message: &str) {
        let level = match level {
            Level::Progress => CallboxLevel::CallboxProgress,
            Level::Warning => CallboxLevel::CallboxWarning,
            _ => CallboxLevel::CallboxInfo,
        };
        if let Some(log) = self.log {
            // SAFETY: the caller gave this function and its `user`.
            unsafe { log(self.user, level, c_string(message).as_ptr()) };
        }
    }
}

impl Group for CallboxHost {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn ranks(&self) -> u32 {
        self.ranks
    }

    fn all_gather(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, TrainerError> {
        let gather = self.all_gather.ok_or(TrainerError::Unsupported)?;
        let mine = CallboxBytes { data: message.as_ptr(), size: message.len() };
        let mut all = vec![CallboxBytes { data: std::ptr::null(), size: 0 }; self.ranks as usize];
        // SAFETY: the caller gave this function and its `user`, and `all` has an item for each rank.
        attempt(|| unsafe { gather(self.user, mine, all.as_mut_ptr()) })?;
        // SAFETY: the function has pointed each item at bytes that are still valid, or left it null.
        let copy =
            |each: &CallboxBytes| Ok(unsafe { items(each.data, each.size, "all")? }.to_vec());
        all.iter().map(copy).collect()
    }
}
