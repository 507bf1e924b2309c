//! What a parent and its child say to each other.
//!
//! The child opens with [`GREETING`], and the parent gives it a [`Job`]. From then on the parent
//! gives an [`Order`], and the child sends [`Report`]s until it is done.

use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::view::Look;
use callbox_core::plugin::{Question, Request};
use callbox_core::text::printable;
use callbox_core::{Failure, Halt};
use serde::{Deserialize, Serialize};

use crate::wasm::confined::CodeFile;

/// The messages derive from the host's own types, so only the same sources can read them.
pub const GREETING: &str =
    concat!("callbox ", env!("CARGO_PKG_VERSION"), " (", env!("CALLBOX_SOURCES"), ")");

/// The environment variable that tells a program that it is a child, and of which process.
pub const PARENT_VARIABLE: &str = "CALLBOX_SANDBOX_PARENT";

/// What a child is for. It confines itself so that it can map `memory` more bytes, and answers with
/// a `Result<(), String>`. Then it takes its first step, and reports that as done.
#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Takes a component, and gives its native code. Both are raw.
    Compile { memory: u64 },
    /// Loads the code, which it takes raw unless it is to map it. Then it awaits orders.
    ///
    /// If `window` is one of the parent's descriptors, it first says whether it could open that.
    Run { memory: u64, mapped: Option<CodeFile>, window: Option<i32> },
}

/// An order's arguments follow it as messages of their own, so that they can be sent borrowed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Takes a `Setup`.
    Start,
    /// Gives a `Declaration`.
    Describe,
    /// Gives a `Declaration`.
    Configure { has_folder: bool },
    /// Takes a `Map`.
    Restore,
    /// Takes an `Input`, and gives a `Map`.
    Snapshot,
    /// A hook, by its place in `HOOKS`. Takes an `Input`, and then any chunk or tensors.
    Call(usize),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Ends an order. If that succeeded, what it gives comes next.
    Done {
        failed: Option<Failed>,
        memory: u64,
    },
    Request(Request),
    Message {
        is_warning: bool,
        text: String,
    },
    Denial(String),
    /// The child waits for an `Option<Reply>`. `None` ends the hook.
    Question(Question),
    /// The child waits for what `View::look` returns.
    Look(Look),
    /// The child waits for the file that this setting names.
    Input(String),
}

#[derive(Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "callbox_core::bytes")] pub Vec<u8>);

/// A child can blame only its plugin, so that `on_error` always decides what happens.
#[derive(Serialize, Deserialize)]
pub enum Failed {
    Limit(String),
    Fault(String),
}

impl From<Halt> for Failed {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Plugin(Failure::Limit { limit, .. }) => Self::Limit(limit.into()),
            // The parent indents the lines again.
            halt => Self::Fault(halt.to_string().replace("\n  ", "\n")),
        }
    }
}

impl Failed {
    pub fn into_halt(self, limits: &Limits) -> Halt {
        match self {
            Self::Limit(key) => match Limit::with_key(&key) {
                Some(limit) => limits.exceeded(limit).into(),
                None => nonsense("it names a limit that does not exist"),
            },
            Self::Fault(problem) => Halt::fault(problem),
        }
    }
}

/// The failure of a plugin whose process has said what no guest could have made it say.
pub fn nonsense(problem: &str) -> Halt {
    Halt::fault(format!("its process broke the rules, and was killed: {}", printable(problem)))
}
