//! Bounds what is compiled, since compiling in the trainer's process cannot be interrupted.

use callbox_core::Halt;
use callbox_core::config::{Limit, Limits};
use wasmparser::{ComponentInstance, Parser, Payload};

/// Nested components multiply: each instantiation of one repeats all those inside it.
const MAX_EXPANSION: u64 = 100_000;

pub fn validate(bytes: &[u8], limits: &Limits) -> Result<(), Halt> {
    if !bytes.starts_with(b"\0asm") {
        return Err(Halt::fault(
            "it is not a WebAssembly component; `use` takes a standard plugin's name, \
             a .py file, or a .wasm file from `callbox build`",
        ));
    }
    if Parser::is_core_wasm(bytes) {
        return Err(Halt::fault(
            "it is a core module, not a component; turn it into one with `callbox build`",
        ));
    }
    let invalid = |error| Halt::fault(format!("it is not a valid component: {error}"));
    let (mut functions, mut items, mut expansion) = (0, 1_u64, 1_u64);
    // For each open component, how many components it instantiates.
    let mut instantiations = Vec::new();
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.map_err(invalid)? {
            Payload::Version { .. } => instantiations.push(0),
            Payload::End(_) => {
                expansion = expansion.saturating_mul(instantiations.pop().unwrap_or(1).max(1))
            }
            Payload::InstanceSection(section) => items += u64::from(section.count()),
            Payload::ComponentInstanceSection(section) => {
                for instance in section {
                    if let (ComponentInstance::Instantiate { .. }, Some(count)) =
                        (instance.map_err(invalid)?, instantiations.last_mut())
                    {
                        *count += 1;
                    }
                }
            }
            // Each of these is compiled into a function.
            Payload::ComponentCanonicalSection(section) => functions += u64::from(section.count()),
            Payload::CodeSectionStart { count, .. } => functions += u64::from(count),
            Payload::CodeSectionEntry(body) => {
                limits.check(Limit::FunctionSize, body.as_bytes().len() as u64)?
            }
            _ => {}
        }
        limits.check(Limit::Functions, functions)?;
    }
    if expansion.saturating_mul(items) > MAX_EXPANSION {
        return Err(Halt::fault(format!(
            "its nested components could make more than {MAX_EXPANSION} instances"
        )));
    }
    Ok(())
}
