//! What plugins keep in their folders. Each change is made so that a resume can undo it.

mod auditor;
mod changes;
mod foreign;
mod journalled;
mod log;
mod models;
mod plugin_folder;
mod quota;
mod rollback;

pub use auditor::Auditor;
pub(crate) use foreign::Foreign;
pub use models::Contents;
pub use plugin_folder::{PluginFolder, roll_back_all};
pub use quota::Elsewhere;
pub(crate) use rollback::{Rollback, Treatment};
