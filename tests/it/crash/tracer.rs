//! Steps a child's ranks from system call to system call, so the host needs no test hooks.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the crash tests read x86-64 Linux registers");

use std::collections::{HashMap, VecDeque};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

pub enum Step {
    /// A call's number and arguments. Answering with an error number makes it fail with that.
    Entering(i64, [u64; 5]),
    /// A call that has returned, and what its first argument names if it is a descriptor.
    Left(i64, PathBuf),
}

/// Whether a call may change a folder, or what of it is durable.
pub fn may_write(call: i64) -> bool {
    use libc::*;
    let creates = [SYS_open, SYS_openat, SYS_openat2, SYS_creat, SYS_mkdir, SYS_mkdirat];
    let links = [SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat];
    let renames = [SYS_rename, SYS_renameat, SYS_renameat2, SYS_unlink, SYS_unlinkat, SYS_rmdir];
    let writes =
        [SYS_write, SYS_writev, SYS_pwrite64, SYS_ftruncate, SYS_copy_file_range, SYS_sendfile];
    [&creates[..], &links, &renames, &writes, &[SYS_fsync, SYS_fdatasync]].concat().contains(&call)
}

/// Follows the child's first `threads` threads, and returns whether it succeeded. Only one at a
/// time is let into a call that may write, so nothing changes on disk while that one is stopped.
pub fn trace(
    mut command: Command,
    threads: usize,
    mut observe: impl FnMut(Step) -> Option<i32>,
) -> bool {
    // SAFETY: `ptrace` is a bare system call, which may be made between fork and exec.
    unsafe {
        command.pre_exec(|| {
            if libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) == 0 {
                Ok(())
            } else {
                Err(std::io::Error::last_os_error())
            }
        })
    };
    let pid = command.spawn().unwrap().id() as libc::pid_t;
    let request = |request, thread: libc::pid_t, data: usize| {
        // SAFETY: `data` is a number, or points to the registers that the request expects.
        let is_done = unsafe { libc::ptrace(request, thread, 0_usize, data) } == 0;
        // The end of the process takes a thread with it, even one that is stopped.
        assert!(is_done || std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH));
        is_done
    };
    let wait = || {
        let mut status = 0;
        // SAFETY: the pointer is valid. The flags leave out the children of other tests' threads.
        let thread = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        assert!(thread > 0);
        (thread, status)
    };
    let set_options = |thread, follows_clones: bool| {
        let clones = if follows_clones { libc::PTRACE_O_TRACECLONE } else { 0 };
        request(
            libc::PTRACE_SETOPTIONS,
            thread,
            (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL | clones) as usize,
        );
    };
    wait();
    set_options(pid, threads > 1);
    request(libc::PTRACE_SYSCALL, pid, 0);

    // For each thread that is inside a call, the error that the call is to fail with.
    let (mut entered, mut followed) = (HashMap::new(), 1);
    // The thread that is in a call that may write, and then those that wait to go into one.
    let mut writers = VecDeque::new();
    loop {
        let (thread, status) = wait();
        if !libc::WIFSTOPPED(status) {
            if thread == pid {
                return status == 0;
            }
            continue;
        }
        let mut signal = 0;
        match libc::WSTOPSIG(status) {
            _ if status >> 16 == libc::PTRACE_EVENT_CLONE => {
                followed += 1;
                set_options(thread, followed < threads);
            }
            // A new thread starts so.
            libc::SIGSTOP => set_options(thread, threads == usize::MAX),
            stop if stop == libc::SIGTRAP | 0x80 => {
                // SAFETY: registers are plain numbers.
                let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
                if !request(libc::PTRACE_GETREGS, thread, (&raw mut registers).expose_provenance())
                {
                    continue;
                }
                let libc::user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, .. } = registers;
                let is_entering = !entered.contains_key(&thread);
                match entered.remove(&thread) {
                    None => {
                        let error =
                            observe(Step::Entering(orig_rax as i64, [rdi, rsi, rdx, r10, r8]));
                        entered.insert(thread, error);
                        if error.is_some() {
                            registers.orig_rax = u64::MAX;
                        }
                    }
                    Some(Some(error)) => registers.rax = -i64::from(error) as u64,
                    Some(None) => drop(observe(Step::Left(
                        orig_rax as i64,
                        format!("/proc/{pid}/fd/{rdi}").into(),
                    ))),
                }
                request(libc::PTRACE_SETREGS, thread, (&raw mut registers).expose_provenance());
                if is_entering && may_write(orig_rax as i64) {
                    writers.push_back(thread);
                    if writers.len() > 1 {
                        continue;
                    }
                } else if writers.pop_front_if(|writer| *writer == thread).is_some()
                    && let Some(&next) = writers.front()
                {
                    request(libc::PTRACE_SYSCALL, next, 0);
                }
            }
            other => signal = other as usize,
        }
        request(libc::PTRACE_SYSCALL, thread, signal);
    }
}
