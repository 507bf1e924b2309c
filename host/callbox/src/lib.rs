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
mod checkpoint;
mod config;
mod error;
mod event;
mod group;
mod history;
mod inspect;
mod options;
mod outputs;
mod process;
mod remote;
mod request;
mod run;
mod sandbox;
mod status;
mod storage;
mod text;
pub mod tfrecord;
mod tracker;
mod trainer;
mod value;

pub use batch::Tensor;
pub use config::{Config, Policy};
pub use error::{Error, Failure, Result};
pub use event::{Hook, Position};
pub use group::Group;
pub use history::{Evaluation, History, Milestone, MilestoneKind};
pub use inspect::{Description, Setting, bundle_script, check, inspect, standard_plugins};
pub use options::{Decision, Level, Options};
pub use run::Run;
pub use status::{CheckpointInfo, Condition, Model, PluginStatus, Status, Stop, Usage};
pub use text::{decode as decode_text, printable};
pub use tracker::{Delivery, sync};
pub use trainer::{Form, Snapshot, Trainer, TrainerError};
pub use value::{Map, Value};
