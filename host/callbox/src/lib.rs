//! A WebAssembly plugin host for training callbacks.
//!
//! A [`Run`] is a folder and some sandboxed plugins. The training loop tells it what happens, and
//! it stops, saves and resumes the [`Trainer`] as the plugins ask.
//!
//! ```
//! use callbox::{Config, Options, Run};
//!
//! # let scratch = tempfile::tempdir().unwrap();
//! let config = Config::from_toml(r#"
//!     plugins.stop = { use = "early-stop", patience = 2 }
//!     plugins.backup = { use = "backup" }
//! "#)?;
//! let trainer = &mut (); // No model: only the plugins' state is kept.
//! let mut run = Run::open(config.with_dir(scratch.path()), Options::default(), trainer)?;
//! while run.position().epoch < 100 && !run.should_stop() {
//!     run.epoch_end(trainer, &[("val_loss", 0.5)])?;
//! }
//! run.train_end(trainer)?;
//! assert_eq!(run.position().epoch, 3);
//! # Ok::<(), callbox::Error>(())
//! ```

#![deny(missing_docs)]

#[cfg(not(unix))]
compile_error!("callbox needs a Unix system");

mod batch;
mod branch;
mod checkpoint;
mod config;
mod effects;
mod folder;
mod inspect;
mod model;
mod options;
mod plugin;
mod process;
mod ranks;
mod reader;
mod record_writer;
mod records;
mod remote;
mod run;
mod steer;
mod storage;
mod tracker;
mod trainer;

pub use batch::Tensor;
pub use branch::{fork, rewind};
pub use config::{Config, Policy};
pub use folder::Evaluation;
pub use inspect::{
    Description, check, inspect, inspect_with_packages, scratch_dir, standard_plugins,
};
pub use model::text::{decode as decode_text, printable};
pub use model::{
    Array, Command, Condition, Decision, Error, Failure, Form, Hook, Level, Likeness, Map,
    Position, Result, Setting, Stop, Topic, Usage, Value, Verdict,
};
pub use options::Options;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub use plugin::fuzz_parent;
pub use plugin::{bundle_script, bundle_with_packages, serve_if_sandbox};
pub use ranks::Group;
pub use reader::{
    CheckpointCost, CheckpointInfo, History, Milestone, MilestoneKind, Model, PluginStatus, Rate,
    Status, find_runs,
};
pub use run::Run;
pub use steer::steer;
pub use tracker::{Delivery, sync};
pub use trainer::{Snapshot, Trainer, TrainerError, Writer};

/// TFRecord files outside a run: write Arrow data through the `tfrecord` plugin, and read it back.
pub mod tfrecord {
    pub use crate::record_writer::{Writer, Written};
    pub use crate::records::Reader;
}
