//! What the host's other crates speak in: plain types, configs, signals, and the traits through
//! which they reach one another.
//!
//! The `callbox` crate exports some of these types. Their members that are marked `#[doc(hidden)]`
//! are for the host's own crates, and may change in any release.

#[cfg(not(unix))]
compile_error!("callbox needs a Unix system");

mod array;
pub mod bytes;
pub mod cache;
pub mod cbor;
pub mod config;
pub mod data;
mod error;
mod event;
mod facts;
mod group;
mod name;
mod options;
pub mod packed;
pub mod paths;
pub mod plugin;
pub mod pool;
pub mod process;
pub mod registry;
mod reporter;
pub mod secrets;
pub mod text;
mod topic;
mod trainer;
mod value;

pub use array::Array;
pub use config::{Config, Policy};
pub use data::Tensor;
pub use error::{Error, Failure, Halt, IoContext, Result, found};
pub use event::{HOOKS, Hook, Metrics, Position};
pub use facts::{
    Best, Command, Condition, Decision, Deferred, Form, Likeness, Rollback, Setting, Stop, Usage,
    Verdict,
};
pub use group::{Communicator, Group};
pub use name::Name;
pub use options::{Options, Visit};
pub use reporter::{Level, Report, Reporter};
pub use topic::Topic;
pub use trainer::{Snapshot, Trainer, TrainerError, TrainerResult, Writer};
pub use value::{Map, Value, to_json};
