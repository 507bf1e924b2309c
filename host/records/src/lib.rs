//! The TFRecord format: framing, compressing and reading it.

mod deflate;
mod effort;
mod frame;
mod packer;
mod reader;
mod workers;

pub use frame::{add_checksums, frame, lay_out};
pub use packer::Packer;
pub use reader::Reader;
pub use workers::Workers;
