//! The engine's settings. The benchmark's peer is built with this same file.

use wasmtime::Config;

pub const GUEST_STACK_BYTES: usize = 512 << 10;

pub fn config() -> Config {
    let mut config = Config::new();
    config
        // A handler installed after ours, such as Python's faulthandler, would turn a
        // plugin's trap into the trainer's death.
        .signals_based_traps(false)
        .epoch_interruption(true)
        .max_wasm_stack(GUEST_STACK_BYTES)
        // The default reserves 4 GiB of address space a memory.
        .memory_reservation(16 << 20)
        // A memory that outgrows its reservation is copied, so a large one must do that seldom.
        .memory_reservation_for_growth(256 << 20)
        .memory_guard_size(64 << 10)
        .wasm_memory64(false)
        .relaxed_simd_deterministic(true)
        // Nothing unwinds through guest frames, and registering them slows every load.
        .native_unwind_info(false);
    config
}
