//! The `export` plugin.

mod names;

use callbox_plugin::{
    Cadence, Choice, Form, Grant, Hook, Monitor, Origin, Plugin, Result, Run, Settings, Setup,
    State, Timer, Watch, bail, plugin,
};

use names::Names;

/// Exports the model for serving, and keeps the newest or the best exports.
#[derive(Settings)]
pub struct Export {
    /// Exports are named `<base_name>-<id>`.
    #[default("model")]
    base_name: String,
    /// How many exports to keep. Below 0 keeps all.
    #[default(5)]
    max_to_keep: i64,
    /// A folder within each export that takes the model. Only that folder is ever deleted.
    #[default("")]
    subdirectory: String,
    /// What numbers an export. The counter goes on from the highest number on disk.
    #[default(Id::Counter)]
    id: Id,
    #[flatten]
    cadence: Cadence,
    #[flatten]
    monitor: Monitor,
    #[skip]
    names: Names,
}

#[derive(Clone, Copy, Choice)]
enum Id {
    Counter,
    Step,
    Epoch,
}

#[derive(Default, State)]
pub struct Kept {
    /// This run's exports, oldest first. Any other is older still.
    exports: Vec<Entry>,
    /// The newest value of the metric, and whether an export waits for the next one.
    score: Option<f64>,
    waiting: bool,
    /// The step at which an epoch's end was last due.
    epoch_due_at: Option<u64>,
    /// The counter's next number, once this attempt has looked at the disk.
    #[skip]
    next_id: Option<u128>,
    #[flatten]
    timer: Timer,
    #[flatten]
    watch: Watch,
}

#[derive(Default, State)]
struct Entry {
    name: String,
    score: Option<f64>,
}

#[plugin]
impl Plugin for Export {
    type State = Kept;

    const NEEDS: &[Grant] = &[Grant::Models];

    fn configure(&mut self, setup: &Setup) -> Result {
        if self.max_to_keep == 0 {
            bail!("`max_to_keep` cannot be 0; use -1 to keep everything");
        }
        self.names = Names::new(&self.base_name, &self.subdirectory)?;
        setup.check_model("base_name", &self.names.name(u64::MAX.into()))?;
        if self.monitor.is_given() {
            self.monitor.configure(setup)?;
        } else {
            setup.subscribe(Hook::EvaluationEnd, 0);
        }
        self.cadence.configure(setup)
    }

    fn evaluation_end(&self, state: &mut Kept, run: &Run) -> Result {
        let Some(reading) = self.monitor.read(&mut state.watch, run)? else { return Ok(()) };
        if reading.first {
            state.exports.iter_mut().for_each(|entry| entry.score = None);
        }
        state.score = Some(reading.value);
        // A run that is counted in steps has evaluations, but may never end an epoch.
        let is_due = state.waiting || (self.cadence.is_default() && !run.boosting());
        if is_due { self.export_if_good(state, run, run.epoch) } else { Ok(()) }
    }

    fn iteration_end(&self, state: &mut Kept, run: &Run) -> Result {
        if self.cadence.iteration_due(&mut state.timer, run) {
            self.due(state, run)
        } else {
            Ok(())
        }
    }

    fn epoch_end(&self, state: &mut Kept, run: &Run) -> Result {
        if !self.cadence.epoch_due(&mut state.timer, run) {
            return Ok(());
        }
        state.epoch_due_at = Some(run.step);
        self.due(state, run)
    }

    fn train_end(&self, state: &mut Kept, run: &Run) -> Result {
        if self.monitor.is_given() {
            self.monitor.finish(&state.watch, run)?;
        }
        let has_trained = run.epoch > 0 || run.step > 0;
        if has_trained && self.cadence.is_default() { self.export_last(state, run) } else { Ok(()) }
    }
}

impl Export {
    fn due(&self, state: &mut Kept, run: &Run) -> Result {
        if !self.monitor.is_given() {
            return self.export(state, run, run.epoch, None);
        }
        // A score must be of the very weights that are exported.
        state.waiting = true;
        if state.watch.is_current(run) {
            self.export_if_good(state, run, run.epoch)
        } else {
            Ok(())
        }
    }

    /// Exports the model that training ends with, unless that or a better one has been exported.
    fn export_last(&self, state: &mut Kept, run: &Run) -> Result {
        // Boosting ends after a whole round, which is then the one before the current one.
        let epoch = run.epoch.saturating_sub(run.boosting().into());
        // An export that is named by its step or epoch must be of those weights, if it can be.
        let is_restored =
            run.models.weights_origin()? == Origin::Plugin && matches!(self.id, Id::Counter);
        let is_missing = if self.monitor.is_given() {
            if run.models.weights_origin()? == Origin::Training && state.watch.is_current(run) {
                return self.export_if_good(state, run, epoch);
            }
            // Only when boosting have some evaluations, the best perhaps, been passed over.
            state.exports.is_empty() || (is_restored && run.boosting())
        } else {
            // Earlier releases did not store `epoch_due_at`.
            let was_due = state.epoch_due_at.map_or(run.batch() == 0, |step| step == run.step);
            is_restored || !was_due || !self.cadence.counts_epoch(run.epoch)
        };
        if is_missing { self.export(state, run, epoch, None) } else { Ok(()) }
    }

    fn export_if_good(&self, state: &mut Kept, run: &Run, epoch: u64) -> Result {
        state.waiting = false;
        let Some((score, direction)) = state.score.take().zip(state.watch.direction()) else {
            return Ok(());
        };
        let scores = state.exports.iter().filter_map(|entry| entry.score);
        let is_as_good = |other| !direction.beats(score, other, 0.0);
        let as_good = scores.filter(|&other| is_as_good(other)).count();
        // Several evaluations of one epoch compete for its name.
        let name = matches!(self.id, Id::Epoch).then(|| self.names.name(epoch.into()));
        let holder = state.exports.iter().find(|entry| Some(&entry.name) == name.as_ref());
        let is_name_taken = holder.and_then(|entry| entry.score).is_some_and(is_as_good);
        if score.is_nan() || as_good >= self.limit() || is_name_taken || is_aborted(run)? {
            return Ok(());
        }
        self.export(state, run, epoch, Some(score))?;
        match state.exports.last() {
            Some(entry) if as_good == 0 => run.models.mark_best(&entry.name),
            _ => Ok(()),
        }
    }

    fn export(&self, state: &mut Kept, run: &Run, epoch: u64, score: Option<f64>) -> Result {
        if is_aborted(run)? {
            return Ok(());
        }
        let name = self.names.name(match self.id {
            Id::Counter => self.next_id(state, run)?,
            Id::Step => run.step.into(),
            Id::Epoch => epoch.into(),
        });
        run.models.save(&name, Form::Serving)?;
        // With no limit nothing is ranked by age, so a long run need not remember every name.
        let is_ranked = |entry: &Entry| self.max_to_keep > 0 || entry.score.is_some();
        state.exports.retain(|entry| entry.name != name && is_ranked(entry));
        if self.max_to_keep > 0 {
            self.make_room(state, run, &name)?;
        }
        state.exports.push(Entry { name, score });
        Ok(())
    }

    /// With no limit the folder grows without end, so it is listed only if the next name is taken.
    fn next_id(&self, state: &mut Kept, run: &Run) -> Result<u128> {
        let id = match state.next_id {
            Some(id) if self.max_to_keep < 0 && !run.models.exists(&self.names.name(id))? => id,
            _ => self.names.find(run)?.next_id,
        };
        state.next_id = Some(id.saturating_add(1));
        Ok(id)
    }

    /// Removes as many exports as the new one, `name`, puts over the limit.
    fn make_room(&self, state: &mut Kept, run: &Run, name: &str) -> Result {
        let on_disk = self.names.find(run)?;
        state.exports.retain(|entry| on_disk.names.contains(&entry.name));
        let is_own = |other: &String| {
            other == name || state.exports.iter().any(|entry| entry.name == *other)
        };
        let adopted: Vec<_> = on_disk.names.iter().filter(|other| !is_own(other)).collect();
        let excess = (adopted.len() + state.exports.len() + 1).saturating_sub(self.limit());
        for old in adopted.iter().take(excess) {
            run.models.remove(old)?;
        }
        for _ in adopted.len()..excess {
            let worst = state.worst();
            run.models.remove(&state.exports.remove(worst).name)?;
        }
        Ok(())
    }

    fn limit(&self) -> usize {
        self.max_to_keep.try_into().unwrap_or(usize::MAX)
    }
}

/// Weights that have gone bad must not be served, nor push a good export out.
fn is_aborted(run: &Run) -> Result<bool> {
    Ok(run.models.weights_origin()? == Origin::Aborted)
}

impl Kept {
    /// The index of the export to give up first: the oldest without a score, else the worst.
    fn worst(&self) -> usize {
        let mut worst = 0;
        for (index, entry) in self.exports.iter().enumerate() {
            let (Some(score), Some(direction)) = (entry.score, self.watch.direction()) else {
                return index;
            };
            if self.exports[worst].score.is_some_and(|other| !direction.beats(score, other, 0.0)) {
                worst = index;
            }
        }
        worst
    }
}

#[cfg(test)]
mod tests {
    use callbox_plugin::testing::Harness;

    use super::Export;

    #[test]
    fn keeps_the_best_by_a_metric() {
        let settings =
            [("monitor", "val_loss".into()), ("max_to_keep", 2.into()), ("id", "epoch".into())];
        let mut harness = Harness::<Export>::new(&settings).unwrap();
        for loss in [0.5, 0.3, f64::NAN, 0.6, 0.4, 0.4, 0.9] {
            harness.epoch_end(&[("val_loss", loss)]).unwrap();
            harness.resume().unwrap();
        }
        let kept: Vec<_> = harness.state().exports.iter().map(|entry| &entry.name).collect();
        assert_eq!(kept, ["model-1", "model-4"]);
    }

    #[test]
    fn waits_for_a_score_of_the_weights_that_it_exports() {
        let settings =
            [("monitor", "val_loss".into()), ("every_steps", 2.into()), ("id", "step".into())];
        let mut harness = Harness::<Export>::new(&settings).unwrap();
        harness.iteration_end(&[]).unwrap();
        assert!(harness.evaluation_end(&[("val_loss", 0.1)]).unwrap().is_empty());
        assert!(harness.iteration_end(&[]).unwrap().is_empty());
        harness.iteration_end(&[]).unwrap();
        harness.evaluation_end(&[("val_loss", 0.2)]).unwrap();
        let entry = &harness.state().exports[0];
        assert_eq!((entry.name.as_str(), entry.score), ("model-3", Some(0.2)));
    }
}
