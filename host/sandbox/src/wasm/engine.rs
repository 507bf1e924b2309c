//! The process's one engine, and the clock that interrupts its guests.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use callbox_core::Result;
use callbox_core::process::Periodic;
use wasmtime::{Config, Engine};

use super::tuning::{GUEST_STACK_BYTES, config};

pub const TICK: Duration = Duration::from_millis(10);

static TICKS: AtomicU64 = AtomicU64::new(0);

static ENGINE: OnceLock<Engine> = OnceLock::new();

pub fn engine() -> &'static Engine {
    ENGINE.get_or_init(|| {
        Engine::new(&config()).expect("these settings are valid wherever wasmtime compiles")
    })
}

/// Gives the engine other settings, before its first use.
pub fn set_engine(config: &Config) -> Result<(), String> {
    let engine = Engine::new(config).map_err(|error| error.to_string())?;
    ENGINE.set(engine).map_err(|_| "it has run plugins already".into())
}

/// Time as the ticker has counted it. It stands still while the process is suspended, so a
/// suspended job's hooks do not time out.
#[inline]
pub fn ticks() -> u64 {
    TICKS.load(Ordering::Relaxed)
}

/// Keeps the clock running. The thread ends with the last guest.
pub fn ticker() -> Result<Arc<Periodic>> {
    static TICKER: Mutex<Weak<Periodic>> = Mutex::new(Weak::new());
    let mut shared = TICKER.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(ticker) = shared.upgrade().filter(|ticker| ticker.is_running()) {
        return Ok(ticker);
    }
    let ticker = Arc::new(Periodic::spawn("callbox-ticker", TICK, || {
        TICKS.fetch_add(1, Ordering::Relaxed);
        engine().increment_epoch();
    })?);
    *shared = Arc::downgrade(&ticker);
    Ok(ticker)
}

/// Runs `work` on a stack of ours if the caller's is too short to load a component.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(2 * GUEST_STACK_BYTES, 4 * GUEST_STACK_BYTES, work)
}
