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
//!
//! The features `arrow`, for record batches, `buckets`, for `s3://` and `gs://` URLs, and
//! `registries`, for plugins at `oci://` URLs, are on by default.

#![deny(missing_docs)]

#[cfg(feature = "arrow")]
mod batch;
mod inspect;
mod reader;
#[cfg(feature = "arrow")]
mod record_writer;
#[cfg(not(feature = "registries"))]
#[path = "without_registries.rs"]
mod registry;
#[cfg(not(feature = "buckets"))]
#[path = "without_buckets.rs"]
mod remote;
mod run;
mod standard;
mod tracker;

#[cfg(feature = "registries")]
use callbox_registry as registry;
#[cfg(feature = "buckets")]
use callbox_remote as remote;

#[cfg(feature = "arrow")]
pub use batch::{elements_to_arrow, tensor_from_arrow};
#[doc(hidden)]
pub use callbox_core::Visit;
pub use callbox_core::bytes::Bytes;
pub use callbox_core::data::{Shared, Strings, Values};
#[doc(hidden)]
pub use callbox_core::process::Passing;
#[doc(hidden)]
pub use callbox_core::secrets::without_secrets;
#[doc(hidden)]
pub use callbox_core::text::{decode as decode_text, printable};
pub use callbox_core::{
    Array, Best, Command, Condition, Config, Decision, Error, Failure, Form, Group, Hook, Level,
    Likeness, Map, Options, Policy, Position, Result, Setting, Snapshot, Stop, Tensor, Topic,
    Trainer, TrainerError, Usage, Value, Verdict, Writer,
};
pub use callbox_sandbox::serve_if_sandbox;
pub use callbox_store::folder::{MetricDigest, Reading, Severity};
#[doc(hidden)]
pub use callbox_store::storage::without_syncs;
pub use callbox_store::{fork, rewind, steer};
#[doc(hidden)]
pub use inspect::{Culprit, inspect_in, prebuild, review, scratch_dir};
pub use inspect::{Description, bundle_script, bundle_source, check, inspect, standard_plugins};
pub use reader::{
    CheckpointCost, CheckpointInfo, History, LogRecord, Milestone, MilestoneKind, Model, Overview,
    PluginStatus, Rate, Reader, Series, Status, find_runs, logs, read_state,
};
pub use run::Run;
pub use tracker::{Delivery, sync};

/// What the Python package needs in order to lend plugins its objects.
#[doc(hidden)]
pub mod lending {
    pub use callbox_core::Halt;
    pub use callbox_core::config::{Limit, Limits};
    pub use callbox_core::plugin::{Handles, Holder, Note, Objects};
}

/// TFRecord files outside a run: write Arrow data through the `tfrecord` plugin, and read it back.
pub mod tfrecord {
    pub use callbox_records::Reader;

    #[cfg(feature = "arrow")]
    pub use crate::record_writer::{Writer, Written};
}
