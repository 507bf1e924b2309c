//! The run folder: its lease, journal, outputs and checkpoints, and going back to one of those.
//!
//! Nothing here knows a plugin or a trainer. All that it writes survives a kill or a power cut.

mod branch;
pub mod bucket;
pub mod checkpoint;
pub mod folder;
mod older;
pub mod outputs;
mod steer;
pub mod storage;

pub use branch::{fork, rewind};
pub use steer::steer;
