//! What the trainer reports.

use serde::{Deserialize, Serialize};

use crate::text::{printable, suggest};

/// Where training is. It carries on across a resume.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// The number of epochs finished, which is the index of the current one.
    pub epoch: u64,
    /// The number of iterations finished, or the trainer's own count.
    pub step: u64,
    /// The number of iterations finished in the current epoch.
    pub batch: u64,
    /// Whether the current epoch has begun.
    pub in_epoch: bool,
}

/// Declares each hook once, with its interface and function in the WIT.
macro_rules! hooks {
    ($($hook:ident = $interface:literal $function:literal,)*) => {
        /// A function of a plugin that the host calls during training.
        #[derive(Debug, enumset::EnumSetType)]
        #[enumset(no_ops)]
        #[allow(missing_docs)]
        #[non_exhaustive]
        pub enum Hook {
            $($hook,)*
        }

        /// Each hook with its interface and function, in the order of the enum.
        pub const HOOKS: [(Hook, &str, &str); [$($function),*].len()] =
            [$((Hook::$hook, $interface, $function),)*];
    };
}

hooks! {
    TrainBegin = "on-train" "train-begin",
    TrainEnd = "on-train" "train-end",
    EpochBegin = "on-epoch" "epoch-begin",
    EpochEnd = "on-epoch" "epoch-end",
    IterationBegin = "on-iteration" "iteration-begin",
    IterationEnd = "on-iteration" "iteration-end",
    EvaluationEnd = "on-evaluation" "evaluation-end",
    Terminate = "on-terminate" "terminate",
    Records = "on-data" "records",
    Tensors = "on-data" "tensors",
    Event = "on-event" "event",
}

impl Hook {
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        HOOKS[self as usize].2
    }

    /// Whether the ranks agree after it, so that all can follow if it loads other weights.
    #[doc(hidden)]
    pub fn is_followed_by_agreement(self) -> bool {
        use Hook::{Event, IterationBegin, IterationEnd, Records, Tensors};
        !matches!(self, IterationBegin | IterationEnd | Records | Tensors | Event)
    }
}

/// Reads a hook's name as Python, C and stdio spell it, such as `iteration_end`.
impl std::str::FromStr for Hook {
    type Err = crate::Error;

    fn from_str(word: &str) -> crate::Result<Self> {
        let names = HOOKS.map(|(_, _, function)| function.replace('-', "_"));
        let index = names.iter().position(|name| name == word).ok_or_else(|| {
            let advice = suggest(word, names.iter().map(String::as_str));
            crate::Error::Usage(format!("there is no hook `{}`; {advice}", printable(word)))
        })?;
        Ok(HOOKS[index].0)
    }
}

/// An event's metrics, in buffers that serve from one event to the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Metrics {
    names: String,
    /// Where each name ends, and its value.
    entries: Vec<(usize, f64)>,
    /// How many of the entries the trainer reported. Plugins added the rest.
    reported: usize,
}

impl Metrics {
    #[inline]
    pub fn fill(&mut self, metrics: &[(&str, f64)]) {
        self.names.clear();
        self.entries.clear();
        self.reported = metrics.len();
        for &(name, value) in metrics {
            self.push(name, value);
        }
    }

    #[inline]
    pub fn push(&mut self, name: &str, value: f64) {
        self.names.push_str(name);
        self.entries.push((self.names.len(), value));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// It compares bytes, since cutting text checks for the bounds of characters at each name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<f64> {
        let mut start = 0;
        self.entries.iter().find_map(|&(end, value)| {
            let own = self.names.as_bytes().get(std::mem::replace(&mut start, end)..end)?;
            (own == name.as_bytes()).then_some(value)
        })
    }

    /// The trainer's own metrics, without those that plugins have added.
    pub fn reported(&self) -> impl Iterator<Item = (&str, f64)> {
        self.iter().take(self.reported)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        let mut start = 0;
        self.entries
            .iter()
            .map(move |&(end, value)| (&self.names[std::mem::replace(&mut start, end)..end], value))
    }
}
