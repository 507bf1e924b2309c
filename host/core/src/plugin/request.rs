//! What a hook asks for. It is plain data, carried out once the hook has returned.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FileRequest, Media, TrackerCall};
use crate::config::Grant;
use crate::{Best, Form, Map, Name, Value};

#[derive(Serialize, Deserialize)]
pub enum Request {
    Stop(String),
    /// A stop after which the trainer's state is not to be saved.
    Abort(String),
    Checkpoint,
    File(Name, FileRequest),
    Model(Name, ModelRequest),
    Hold,
    Restore,
    Set(String, Value),
    Collect {
        name: String,
        /// The most examples to compute it from.
        rows: u32,
        /// Whether the user is to be told if the trainer lacks it.
        is_expected: bool,
    },
    Track(TrackerCall, Value),
    Metric(String, f64),
    Show(Name, Media),
    /// Arrays, by the names of their weights.
    SetWeights(Map),
    SetTrainable(Vec<String>, bool),
    /// `None` takes back what the plugin reported before.
    ReportBest(Option<Best>),
}

#[derive(Serialize, Deserialize)]
pub enum ModelRequest {
    Save(Form),
    SaveFile(Form),
    /// In the framework's own format.
    SaveAs {
        weights_only: bool,
    },
    Load,
    /// A load that waits until the ranks agree.
    RollBack,
    Remove,
    MarkBest,
}

impl ModelRequest {
    /// What the model is for, if this saves one.
    pub fn form(&self) -> Option<Form> {
        match *self {
            Self::Save(form) | Self::SaveFile(form) => Some(form),
            Self::SaveAs { .. } => Some(Form::Serving),
            Self::Load | Self::RollBack | Self::Remove | Self::MarkBest => None,
        }
    }
}

impl Request {
    /// Whether it may come at every step, and so is audited only the first time.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::File(_, request) => request.is_routine(),
            Self::Hold | Self::Collect { .. } | Self::Track(TrackerCall::Log, _) => true,
            Self::ReportBest(_) => true,
            _ => matches!(self, Self::Metric(..) | Self::Show(..) | Self::SetWeights(_)),
        }
    }

    /// Whether it changes the trainer, or the models that are kept of it.
    pub fn changes_training(&self) -> bool {
        self.changes_weights()
            || matches!(self, Self::Set(..) | Self::SetTrainable(..) | Self::Model(..) | Self::Hold)
    }

    pub fn changes_weights(&self) -> bool {
        matches!(self, Self::Restore | Self::Model(_, ModelRequest::Load) | Self::SetWeights(_))
    }

    /// Any one of these allows it.
    pub fn grants(&self) -> &'static [Grant] {
        match self {
            Self::Stop(_) | Self::Abort(_) => &[Grant::Stop],
            Self::Checkpoint => &[Grant::Checkpoints],
            Self::File(..) => &[Grant::Files],
            Self::Model(..) | Self::Hold | Self::Restore => &[Grant::Models],
            // A booster predicts with its best round, so this chooses a model as those two do.
            Self::ReportBest(_) => &[Grant::Stop, Grant::Models],
            Self::Set(..) => &[Grant::Hyperparameters],
            Self::Collect { .. } => &[Grant::Data],
            Self::Track(..) => &[Grant::Tracker],
            Self::Metric(..) | Self::Show(..) => &[Grant::Metrics],
            Self::SetWeights(_) | Self::SetTrainable(..) => &[Grant::Weights],
        }
    }
}

/// Reads well after "cannot".
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stop(reason) | Self::Abort(reason) => write!(f, "stop: {reason}"),
            Self::Checkpoint => f.write_str("take a checkpoint"),
            Self::File(name, request) => write!(f, "{} {name}", request.verb()),
            Self::Model(name, ModelRequest::Load) => write!(f, "load the model {name}"),
            Self::Model(name, ModelRequest::RollBack) => write!(f, "roll back to {name}"),
            Self::Model(name, ModelRequest::Remove) => write!(f, "remove the model {name}"),
            Self::Model(name, ModelRequest::MarkBest) => write!(f, "mark {name} as best"),
            Self::Model(name, _) => write!(f, "save the model {name}"),
            Self::Metric(name, _) => {
                write!(
                    f,
                    "add the metric {}",
                    crate::text::printable(&name[..name.floor_char_boundary(256)])
                )
            }
            Self::Show(name, _) => write!(f, "show {name}"),
            Self::SetWeights(_) => f.write_str("set weights"),
            Self::SetTrainable(names, true) => write!(f, "unfreeze {} weights", names.len()),
            Self::SetTrainable(names, false) => write!(f, "freeze {} weights", names.len()),
            Self::ReportBest(_) => f.write_str("report the best evaluation"),
            Self::Hold => f.write_str("hold the weights"),
            Self::Restore => f.write_str("restore the held weights"),
            Self::Set(name, value) => {
                let value = value.to_string();
                write!(
                    f,
                    "set {} to {}",
                    crate::text::printable(name),
                    &value[..value.floor_char_boundary(100)]
                )
            }
            Self::Collect { name, .. } => write!(f, "collect {}", crate::text::printable(name)),
            Self::Track(call, _) => write!(f, "call the tracker's {}", call.name()),
        }
    }
}
