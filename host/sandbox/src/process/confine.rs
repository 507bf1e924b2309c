//! Takes away a process's rights, until it can only compute and use its standard streams.
//!
//! Seccomp alone is enough for that. Landlock backs it up where the kernel has it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetError, Scope};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Closes every descriptor but the standard three, and has the kernel kill this process when the
/// thread of `parent` that started it ends.
pub fn cut_ties(parent: u32) -> Result<(), String> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(|error| format!("it cannot be tied to its parent's life: {error}"))?;
    // A parent that ended before that call would never set off the signal.
    if std::os::unix::process::parent_id() != parent {
        return Err("its parent is not the trainer; a wrapper script must `exec` it".into());
    }
    close_inherited().map_err(|error| format!("it cannot close what it inherited: {error}"))
}

/// Confines this process for good. It may then map `memory` bytes more than it has.
///
/// `prepare` starts any threads. Landlock holds only for threads that start after it, and seccomp
/// lets none start.
pub fn confine<T>(memory: u64, prepare: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let sizes = File::open("/proc/self/statm").map_err(|error| format!("no /proc: {error}"))?;
    deny_files().map_err(|error| format!("Landlock failed: {error}"))?;
    let prepared = prepare()?;
    limit_resources(sizes, memory).map_err(|error| format!("its limits failed: {error}"))?;
    deny_system_calls().map_err(|error| format!("seccomp failed: {error}"))?;
    Ok(prepared)
}

fn close_inherited() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name()));
    for name in names.collect::<io::Result<Vec<_>>>()? {
        if let Some(descriptor @ 3..) = name.to_str().and_then(|name| name.parse().ok()) {
            // SAFETY: the process has only just begun, and never returns to any code that might
            // own a descriptor. That of the listing itself is closed already, which is harmless.
            unsafe { libc::close(descriptor) };
        }
    }
    Ok(())
}

/// A rule set without rules denies all that it handles. An older kernel handles what it knows.
fn deny_files() -> Result<(), RulesetError> {
    let abi = ABI::V6;
    let rules = Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .handle_access(AccessNet::from_all(abi))?
        .scope(Scope::from_all(abi))?;
    rules.create()?.restrict_self().map(drop)
}

/// It is address space that is limited, since a limit on data leaves out pages made read-only.
fn limit_resources(mut sizes: File, memory: u64) -> io::Result<()> {
    let mut text = String::new();
    sizes.read_to_string(&mut text)?;
    let pages = text.split(' ').next().unwrap_or_default().parse::<u64>();
    // SAFETY: `sysconf` takes any name.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let mapped = pages.map_err(io::Error::other)? * page_bytes;
    for (resource, most) in [
        (Resource::As, mapped.saturating_add(memory)),
        (Resource::Core, 0),
        (Resource::Fsize, 0),
        (Resource::Nofile, 0),
        (Resource::Nproc, 0),
    ] {
        let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    Ok(())
}

/// Any call that is not listed fails with `EPERM`. That refuses as surely as a kill would, and
/// lets the C library fall back when one of its versions tries a call that we did not foresee.
fn deny_system_calls() -> Result<(), seccompiler::Error> {
    use libc::*;

    let always = [
        // Its standard streams, which are the only descriptors that it has.
        &[SYS_read, SYS_write, SYS_writev][..],
        &[SYS_brk, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_membarrier],
        // Traps, which reach wasmtime as signals.
        &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack],
        &[SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep, SYS_sched_yield],
        &[SYS_getrandom, SYS_getpid, SYS_gettid, SYS_restart_syscall, SYS_exit_group],
    ];
    let mut allowed: BTreeMap<_, _> =
        always.concat().into_iter().map(|call| (call, vec![])).collect();

    // Allows a call if the bits of an argument that are in `mask` have one of some values.
    let mut allow_if = |call, argument, mask: c_int, values: &[c_int]| {
        let rule = |&value: &c_int| {
            let (len, equals) =
                (SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(u64::from(mask as u32)));
            SeccompRule::new(vec![SeccompCondition::new(argument, len, equals, value as u64)?])
        };
        allowed.insert(call, values.iter().map(rule).collect::<Result<_, _>>()?);
        Ok::<_, seccompiler::BackendError>(())
    };
    let harmless = MAP_FIXED | MAP_NORESERVE | MAP_STACK;
    allow_if(SYS_mmap, 3, !harmless, &[MAP_PRIVATE | MAP_ANONYMOUS])?;
    allow_if(SYS_madvise, 2, !0, &[MADV_DONTNEED, MADV_FREE, MADV_HUGEPAGE])?;
    let private = [FUTEX_WAIT, FUTEX_WAKE, FUTEX_WAIT_BITSET].map(|op| op | FUTEX_PRIVATE_FLAG);
    allow_if(SYS_futex, 1, !FUTEX_CLOCK_REALTIME, &private)?;
    // `abort` signals its own thread.
    allow_if(SYS_tgkill, 0, !0, &[std::process::id() as c_int])?;

    let (refuse, allow) = (SeccompAction::Errno(EPERM as u32), SeccompAction::Allow);
    let filter = SeccompFilter::new(allowed, refuse, allow, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}
