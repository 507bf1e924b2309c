//! Living in someone else's process: forks, background threads, signals and memory.

mod fork;
mod memory;
mod periodic;
mod signals;

pub use fork::ForkGuard;
pub use memory::spare_memory;
pub use periodic::Periodic;
pub use signals::{Listener, Passing, Signal, block_signals};

/// Milliseconds since 1970.
pub fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The time in UTC, as in `2026-01-31T12:00:00.000Z`.
pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Sixteen hex digits that no other process will come up with.
pub fn random_id() -> String {
    let fallback = |_| unix_millis() << 22 ^ u64::from(std::process::id());
    format!("{:016x}", getrandom::u64().unwrap_or_else(fallback))
}
