//! The traits that a plugin implements.

use crate::{Column, Grant, Result, Run, Setup, Tensor, Value};

/// Hands a macro the hooks that take only the position, by their interface in the WIT. The enum,
/// the methods of [`Plugin`], their dispatch and the component's exports all come from this table.
macro_rules! with_hooks {
    ($use:ident) => {
        $use! {
            on_train {
                /// Called at the start of every attempt, with the state restored. After a resume the host
                /// drops its requests for weights, hyperparameters and models, unless it has called
                /// [`Run::resumed`].
                train_begin: TrainBegin = "train-begin",
                /// Called after the last checkpoint, so relaunching a finished run undoes and repeats it.
                train_end: TrainEnd = "train-end",
            }
            on_epoch {
                /// Called before an epoch or a boosting round.
                epoch_begin: EpochBegin = "epoch-begin",
                /// Called after a whole epoch or a boosting round, with its metrics.
                epoch_end: EpochEnd = "epoch-end",
            }
            on_iteration {
                /// Called before an iteration.
                iteration_begin: IterationBegin = "iteration-begin",
                /// Called after an iteration, with its metrics.
                iteration_end: IterationEnd = "iteration-end",
            }
            on_evaluation {
                /// Called for an evaluation at any step, and for the metrics at an epoch's end.
                evaluation_end: EvaluationEnd = "evaluation-end",
            }
            on_terminate {
                /// Called when the process is being preempted. What it changes is checkpointed.
                terminate: Terminate = "terminate",
            }
            on_event {
                /// Called for each event that [`Setup::watch_event`] has named. See [`Run::event`].
                event: Event = "event",
            }
        }
    };
}
#[cfg(target_arch = "wasm32")]
pub(crate) use with_hooks;

macro_rules! declare_enum {
    ($($interface:ident { $($(#[$doc:meta])* $method:ident: $hook:ident = $name:literal,)* })*) => {
        /// A moment at which a plugin can be called. Each is a method of [`Plugin`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[allow(missing_docs)]
        #[non_exhaustive]
        pub enum Hook {
            $($($hook,)*)*
            Records,
            Tensors,
        }

        impl Hook {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $($(Self::$hook => $name,)*)*
                    Self::Records => "records",
                    Self::Tensors => "tensors",
                }
            }

            pub(crate) fn call<P: Plugin>(self, plugin: &P, state: &mut P::State, run: &Run) -> Result {
                match self {
                    $($(Self::$hook => plugin.$method(state, run),)*)*
                    Self::Records | Self::Tensors => unreachable!("data hooks have their own methods"),
                }
            }
        }
    };
}

macro_rules! declare_methods {
    ($($interface:ident { $($(#[$doc:meta])* $method:ident: $hook:ident = $name:literal,)* })*) => {$($(
        $(#[$doc])*
        fn $method(&self, state: &mut Self::State, run: &Run) -> Result {
            Ok(())
        }
    )*)*};
}

with_hooks!(declare_enum);

/// A training callback. Implement it on the settings struct, under [`macro@crate::plugin`].
#[allow(unused_variables)]
pub trait Plugin: Settings + 'static {
    /// All that the plugin remembers. Use `()` for nothing.
    type State: State;

    /// Grants that the plugin cannot work without. A run that withholds one fails before training.
    const NEEDS: &'static [Grant] = &[];

    #[doc(hidden)]
    const METHODS: &'static [&'static str];

    /// Checks the settings, and declares whatever depends on them.
    fn configure(&mut self, setup: &Setup) -> Result {
        Ok(())
    }

    with_hooks!(declare_methods);

    /// Called with some rows of a record batch. Needs [`Grant::Data`].
    fn records(
        &self,
        state: &mut Self::State,
        run: &Run,
        rows: usize,
        columns: &[Column],
    ) -> Result {
        Ok(())
    }

    /// Called with named tensors. Needs [`Grant::Data`].
    fn tensors(&self, state: &mut Self::State, run: &Run, tensors: &[Tensor]) -> Result {
        Ok(())
    }
}

/// A struct that is filled from the config. Derive it.
pub trait Settings: Sized {
    #[doc(hidden)]
    const ABOUT: &'static str;

    #[doc(hidden)]
    fn declare();

    #[doc(hidden)]
    fn read() -> Result<Self>;
}

/// A struct that is saved in each checkpoint. Derive it.
pub trait State: Default {
    #[doc(hidden)]
    fn save(&self, entries: &mut Vec<(String, Value)>);

    #[doc(hidden)]
    fn load(&mut self, entries: &[(String, Value)]) -> Result;
}

impl State for () {
    fn save(&self, _: &mut Vec<(String, Value)>) {}

    fn load(&mut self, _: &[(String, Value)]) -> Result {
        Ok(())
    }
}
