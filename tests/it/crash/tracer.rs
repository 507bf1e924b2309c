//! Steps a child's main thread from system call to system call, so the host needs no test hooks.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the crash tests read x86-64 Linux registers");

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

pub enum Step {
    /// A call's number and arguments. Answering with an error number makes it fail with that.
    Entering(i64, [u64; 5]),
    /// A call that has returned, and what its first argument names if it is a descriptor.
    Left(i64, PathBuf),
}

pub fn only_reads(call: i64) -> bool {
    use libc::*;
    [
        SYS_read,
        SYS_close,
        SYS_statx,
        SYS_newfstatat,
        SYS_fstat,
        SYS_getdents64,
        SYS_lseek,
        SYS_fcntl,
        SYS_mmap,
        SYS_munmap,
        SYS_mprotect,
        SYS_brk,
    ]
    .contains(&call)
}

/// Returns whether the child succeeded.
pub fn trace(mut command: Command, mut observe: impl FnMut(Step) -> Option<i32>) -> bool {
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
    let request = |request, data: usize| {
        // SAFETY: `data` is a number, or points to the registers that the request expects.
        assert_eq!(unsafe { libc::ptrace(request, pid, 0_usize, data) }, 0);
    };
    let wait = || {
        let mut status = 0;
        // SAFETY: the pointer is valid.
        assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
        status
    };
    wait();
    request(
        libc::PTRACE_SETOPTIONS,
        (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL) as usize,
    );

    let (mut entered, mut signal) = (None, 0);
    loop {
        request(libc::PTRACE_SYSCALL, std::mem::take(&mut signal));
        let status = wait();
        if !libc::WIFSTOPPED(status) {
            return status == 0;
        }
        if libc::WSTOPSIG(status) != libc::SIGTRAP | 0x80 {
            signal = libc::WSTOPSIG(status) as usize;
            continue;
        }
        // SAFETY: registers are plain numbers.
        let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
        request(libc::PTRACE_GETREGS, (&raw mut registers).expose_provenance());
        let libc::user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, .. } = registers;
        match entered.take() {
            None => {
                let error = observe(Step::Entering(orig_rax as i64, [rdi, rsi, rdx, r10, r8]));
                entered = Some(error);
                registers.orig_rax = if error.is_some() { u64::MAX } else { continue };
            }
            Some(Some(error)) => registers.rax = -i64::from(error) as u64,
            Some(None) => {
                observe(Step::Left(orig_rax as i64, format!("/proc/{pid}/fd/{rdi}").into()));
                continue;
            }
        }
        request(libc::PTRACE_SETREGS, (&raw mut registers).expose_provenance());
    }
}
