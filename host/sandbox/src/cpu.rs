//! Reads clocks of processor time.

use std::time::Duration;

/// What this thread has used.
pub fn of_this_thread() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

/// What all threads of a child have used, unless its status has been collected.
#[cfg(target_os = "linux")]
pub fn of_process(pid: u32) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: it writes one clock's id, to a place that is valid.
    (unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) } == 0).then_some(())?;
    read(clock)
}

#[cfg(not(target_os = "linux"))]
pub fn of_process(_: u32) -> Option<Duration> {
    None
}

fn read(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one time, to a place that is valid.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
