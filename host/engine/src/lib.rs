//! What happens when in a run: the trainer's events in, the plugins' requests carried out.
//!
//! An [`Attempt`] goes through three stages. `opening` takes the folder and loads a checkpoint,
//! `training` serves events, and a closed attempt only answers questions about how it ended.
//!
//! `events`, `commands` and `ending` say which steps each event takes, and in what order. `training`
//! takes those steps, by passing plain data between parts that do not know one another:
//!
//! | part | owns |
//! |---|---|
//! | `schedule` | The position, the stop, and when a checkpoint is due. It does no I/O. |
//! | `plugins` | The instances, what they subscribe to, and their failures |
//! | `model` | Every call on the trainer, held weights, and hyperparameters that plugins set |
//! | `ranks` | What waits until the ranks agree, and when they do |
//! | `outputs` | What each plugin has made: files, models, tracker calls and its best evaluation |
//! | `checkpointer` | The checkpoint in flight, its commit, pruning and uploads |

mod attempt;
mod background;
mod checkpointer;
mod commands;
mod ending;
mod events;
mod identity;
mod inbox;
mod launch;
mod manifest;
mod model;
mod opening;
mod origin;
mod outlook;
mod outputs;
mod pace;
mod pending;
mod pins;
mod plan;
mod plugin;
mod plugin_info;
mod plugins;
mod progress;
mod questions;
mod ranks;
mod reload;
mod resume_check;
mod retention;
mod revocation;
mod schedule;
mod setup;
mod stages;
mod subscriptions;
mod summary;
mod time_budget;
mod training;
mod visit;

pub use attempt::Attempt;
pub use events::Event;
pub use opening::Start;
pub use plan::check;
pub use progress::Progress;
pub use setup::Backends;
pub use subscriptions::Subscriptions;
