//! A guest's time and memory.

use std::cell::Cell;
use std::time::Duration;

use callbox_core::config::{Limit, Limits};
use callbox_core::{Error, Halt};
use wasmtime::ResourceLimiter;

use super::engine::{TICK, ticks};

/// Only a hook this slow is cut short by the user: a quick one is left to finish.
const PATIENCE_TICKS: u64 = 10;

pub struct Meter {
    pub limits: Limits,
    /// Of all its memories and tables together. They never shrink.
    pub bytes: u64,
    allowed_ticks: u64,
    started: u64,
    /// How long the guest has slept since this was last taken.
    pub slept: Cell<Duration>,
    interrupted: fn() -> bool,
}

impl Meter {
    pub fn new(limits: Limits, interrupted: fn() -> bool) -> Self {
        let allowed_ticks = limits[Limit::Timeout].div_ceil(TICK.as_millis() as u64);
        Self { limits, bytes: 0, allowed_ticks, started: 0, slept: Cell::default(), interrupted }
    }

    #[inline]
    pub fn start(&mut self) {
        self.started = ticks();
    }

    pub fn shorten_timeout(&mut self, timeout: Duration) {
        let ticks = timeout.as_nanos().div_ceil(TICK.as_nanos());
        self.allowed_ticks = self.allowed_ticks.min(ticks as u64);
    }

    /// Leaves some ticks out of this call's time.
    pub fn excuse(&mut self, ticks: u64) {
        self.started += ticks;
    }

    #[inline]
    pub fn is_overdue(&self) -> bool {
        ticks() - self.started > self.allowed_ticks
    }

    /// The time of the ticks in this call, if there were any.
    #[inline]
    pub fn ticked(&self) -> Option<Duration> {
        let count = ticks() - self.started;
        (count > 0).then(|| TICK * count as u32)
    }

    /// Whether the guest may go on running.
    pub fn check(&self) -> Result<(), Halt> {
        if self.is_overdue() {
            Err(self.limits.exceeded(Limit::Timeout).into())
        } else if ticks() - self.started > PATIENCE_TICKS && (self.interrupted)() {
            Err(Error::Interrupted.into())
        } else {
            Ok(())
        }
    }

    /// Waits a little of `wanted`. Nothing interrupts a host call, so waits come in short pieces.
    pub fn nap(&self, wanted: Duration) -> Result<(), Halt> {
        std::thread::sleep(wanted.min(TICK));
        self.slept.set(self.slept.get() + wanted.min(TICK));
        self.check()
    }

    /// An error, unlike a refusal, ends the guest with the limit's name.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let total = self.bytes.saturating_add(bytes as u64);
        self.limits.check(Limit::Memory, total)?;
        self.bytes = total;
        Ok(true)
    }
}

impl ResourceLimiter for Meter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow(desired - current)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        256
    }

    fn tables(&self) -> usize {
        256
    }

    /// Each reserves address space, however small it is.
    fn memories(&self) -> usize {
        16
    }
}
