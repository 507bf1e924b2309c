//! The traits that a plugin implements.

use crate::{Column, Grant, Result, Run, Setup, Tensor, Value};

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

    /// Called at the start of every attempt, with the state restored. See [`Run::resumed`].
    fn train_begin(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called after the last checkpoint, so relaunching a finished run undoes and repeats it.
    fn train_end(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called before an epoch or a boosting round.
    fn epoch_begin(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called after a whole epoch or a boosting round, with its metrics.
    fn epoch_end(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called before an iteration.
    fn iteration_begin(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called after an iteration, with its metrics.
    fn iteration_end(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called for an evaluation at any step, and for the metrics at an epoch's end.
    fn evaluation_end(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

    /// Called when the process is being preempted. A checkpoint follows.
    fn terminate(&self, state: &mut Self::State, run: &Run) -> Result {
        Ok(())
    }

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
