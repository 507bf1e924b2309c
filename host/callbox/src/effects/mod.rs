//! What plugins' requests act on. Each part owns its state, applies requests to it, gives a
//! checkpoint its record, and goes back to that record on a resume.

mod auditor;
mod foreign;
mod held;
mod hyperparameters;
mod models;
mod outputs;
mod rollback;
mod saver;
mod shards;
mod tracker;
mod weights;

pub use auditor::Auditor;
pub use foreign::Foreign;
pub use held::HeldWeights;
pub use hyperparameters::Overrides;
pub use models::{SavedModels, Workshop};
pub use outputs::Outputs;
pub use rollback::{Rollback, Treatment, keep_edited};
pub use saver::ModelSaver;
pub use tracker::TrackerCalls;
pub use weights::Shapes;
