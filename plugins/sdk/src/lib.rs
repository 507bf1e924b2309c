//! Write a callbox plugin: a settings struct, a state struct, and the hooks that you want.
//!
//! ```
//! use callbox_plugin::{Plugin, Result, Run, Settings, State, plugin};
//!
//! /// Stops once the model has been good enough three times.
//! #[derive(Settings)]
//! struct GoodEnough {
//!     /// The accuracy to beat.
//!     #[default(0.9)]
//!     threshold: f64,
//! }
//!
//! #[derive(Default, State)]
//! struct Tally {
//!     hits: u32,
//! }
//!
//! #[plugin]
//! impl Plugin for GoodEnough {
//!     type State = Tally;
//!
//!     fn epoch_end(&self, tally: &mut Tally, run: &Run) -> Result {
//!         tally.hits += u32::from(run.metric("val_accuracy") > Some(self.threshold));
//!         if tally.hits == 3 {
//!             run.stop("good enough")?;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let mut harness = callbox_plugin::testing::Harness::<GoodEnough>::new(&[]).unwrap();
//! harness.epoch_end(&[("val_accuracy", 0.95)]).unwrap();
//! assert_eq!(harness.state().hits, 1);
//! ```
//!
//! Hooks can change only the state, and all of the state is saved, so a plugin resumes exactly.

#![deny(missing_docs)]

extern crate self as callbox_plugin;

mod cadence;
mod capabilities;
mod data;
mod direction;
#[allow(missing_docs)]
mod driver;
mod error;
#[cfg(target_arch = "wasm32")]
mod exports;
mod model;
mod monitor;
mod plugin;
mod run;
mod setup;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod value;

#[allow(missing_docs, clippy::all)]
mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "full",
        default_bindings_module: "crate::bindings",
        additional_derives: [PartialEq],
    });
}

// Natively a fake stands in for the host, so that a plugin's logic runs in unit tests.
#[cfg(target_arch = "wasm32")]
use bindings::callbox::plugin as host;
#[cfg(not(target_arch = "wasm32"))]
use testing::host;

pub use bindings::callbox::plugin::best::Evaluation;
pub use bindings::callbox::plugin::models::{Form, Origin};
pub use bindings::callbox::plugin::records::{Compression, Splice};
pub use bindings::exports::callbox::plugin::on_data::{
    Column, Strings, Tensor, TensorValues, Values,
};
pub use cadence::{Cadence, Timer};
pub use callbox_plugin_macros::{Choice, Settings, State, plugin};
pub use capabilities::*;
pub use data::{Bytes, Data};
pub use direction::Direction;
pub use error::{Error, Result};
pub use model::{Array, Function, Model, Weight};
pub use monitor::{Monitor, Reading, Watch, is_validation};
pub use plugin::{Hook, Plugin, Settings, State};
pub use run::Run;
pub use setup::Setup;
pub use value::Value;

/// What the macros expand to.
#[doc(hidden)]
pub mod private {
    pub use crate::driver::{Driver, Instance, declare, load, setting};
}
