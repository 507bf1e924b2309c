//! Commands from another process. Rank 0 takes them, and they wait in the pending set like any
//! request, so that every rank carries them out at the same resume point.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use callbox_core::process::Periodic;
use callbox_core::{Command, Result};
use callbox_store::folder::{Mailbox, RunFolder, Taken};

/// How often a thread of ours looks in the mailbox. Training itself only reads a flag.
const POLL: Duration = Duration::from_millis(250);
/// The same thread has the summary rewritten after this many looks, so that `status` follows a job
/// whose evaluations and checkpoints are hours apart.
const LOOKS_PER_SUMMARY: u32 = 40;

/// What a command's caller is told: what was done, or why it was refused.
pub type Outcome = Result<String, String>;

pub struct Inbox {
    mailbox: Mailbox,
    attempt: String,
    /// Set for a summary that is due as well, so that training has only this flag to read.
    has_mail: Arc<AtomicBool>,
    is_summary_due: Arc<AtomicBool>,
    /// Those that wait for their answer, in the order that they will be carried out.
    taken: VecDeque<Taken>,
    _watcher: Periodic,
}

impl Inbox {
    pub fn open(run: &RunFolder) -> Result<Self> {
        let (mailbox, has_mail) = (Mailbox::new(&run.layout), Arc::new(AtomicBool::new(false)));
        let is_summary_due = Arc::new(AtomicBool::new(false));
        let (watched, flag, due) = (mailbox.clone(), has_mail.clone(), is_summary_due.clone());
        let mut looks = 0;
        let watch = move || {
            looks = (looks + 1) % LOOKS_PER_SUMMARY;
            if looks == 0 {
                due.store(true, Ordering::Relaxed);
            }
            if looks == 0 || watched.has_requests() {
                flag.store(true, Ordering::Relaxed);
            }
        };
        let watcher = Periodic::spawn("callbox-commands", POLL, watch)?;
        Ok(Self {
            mailbox,
            attempt: run.lease.token(),
            has_mail,
            is_summary_due,
            taken: VecDeque::new(),
            _watcher: watcher,
        })
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    /// True once each time that the summary falls due.
    pub fn take_summary_due(&self) -> bool {
        self.is_summary_due.swap(false, Ordering::Relaxed)
    }

    /// The commands that have come since the last call.
    pub fn take(&mut self) -> Vec<Command> {
        if !self.has_mail.swap(false, Ordering::Relaxed) {
            return Vec::new();
        }
        let taken = self.mailbox.take_requests(&self.attempt);
        let commands = taken.iter().map(|taken| taken.command).collect();
        self.taken.extend(taken);
        commands
    }

    /// Who sent the command that is next in turn.
    pub fn next_sender(&self) -> Option<&str> {
        self.taken.front().map(|taken| taken.user.as_str())
    }

    /// Answers the command that is next in turn.
    pub fn answer(&mut self, outcome: Outcome) -> Result {
        self.taken.pop_front().map_or(Ok(()), |taken| self.mailbox.answer(&taken, outcome))
    }

    /// Tells the callers that are still waiting that the run has closed.
    pub fn close(&mut self) {
        while !self.taken.is_empty() {
            // A caller also sees for itself that the job has ended.
            let _ = self.answer(Err("training ended before its next resume point".into()));
        }
    }
}
