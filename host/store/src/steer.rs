//! Sends a command to a live job, through its run folder alone.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use callbox_core::process::host_name;
use callbox_core::text::printable;
use callbox_core::{Command, Error, Options, Result};

use crate::folder::{Layout, Mailbox};
use crate::storage::Lease;

const POLL: Duration = Duration::from_millis(50);
/// How long to wait before saying what for.
const QUIET: Duration = Duration::from_secs(3);

/// Has the job that is training in `dir` carry out a command, and returns its answer.
///
/// The job acts at its next resume point. If it has not taken the command within `timeout`, the
/// command is withdrawn. It is an error if no job is live, or if the job refuses.
pub fn steer(
    dir: impl AsRef<Path>,
    command: Command,
    timeout: Option<Duration>,
    options: &Options,
) -> Result<String> {
    let layout = Layout::of_existing(dir.as_ref())?;
    let (mailbox, dir) = (Mailbox::new(&layout), layout.dir().display());
    let Some(attempt) = Lease::live_token(&layout.attempts())? else {
        return Err(Error::Usage(format!("no job is live in {dir}")));
    };
    let name = ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = format!("{}@{}", name.unwrap_or_else(|| "someone".into()), host_name());
    let id = mailbox.ask(command, attempt.clone(), user)?;

    let (began, mut has_explained) = (Instant::now(), false);
    loop {
        // In this order, since a job answers `stop` and ends a moment later.
        let is_live = Lease::live_token(&layout.attempts())?.as_ref() == Some(&attempt);
        if let Some(outcome) = mailbox.take_answer(&id)? {
            let clean = |text: String| text.lines().map(printable).collect::<Vec<_>>().join("\n");
            return outcome.map(clean).map_err(|refusal| Error::Usage(clean(refusal)));
        }
        if !is_live {
            mailbox.withdraw(&id);
            return Err(Error::Usage(format!(
                "no job is live in {dir}: it ended before it answered"
            )));
        }
        if (options.interrupted)() {
            mailbox.withdraw(&id);
            return Err(Error::Interrupted);
        }
        if timeout.is_some_and(|timeout| began.elapsed() > timeout) && mailbox.withdraw(&id) {
            return Err(Error::Usage(format!(
                "the job in {dir} came to no resume point in time, so the command was withdrawn"
            )));
        }
        if began.elapsed() > QUIET && !std::mem::replace(&mut has_explained, true) {
            options.info("waiting for the job's next resume point");
        }
        thread::sleep(POLL);
    }
}
