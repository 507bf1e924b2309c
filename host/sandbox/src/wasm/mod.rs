//! Everything that touches wasmtime. The rest of the crate sees only a [`Guest`].

mod asking;
mod compile;
pub mod confined;
mod context;
mod data;
mod engine;
mod guest;
mod imports;
mod interpreter;
mod meter;
mod packed;
mod prebuilt;
mod program;
mod script;
mod setup;
mod stack;
mod time_zone;
mod tuning;
mod validate;
mod wasi;

pub use compile::{Prepared, announce_compiling, prepare};
pub use guest::Guest;
pub use prebuilt::prebuild;
pub use program::{Program, with_interpreter};
pub use script::Script;
pub use setup::Setup;

/// The full name of one of our interfaces. wasmtime matches it to any earlier 0.1 release.
fn interface(name: &str) -> String {
    format!("callbox:plugin/{name}@0.1.1")
}
