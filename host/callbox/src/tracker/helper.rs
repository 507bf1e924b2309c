//! A destination's program, in a process of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use callbox_core::{Map, secrets};
use callbox_store::storage::JsonLines;
use serde::Deserialize;

use super::service::Service;

const SHARED_MODULE: &str = include_str!("../../destinations/callbox_journal.py");

/// Runs the two sources on the first line of input, which also has the attempts' hyperparameters.
/// The working directory is taken off the path first, so that nothing in it can pass for the SDK.
const BOOT: &str = "\
import sys; sys.path = [p for p in sys.path if p]
import json, types
shared, program, hyperparameters = json.loads(sys.stdin.readline())
module = sys.modules['callbox_journal'] = types.ModuleType('callbox_journal')
exec(shared, vars(module))
module.take_hyperparameters(hyperparameters)
exec(program)";

/// Dropping it kills it.
pub struct Helper {
    child: Child,
    /// A socket, since writing to a closed pipe raises a signal that may end the trainer.
    input: UnixStream,
    /// A file, so that the program can go on writing after the trainer has died.
    output: File,
    /// How much of the output has been passed on.
    heard: u64,
}

impl Helper {
    /// A bystander delivers for a run that another process is still training.
    pub fn start(
        python: &Path,
        service: &Service,
        journal: &Path,
        is_bystander: bool,
    ) -> io::Result<Self> {
        let hyperparameters = hyperparameters_without_secrets(journal)?;
        let ((input, theirs), output) = (UnixStream::pair()?, tempfile::tempfile()?);
        input.set_write_timeout(Some(Duration::from_secs(10)))?;
        let child = Command::new(python)
            .args(["-X", "utf8", "-c", BOOT])
            .arg(journal)
            .arg(std::process::id().to_string())
            .args(is_bystander.then_some("--bystander"))
            .envs((service.implied)())
            .stdin(OwnedFd::from(theirs))
            .stdout(output.try_clone()?)
            .stderr(Stdio::null())
            // A signal for the trainer's group should leave it to finish.
            .process_group(0)
            .spawn();
        let child = child.map_err(|error| {
            io::Error::other(format!(
                "cannot run {} ({error}); set CALLBOX_PYTHON",
                python.display()
            ))
        })?;
        let mut helper = Self { child, input, output, heard: 0 };
        let first_line = serde_json::json!([SHARED_MODULE, service.program, hyperparameters]);
        helper.input.write_all(format!("{first_line}\n").as_bytes())?;
        Ok(helper)
    }

    /// Tells it to deliver what the journal holds now, and end.
    pub fn close(&self) {
        // A forked worker may hold the socket too, so closing ours would not be seen. This fails
        // only if the program has ended already.
        let _ = self.input.shutdown(Shutdown::Write);
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// The whole lines that it has written since the last call.
    pub fn new_lines(&mut self) -> io::Result<String> {
        let mut said = [0; 16 << 10];
        let read = self.output.read_at(&mut said, self.heard)?;
        let whole = said[..read].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.heard += whole as u64;
        Ok(String::from_utf8_lossy(&said[..whole]).into())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let group = rustix::process::Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// JSON with each attempt's hyperparameters, by the time of its line. Releases up to 0.2.0 put them
/// in the journal with their secrets, and only the host knows the rule for finding those.
fn hyperparameters_without_secrets(journal: &Path) -> io::Result<String> {
    #[derive(Deserialize)]
    struct Attempt {
        time: String,
        hyperparameters: Map,
    }
    let mut by_time = BTreeMap::new();
    for Attempt { time, mut hyperparameters } in
        JsonLines::read(journal).map_err(io::Error::other)?
    {
        secrets::remove_from(&mut hyperparameters);
        by_time.insert(time, hyperparameters);
    }
    Ok(serde_json::to_string(&by_time)?)
}
