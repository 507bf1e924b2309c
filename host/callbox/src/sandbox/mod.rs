//! Everything that touches wasmtime. The rest of the crate sees a [`Program`] and a [`Guest`].

mod access;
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
mod standard;
mod tuning;
mod vet;
mod wasi;

pub use cache::location as cache_location;
pub use context::Note;
pub use guest::{Call, Guest};
pub use program::{Program, sha256};
pub use standard::STANDARD;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        interfaces: "
            import callbox:plugin/manifest@0.1.0;
            import callbox:plugin/settings@0.1.0;
            import callbox:plugin/state@0.1.0;
            import callbox:plugin/run@0.1.0;
            import callbox:plugin/log@0.1.0;
            import callbox:plugin/script@0.1.0;
            import callbox:plugin/stop@0.1.0;
            import callbox:plugin/files@0.1.0;
            import callbox:plugin/checkpoints@0.1.0;
            import callbox:plugin/models@0.1.0;
            import callbox:plugin/hyperparameters@0.1.0;
            import callbox:plugin/collections@0.1.0;
            import callbox:plugin/tracker@0.1.0;
            import callbox:plugin/inputs@0.1.0;
        ",
        imports: { default: trappable },
        trappable_error_type: { "callbox:plugin/types.error" => super::imports::Refusal },
    });
}

/// The full name of one of our interfaces.
fn interface(name: &str) -> String {
    format!("callbox:plugin/{name}@0.1.0")
}
