//! The `backup` plugin.

use callbox_plugin::{Cadence, Grant, Plugin, Result, Run, Settings, Setup, Timer, bail, plugin};

/// An epoch can take days, and a run that is counted in steps may never finish one.
const DEFAULT_SECONDS: u32 = 600;

/// Takes checkpoints, so that a killed run resumes. With no interval given, also every ten minutes.
#[derive(Settings)]
pub struct Backup {
    #[flatten]
    cadence: Cadence,
    /// How many checkpoints to keep. Below 0 keeps all.
    #[default(2)]
    max_to_keep: i32,
    /// Also keeps every nth checkpoint, for good.
    keep_every: Option<u32>,
    /// Has training wait only for a copy of the state, which is written while it goes on.
    /// Unset, it is on for a state above 16 MB whose copy fits well inside the job's memory.
    background: Option<bool>,
}

#[plugin]
impl Plugin for Backup {
    type State = Timer;

    const NEEDS: &[Grant] = &[Grant::Checkpoints];

    fn configure(&mut self, setup: &Setup) -> Result {
        if self.max_to_keep == 0 {
            bail!("`max_to_keep` cannot be 0; use -1 to keep everything");
        }
        setup.enable_checkpoints(self.max_to_keep.try_into().ok())?;
        if let Some(n) = self.keep_every {
            setup.keep_every_checkpoint(n)?;
        }
        match self.background {
            None => setup.checkpoint_in_background_if_large()?,
            Some(true) => setup.checkpoint_in_background()?,
            Some(false) => {}
        }
        self.cadence.configure(setup)?;
        if self.cadence.is_default() {
            setup.checkpoint_at_least_every(DEFAULT_SECONDS)?;
        }
        Ok(())
    }

    fn iteration_end(&self, timer: &mut Timer, run: &Run) -> Result {
        if self.cadence.iteration_due(timer, run) {
            run.checkpoint()?;
        }
        Ok(())
    }

    fn epoch_end(&self, timer: &mut Timer, run: &Run) -> Result {
        if self.cadence.epoch_due(timer, run) {
            run.checkpoint()?;
        }
        Ok(())
    }

    fn terminate(&self, _: &mut Timer, run: &Run) -> Result {
        run.checkpoint()
    }
}

#[cfg(test)]
mod tests {
    use callbox_plugin::Value;
    use callbox_plugin::testing::Harness;

    use super::Backup;

    /// The steps at which checkpoints are asked for, over six epochs of four iterations.
    fn checkpoints(settings: &[(&str, Value)]) -> Vec<u64> {
        let mut harness = Harness::<Backup>::new(settings).unwrap();
        let mut steps = Vec::new();
        for step in 1..=24 {
            let mut requests = harness.iteration_end(&[]).unwrap();
            if step % 4 == 0 {
                requests.extend(harness.epoch_end(&[]).unwrap());
                harness.resume().unwrap();
            }
            steps.extend(requests.iter().map(|_| step));
        }
        steps
    }

    #[test]
    fn follows_each_interval_once_a_step() {
        assert_eq!(checkpoints(&[]), [4, 8, 12, 16, 20, 24]);
        assert_eq!(checkpoints(&[("every", 3.into())]), [12, 24]);
        assert_eq!(checkpoints(&[("every_steps", 10.into())]), [10, 20]);
        assert_eq!(checkpoints(&[("every", 3.into()), ("every_steps", 8.into())]), [8, 12, 16, 24]);
    }
}
