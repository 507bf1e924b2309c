//! Holds back a preemption signal until every run has taken its checkpoint, or `grace` is over.

use std::io::{self, Write};
use std::str::FromStr;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use libc::c_int;

use super::{ForkGuard, Periodic};
use crate::text::{printable, suggest};
use crate::{Reporter, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Signal(c_int);

const NAMES: [(&str, c_int); 8] = [
    ("SIGTERM", libc::SIGTERM),
    ("SIGUSR1", libc::SIGUSR1),
    ("SIGUSR2", libc::SIGUSR2),
    ("SIGHUP", libc::SIGHUP),
    ("SIGINT", libc::SIGINT),
    ("SIGQUIT", libc::SIGQUIT),
    ("SIGALRM", libc::SIGALRM),
    ("SIGXCPU", libc::SIGXCPU),
];

impl Signal {
    pub const TERM: Self = Self(libc::SIGTERM);
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let upper = word.to_ascii_uppercase();
        let known = NAMES.iter().find(|(name, _)| *name == upper || name[3..] == upper);
        known.map(|&(_, number)| Self(number)).ok_or_else(|| {
            format!(
                "`{}` cannot be caught; {}",
                printable(word),
                suggest("", NAMES.map(|(name, _)| name))
            )
        })
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            NAMES.iter().find(|(_, number)| *number == self.0).map_or("a signal", |(name, _)| name),
        )
    }
}

/// How long a reporter may take over the last message before a signal is passed on.
const PATIENCE: Duration = Duration::from_secs(1);

/// The signal that is being held back, or 0.
static CAUGHT: AtomicI32 = AtomicI32::new(0);
static SHARED: Mutex<Shared> = Mutex::new(Shared {
    earlier: Vec::new(),
    listeners: 0,
    ready: 0,
    saving: 0,
    round: 0,
    passing: Passing::WhenServed,
    is_postponed: false,
});

struct Shared {
    /// The handlers that ours displaced.
    earlier: Vec<(c_int, libc::sigaction)>,
    listeners: usize,
    /// How many listeners have dealt with the signal, and how many are dealing with it.
    ready: usize,
    saving: usize,
    /// The number of signals passed on.
    round: u64,
    passing: Passing,
    /// Whether only [`Passing::Later`] keeps the signal from going on.
    is_postponed: bool,
}

/// When a caught signal goes on. Only a server, whose trainer is another process, changes this.
#[derive(Clone, Copy, PartialEq)]
pub enum Passing {
    /// As soon as every run has dealt with it.
    WhenServed,
    /// Not before this is changed, since the trainer is waiting for a reply. `grace` still holds.
    Later,
    /// Without waiting for the runs, since the trainer has taken its last checkpoint.
    AtOnce,
}

impl Passing {
    /// Applies from now on. If a signal has been postponed, this may end the process.
    pub fn begin(self) {
        let mut shared = shared();
        shared.passing = self;
        if shared.is_postponed {
            shared.finish_serving();
        }
    }

    /// The signal that will go on when [`Passing::Later`] ends.
    pub fn postponed() -> Option<Signal> {
        shared().is_postponed.then(|| Signal(CAUGHT.load(Ordering::Relaxed)))
    }
}

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One run's interest in preemption. Dropping it passes on any signal that is held back.
pub struct Listener {
    /// The round that this listener has dealt with, or `u64::MAX` before the first.
    handled: AtomicU64,
    fork_guard: ForkGuard,
    _watchdog: Periodic,
}

impl Listener {
    pub fn install(signals: &[Signal], grace: Duration, reporter: Reporter) -> Result<Self> {
        let mut noticed = None;
        let watch = move || match CAUGHT.load(Ordering::Relaxed) {
            0 => noticed = None,
            _ if shared().passing == Passing::AtOnce => shared().pass_on(),
            _ if noticed.get_or_insert_with(Instant::now).elapsed() < grace => {}
            // A checkpoint that has begun is left to finish.
            _ if shared().saving > 0 => {}
            number => {
                let (signal, grace) = (Signal(number), humantime::format_duration(grace));
                last_words(
                    &reporter,
                    format!(
                        "{signal}: no checkpoint was taken, because training came to no resume point \
                     within `grace` ({grace}); the one before stands"
                    ),
                );
                let mut shared = shared();
                if shared.saving == 0 {
                    noticed = None;
                    shared.pass_on();
                }
            }
        };
        let watchdog = Periodic::spawn("callbox-grace", Duration::from_millis(50), watch)?;
        let mut shared = shared();
        shared.listeners += 1;
        for &Signal(number) in signals {
            let earlier = swap(number, Some(&catching()));
            if earlier.sa_sigaction != catching().sa_sigaction {
                shared.earlier.retain(|(other, _)| *other != number);
                shared.earlier.push((number, earlier));
            }
        }
        Ok(Self { handled: u64::MAX.into(), fork_guard: ForkGuard::here(), _watchdog: watchdog })
    }

    /// A signal that this listener has yet to deal with.
    #[inline]
    pub fn pending(&self) -> Option<Signal> {
        let number = CAUGHT.load(Ordering::Relaxed);
        (number != 0 && !self.has_handled(shared().round)).then_some(Signal(number))
    }

    /// A pending signal for which no checkpoint is being taken.
    pub fn unserved(&self) -> Option<Signal> {
        self.pending().filter(|_| shared().saving == 0)
    }

    /// Acts as if a signal that another rank caught had come here too.
    pub fn adopt(&self, Signal(number): Signal) {
        CAUGHT.store(number, Ordering::Relaxed);
    }

    /// Whether passing on the signal will end the process as soon as this listener is ready.
    pub fn is_fatal(&self, Signal(number): Signal) -> bool {
        let shared = shared();
        shared.ready + 1 >= shared.listeners && shared.handler(number).is_none()
    }

    /// Runs `save` without the grace period cutting in, then lets the signal go on.
    pub fn handle<T>(&self, save: impl FnOnce() -> T) -> T {
        shared().saving += 1;
        let saved = save();
        let mut shared = shared();
        shared.saving -= 1;
        shared.ready += 1;
        self.handled.store(shared.round, Ordering::Relaxed);
        if shared.ready >= shared.listeners {
            shared.finish_serving();
        }
        saved
    }

    fn has_handled(&self, round: u64) -> bool {
        self.handled.load(Ordering::Relaxed) == round
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.fork_guard.is_same_process() {
            return;
        }
        let mut shared = shared();
        shared.listeners -= 1;
        shared.ready -= usize::from(self.has_handled(shared.round));
        if shared.listeners == 0 {
            shared.uninstall();
        }
        if shared.ready >= shared.listeners {
            shared.finish_serving();
        }
        if shared.listeners == 0 {
            shared.earlier.clear();
        }
    }
}

impl Shared {
    fn handler(&self, number: c_int) -> Option<&libc::sigaction> {
        let (_, earlier) = self.earlier.iter().find(|(other, _)| *other == number)?;
        Some(earlier)
            .filter(|earlier| ![libc::SIG_DFL, libc::SIG_IGN].contains(&earlier.sa_sigaction))
    }

    /// Lets go of a signal that every listener has dealt with.
    fn finish_serving(&mut self) {
        match self.passing {
            Passing::Later => self.is_postponed = CAUGHT.load(Ordering::Relaxed) != 0,
            Passing::WhenServed | Passing::AtOnce => self.pass_on(),
        }
    }

    /// Gives the signal to the earlier handler, or else ends the process with it.
    fn pass_on(&mut self) {
        self.is_postponed = false;
        let number = CAUGHT.swap(0, Ordering::Relaxed);
        if number == 0 {
            return;
        }
        (self.round, self.ready) = (self.round + 1, 0);
        let handler = self.handler(number);
        let current = swap(number, Some(handler.unwrap_or(&action(libc::SIG_DFL))));
        // SAFETY: `raise` takes any signal number.
        unsafe { libc::raise(number) };
        if handler.is_none() {
            // SAFETY: `_exit` is always sound. A container's first process, which default actions
            // do not kill, gets here.
            unsafe { libc::_exit(128 + number) };
        }
        swap(number, Some(&current));
    }

    /// Puts back the earlier handlers, except where someone has since displaced ours.
    fn uninstall(&self) {
        for (number, earlier) in &self.earlier {
            if swap(*number, None).sa_sigaction == catching().sa_sigaction {
                swap(*number, Some(earlier));
            }
        }
    }
}

/// Warns the user just before the process ends. The reporter may need a lock that the busy
/// training thread holds, such as Python's, so standard error stands in if it does not answer.
fn last_words(reporter: &Reporter, message: String) {
    let (done, answer) = mpsc::channel();
    let (reporter, copy) = (reporter.clone(), message.clone());
    let warn = move || {
        reporter.warn(&copy);
        done.send(())
    };
    if thread::Builder::new().spawn(warn).is_err() || answer.recv_timeout(PATIENCE).is_err() {
        let _ = writeln!(io::stderr(), "callbox: warning: {message}");
    }
}

/// Keeps from this thread, and from any thread or program that it starts, every signal but those
/// that its own faults raise and those that suspend a job.
pub fn block_signals() {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTSTP};
    // SAFETY: a signal set is plain data, and each call is given a valid one.
    unsafe {
        let mut blocked = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for number in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTSTP] {
            libc::sigdelset(&mut blocked, number);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
    }
}

/// A forked worker has no run to save, and must die when it is told to.
pub(super) fn forget_in_child() {
    CAUGHT.store(0, Ordering::Relaxed);
    if let Ok(mut shared) = SHARED.try_lock() {
        shared.uninstall();
        shared.earlier.clear();
        (shared.listeners, shared.ready, shared.saving) = (0, 0, 0);
    }
}

fn catching() -> libc::sigaction {
    extern "C" fn catch(number: c_int) {
        CAUGHT.store(number, Ordering::Relaxed);
    }
    // A static, so that every use compares equal.
    static CATCH: extern "C" fn(c_int) = catch;
    action(CATCH as libc::sighandler_t)
}

fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: `sigaction` is plain data, and all zeros is an empty mask with no flags.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
    action
}

/// Installs `new`, if given, and returns what was there.
fn swap(number: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action(libc::SIG_DFL);
    // SAFETY: both pointers are valid or null, and `new` is either our handler, which only stores
    // to an atomic, or one that was installed before.
    unsafe { libc::sigaction(number, new.map_or(std::ptr::null(), std::ptr::from_ref), &mut old) };
    old
}
