//! TFRecord files outside a run: write Arrow data through the `tfrecord` plugin, and read it back.

mod frame;
mod packer;
mod reader;
mod writer;

pub(crate) use frame::Frames;
pub(crate) use packer::{Compression, Packer};
pub use reader::Reader;
pub use writer::{Writer, Written};
