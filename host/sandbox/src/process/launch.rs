//! Finds the program that a child runs, starts it, and sees that it ends.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use callbox_core::Options;
use callbox_core::process::{ForkGuard, block_signals};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::messages::PARENT_VARIABLE;
use crate::cpu;

pub const REMEDY: &str = "put the `callbox` command of this same build on the PATH, \
                          or set CALLBOX_SANDBOX to its path";

/// Without it, a program that was built against a cluster's own libraries does not load.
const LOADER_VARIABLE: &str = "LD_LIBRARY_PATH";

/// A running child. Dropping it kills it.
pub struct Process {
    child: Child,
    /// Its standard error, which is read only once it has ended.
    errors: PipeReader,
    fork_guard: ForkGuard,
    /// The processor time that it had used when it was ended.
    final_cpu: Option<Duration>,
}

/// The program that a child runs, and its first arguments.
pub fn command_line(options: &Options) -> Option<Vec<OsString>> {
    if let Some(named) = std::env::var_os("CALLBOX_SANDBOX").filter(|path| !path.is_empty()) {
        return Some(vec![named]);
    }
    if !options.sandbox_command.is_empty() {
        return Some(options.sandbox_command.clone());
    }
    let beside = own_folder().into_iter().flat_map(|own| [own.clone(), own.join("../bin")]);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = beside.chain(std::env::split_paths(&path)).filter(|dir| dir.is_absolute());
    let found = folders.map(|dir| dir.join("callbox")).find(|file| file.is_file())?;
    Some(vec![found.into()])
}

/// The folder of the program or the shared library that this code is part of.
fn own_folder() -> Option<PathBuf> {
    let here = own_folder as fn() -> _ as usize;
    let holds_this = |line: &&str| {
        let mut ends = line.split(['-', ' ']).map_while(|end| usize::from_str_radix(end, 16).ok());
        ends.next().zip(ends.next()).is_some_and(|(start, end)| (start..end).contains(&here))
    };
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(holds_this)?;
    Path::new(&line[line.find('/')?..]).parent().map(PathBuf::from)
}

impl Process {
    pub fn start(
        command_line: &[OsString],
        plugin: &str,
        (input, output): (PipeReader, PipeWriter),
    ) -> io::Result<Self> {
        let (errors, their_errors) = io::pipe()?;
        rustix::io::ioctl_fionbio(&errors, true)?;
        let mut command = Command::new(&command_line[0]);
        // The last two arguments are only for whoever reads a list of processes.
        command.args(&command_line[1..]).args(["sandbox", plugin]);
        command.env_clear().env(PARENT_VARIABLE, std::process::id().to_string());
        command.envs(std::env::var_os(LOADER_VARIABLE).map(|path| (LOADER_VARIABLE, path)));
        command.stdin(input).stdout(output).stderr(their_errors);
        Ok(Self { child: spawn(command)?, errors, fork_guard: ForkGuard::here(), final_cpu: None })
    }

    /// False in a fork of the process that started it.
    pub fn is_ours(&self) -> bool {
        self.fork_guard.is_same_process()
    }

    pub fn cpu_time(&self) -> Duration {
        self.final_cpu.or_else(|| cpu::of_process(self.child.id())).unwrap_or_default()
    }

    /// Kills it unless it has ended. `None` if the trainer's own code has collected its status.
    pub fn end(&mut self) -> Option<ExitStatus> {
        self.final_cpu = Some(self.cpu_time());
        // Once it has been collected, its number may belong to another process.
        if self.child.try_wait().ok()?.is_none() {
            self.child.kill().ok()?;
        }
        self.child.wait().ok()
    }

    /// The start of what it wrote to standard error.
    pub fn last_words(&self) -> String {
        let mut words = Vec::new();
        // A fork may hold the other end open, and the read then ends with an error.
        let _ = (&self.errors).take(4096).read_to_end(&mut words);
        String::from_utf8_lossy(&words).trim().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_ours() {
            self.end();
        }
    }
}

/// The kernel kills the child when the thread that started it ends, and a run may outlive the
/// thread that opened it. So each child is started by a thread that lasts just as long as it does.
fn spawn(mut command: Command) -> io::Result<Child> {
    let (sender, receiver) = mpsc::channel();
    let keep = move || {
        // The child inherits this, so no preemption signal can reach it even as it starts.
        block_signals();
        let child = command.spawn();
        // It holds the child's ends of the pipes.
        drop(command);
        let pid = child.as_ref().ok().map(Pid::from_child);
        if let (Ok(()), Some(pid)) = (sender.send(child), pid) {
            let leaving_status = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), leaving_status));
        }
    };
    thread::Builder::new().name("callbox-keeper".into()).stack_size(256 << 10).spawn(keep)?;
    receiver.recv().map_err(io::Error::other)?
}
