//! Everything that touches wasmtime. The rest of `plugin` sees only a [`Guest`].

mod asking;
mod cache;
mod compile;
mod context;
mod data;
mod engine;
mod guest;
mod imports;
mod interpreter;
mod meter;
mod program;
mod script;
mod stack;
mod tuning;
mod validate;
mod wasi;

pub use cache::location as cache_location;
pub use guest::Guest;
pub use program::bundle_script;

/// The full name of one of our interfaces.
fn interface(name: &str) -> String {
    format!("callbox:plugin/{name}@0.1.0")
}
