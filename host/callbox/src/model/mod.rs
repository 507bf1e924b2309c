//! The plain types that every other module speaks in. Nothing here touches a file or a process.

mod array;
pub mod bytes;
mod error;
mod event;
mod facts;
mod reporter;
pub mod text;
mod topic;
mod value;

pub use array::Array;
pub use error::{Error, Failure, Result};
pub(crate) use error::{Halt, IoContext, found};
pub(crate) use event::{HOOKS, Metrics};
pub use event::{Hook, Position};
pub use facts::{Command, Condition, Decision, Form, Likeness, Setting, Stop, Usage, Verdict};
pub(crate) use facts::{Deferred, Habits, Heed, Length};
pub use reporter::Level;
pub(crate) use reporter::{Report, Reporter};
pub use topic::Topic;
pub use value::{Map, Value};
