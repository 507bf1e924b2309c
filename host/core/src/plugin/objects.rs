//! The objects of the trainer's process that a plugin uses through handles.

use crate::config::{Grant, Limits};
use crate::{Halt, Value};

use super::Note;

/// Keeps the real objects, and enforces the rules for using them.
pub trait Objects: Send + Sync {
    /// Makes an empty table of handles for one instance of a plugin.
    fn open(&self, holder: Holder) -> Result<Box<dyn Handles>, Halt>;
}

/// What the rules need to know of a plugin. None of it comes from the plugin itself.
#[derive(Clone)]
pub struct Holder {
    pub name: String,
    /// Each grant that it lacks, with the text that says so.
    pub denials: Vec<(Grant, String)>,
    pub limits: Limits,
    /// Whether other ranks train too.
    pub has_peers: bool,
    /// Whether those ranks run this plugin as well.
    pub is_on_every_rank: bool,
}

/// One plugin's handles.
pub trait Handles: Send {
    /// Carries out a function of the WIT's `handles`. Nothing in `operation` is trusted.
    ///
    /// It is a list of the function's name and its arguments, and the result is a list of items. An
    /// item that is no plain value is a list of its case's name and its payload.
    fn operate(&mut self, operation: &Value) -> Result<Value, Halt>;

    /// Follows each call of the plugin in which it has used a handle, also one that failed. Undoes
    /// what must not outlast the call, and returns what the audit log is to list.
    fn end_call(&mut self) -> Result<Vec<Note>, Halt>;
}
