//! Gets a plugin's native code from a confined child that does nothing else.
//!
//! That code is no more to be trusted than the child, so only another confined child ever loads it.
//! The compiler sees one component, and no script or settings. So if a component takes it over, all
//! that it can spoil is its own entry in the cache.

use std::time::Duration;

use callbox_core::config::{Limit, Limits};
use callbox_core::{Halt, Options};

use super::link::Link;
use super::messages::Job;
use crate::wasm::announce_compiling;

pub fn compile(
    component: &[u8],
    plugin: &str,
    limits: Limits,
    options: &Options,
) -> Result<Vec<u8>, Halt> {
    announce_compiling(component, options);
    let memory = limits[Limit::CompileMemory];
    let mut link = Link::open(&Job::Compile { memory }, plugin, limits, options)?;
    link.begin(Duration::from_millis(limits[Limit::CompileTimeout]));
    link.send_raw(component)?;
    link.await_step()?;
    link.take_raw(memory)
}
