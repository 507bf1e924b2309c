//! What a plugin can ask the trainer while its hook waits.

use serde::{Deserialize, Serialize};

use crate::config::Grant;

/// The subject of a question for [`crate::Trainer::answer`].
///
/// Arguments and answers are plain values. Any of them may hold an [`crate::Array`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Topic {
    /// Takes a map of `function`, `arguments` and `keywords`, and gives that function's result.
    /// A plugin can call only what its settings name as `{"$function": name}`.
    Call,
    /// Takes the model's inputs and gives its outputs, leaving training as it was.
    Predict,
    /// Takes the most rows to use, or null for all. Gives a map of `predictions` and `labels` for
    /// the validation data.
    Validation,
    /// Gives a list with a map for each weight: `name`, `shape`, `dtype`, `device` and `trainable`.
    Weights,
    /// Takes a list of weights' names, and gives a map of their arrays.
    WeightValues,
    /// Gives a map of each weight's name to the L2 norm of its gradient at the last step.
    GradientNorms,
    /// Takes the name of a plain fact about the training, and gives its value or null. It needs no
    /// grant, so an answer must hold no secret and no data. One whose name starts with
    /// `hyperparameters.` needs that grant, and may hold the user's own settings.
    Fact,
    /// A use of a handle. It goes to `Options::objects`, and never to the trainer.
    #[doc(hidden)]
    Handles,
}

impl Topic {
    /// Its name in Python, in C and over stdio.
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Predict => "predict",
            Self::Validation => "validation",
            Self::Weights => "weights",
            Self::WeightValues => "weight_values",
            Self::GradientNorms => "gradient_norms",
            Self::Fact => "fact",
            Self::Handles => "handles",
        }
    }

    /// What a question on it asks for, as in "this trainer cannot give predictions".
    #[doc(hidden)]
    pub fn subject(self) -> &'static str {
        match self {
            Self::Call => "the results of functions",
            Self::Predict => "predictions",
            Self::Validation => "predictions on validation data",
            Self::Weights => "a list of weights",
            Self::WeightValues => "the values of weights",
            Self::GradientNorms => "gradient norms",
            Self::Fact => "facts",
            Self::Handles => "handles",
        }
    }

    /// Any one of these allows a question on it.
    #[doc(hidden)]
    pub fn grants(self) -> &'static [Grant] {
        match self {
            Self::Call => &[Grant::Calls],
            Self::Predict => &[Grant::Predict],
            Self::Validation => &[Grant::Samples],
            Self::Weights => &[Grant::Data, Grant::Weights],
            Self::WeightValues | Self::GradientNorms => &[Grant::Data],
            Self::Fact | Self::Handles => &[],
        }
    }
}
