//! The `guard` plugin.

mod healing;
mod rules;

use std::num::NonZeroU64;

use callbox_plugin::{
    Choice, Grant, Hook, Plugin, Result, Run, Settings, Setup, State, Tensor, bail, plugin,
};

use healing::Healing;
use rules::{Level, Stall};

const IMPORTANCE: &str = "feature_importance/weight/";

/// Warns of, or stops, a run that has gone wrong or over its budget.
#[derive(Settings)]
pub struct Guard {
    /// A metric that stops training if it is NaN or infinite, checked at every iteration.
    non_finite: Option<String>,
    /// A loss that may be at most `spike_factor` times the highest of its last 50 values.
    spike: Option<String>,
    /// More than 1.
    #[default(2.0)]
    spike_factor: f64,
    /// Stop once all attempts together have taken this many seconds.
    max_seconds: Option<f64>,
    /// Stop at this step.
    max_steps: Option<NonZeroU64>,
    /// What a spike and the three rules below do. "rollback" answers a spike or a non-finite value with the last good model, and warns of the rest.
    #[default(Action::Warn)]
    action: Action,
    /// After this many rollbacks, the next finding stops training.
    #[default(3)]
    max_rollbacks: u64,
    /// For rollbacks, the model is saved whenever a plugin asks for a checkpoint, and at least once in this many steps.
    #[default(NonZeroU64::new(1000).unwrap())]
    save_steps: NonZeroU64,
    /// A loss that must fall by `min_decrease` within every `window` evaluations.
    not_decreasing: Option<String>,
    /// As a share of the loss.
    #[default(0.001)]
    min_decrease: f64,
    /// In evaluations.
    #[default(NonZeroU64::new(10).unwrap())]
    window: NonZeroU64,
    /// A training loss and a validation loss, which may be `max_gap` above it.
    overfit: Option<Vec<String>>,
    /// As a share of the training loss.
    #[default(0.1)]
    max_gap: f64,
    /// This many features may have `max_share` of a booster's splits, checked every `window` rounds.
    dominant_features: Option<NonZeroU64>,
    /// As a share of all splits.
    #[default(0.8)]
    max_share: f64,
}

#[derive(Clone, Copy, PartialEq, Choice)]
enum Action {
    Warn,
    Stop,
    Rollback,
}

#[derive(Default, State)]
pub struct Findings {
    /// The rules that have been broken, each of which is reported once.
    broken: Vec<String>,
    /// The metrics named in the settings that have come in an evaluation.
    seen: Vec<String>,
    stall: Stall,
    /// The latest training loss, which may come in another evaluation than the validation loss.
    train_loss: Option<f64>,
    /// The metrics of `non_finite` and `spike`, once they have come with an iteration.
    finite_in_iterations: Option<String>,
    spike_in_iterations: Option<String>,
    level: Level,
    healing: Healing,
}

#[plugin]
impl Plugin for Guard {
    type State = Findings;

    const NEEDS: &[Grant] = &[Grant::Stop];

    fn configure(&mut self, setup: &Setup) -> Result {
        if self.overfit.as_ref().is_some_and(|pair| pair.len() != 2) {
            bail!("`overfit` takes two metrics, as in [\"loss\", \"val_loss\"]");
        }
        let mut numbers =
            [self.min_decrease, self.max_gap, self.max_share].into_iter().chain(self.max_seconds);
        if numbers.any(|number| number.is_nan() || number < 0.0) {
            bail!("`max_seconds`, `min_decrease`, `max_gap` and `max_share` must be 0 or more");
        }
        if self.spike_factor.is_nan() || self.spike_factor <= 1.0 {
            bail!("`spike_factor` must be more than 1");
        }
        let judges_losses = self.non_finite.is_some() || self.spike.is_some();
        if self.heals() {
            if !judges_losses || setup.boosting() {
                bail!(
                    "`action = \"rollback\"` needs `non_finite` or `spike`, and is not for boosting"
                );
            }
            setup.need(Grant::Models);
            setup.watch_event("callbox.checkpoint")?;
        }
        setup.subscribe(Hook::Event, self.heals().into());
        let every = match judges_losses || self.max_seconds.is_some() {
            true => 1,
            false => self.max_steps.map_or(0, u64::from),
        };
        setup.subscribe(Hook::IterationEnd, every);
        setup.subscribe(Hook::Tensors, self.dominant_features.is_some().into());
        Ok(())
    }

    fn train_begin(&self, findings: &mut Findings, run: &Run) -> Result {
        // Today's settings may name other metrics.
        findings.finite_in_iterations.take_if(|metric| self.non_finite.as_ref() != Some(metric));
        findings.spike_in_iterations.take_if(|metric| self.spike.as_ref() != Some(metric));
        self.check_budget(run)
    }

    fn iteration_end(&self, findings: &mut Findings, run: &Run) -> Result {
        let losses = findings.read_iteration(self, run);
        // This comes at every step, and most steps leave nothing to judge or to save.
        if self.heals() || losses[1].is_some() || losses[0].is_some_and(|loss| !loss.is_finite()) {
            let is_sound = self.judge(losses, run.step.saturating_sub(1), findings, run)?;
            let is_due = findings.healing.is_older_than(self.save_steps.get(), run);
            if self.heals() && is_sound && is_due {
                findings.healing.save_model(run)?;
            }
        }
        self.check_budget(run)
    }

    fn event(&self, findings: &mut Findings, run: &Run) -> Result {
        findings.healing.save_model(run)
    }

    fn evaluation_end(&self, findings: &mut Findings, run: &Run) -> Result {
        self.judge(findings.read_evaluation(self, run), run.step, findings, run)?;
        if let Some(metric) = &self.not_decreasing
            && let Some(loss) = findings.read(metric, run)
            && findings.stall.observe(loss, self.min_decrease, [run.epoch, run.step])
                >= self.window.get()
        {
            let finding = format!("{metric} has not fallen in {} evaluations", self.window);
            self.report("not_decreasing", &finding, findings, run)?;
        }
        if let Some([train, validation]) = self.overfit.as_deref() {
            findings.train_loss = findings.read(train, run).or(findings.train_loss);
            let losses = findings.train_loss.zip(findings.read(validation, run));
            if let Some(gap) = losses.map(rules::gap).filter(|&gap| gap > self.max_gap) {
                let finding = format!("{validation} is {:.0}% above {train}", gap * 100.0);
                self.report("overfit", &finding, findings, run)?;
            }
        }
        Ok(())
    }

    fn epoch_end(&self, findings: &mut Findings, run: &Run) -> Result {
        let is_open = !findings.broken.iter().any(|rule| rule == "dominant_features");
        if self.dominant_features.is_some() && is_open && (run.epoch + 1) % self.window == 0 {
            run.collect("feature_importance", 0)?;
        }
        self.check_budget(run)
    }

    fn tensors(&self, findings: &mut Findings, run: &Run, tensors: &[Tensor]) -> Result {
        let weight = |tensor| {
            let Tensor { name, values, .. }: &Tensor = tensor;
            name.strip_prefix(IMPORTANCE).zip(values.numbers().next())
        };
        let count = self.dominant_features.map_or(0, |count| count.get() as usize);
        match rules::dominant(tensors.iter().filter_map(weight).collect(), count) {
            Some((names, share)) if share > self.max_share => {
                let finding =
                    format!("{} have {:.0}% of the splits", names.join(", "), share * 100.0);
                self.report("dominant_features", &finding, findings, run)
            }
            _ => Ok(()),
        }
    }

    fn train_end(&self, findings: &mut Findings, run: &Run) -> Result {
        if self.heals() {
            findings.healing.finish(run)?;
        }
        let named = [&self.non_finite, &self.spike, &self.not_decreasing].into_iter().flatten();
        let named = named.chain(self.overfit.iter().flatten());
        let in_iterations =
            findings.finite_in_iterations.iter().chain(&findings.spike_in_iterations);
        let seen: Vec<_> = in_iterations.chain(&findings.seen).collect();
        for metric in named.filter(|metric| !seen.contains(metric)) {
            run.warn(&format!("there was no metric `{metric}`, so its rule was never checked"));
        }
        Ok(())
    }
}

impl Guard {
    fn heals(&self) -> bool {
        self.action == Action::Rollback
    }

    /// Applies `non_finite` and `spike` to their losses, which the weights of `step` have given.
    /// Returns whether both have held.
    fn judge(
        &self,
        [finite, spiking]: [Option<f64>; 2],
        step: u64,
        findings: &mut Findings,
        run: &Run,
    ) -> Result<bool> {
        if self.heals() && run.models.rolling_back()? {
            return Ok(false);
        }
        let losses = [self.non_finite.as_ref().zip(finite), self.spike.as_ref().zip(spiking)];
        let non_finite = losses.iter().flatten().find(|(_, value)| !value.is_finite());
        let finding = match (non_finite, losses[1]) {
            (Some((metric, value)), _) => Some(format!("{metric} is {value}")),
            (None, Some((metric, value))) => {
                let highest = findings.level.observe(value, self.spike_factor);
                let (value, highest) = (value as f32, highest.map(|highest| highest as f32));
                highest
                    .map(|highest| format!("{metric} has jumped to {value} from at most {highest}"))
            }
            (None, None) => None,
        };
        match &finding {
            Some(finding) if self.heals() => {
                findings.healing.roll_back(finding, self.max_rollbacks, run)?;
            }
            Some(finding) if non_finite.is_some() => run.abort(finding)?,
            Some(finding) => self.report("spike", finding, findings, run)?,
            None if self.heals() && finite.or(spiking).is_some() => {
                findings.healing.vouch_for(step, run)?;
            }
            None => {}
        }
        Ok(finding.is_none())
    }

    #[inline]
    fn check_budget(&self, run: &Run) -> Result {
        if let Some(steps) = self.max_steps.filter(|steps| run.step >= steps.get()) {
            run.stop(&format!("the budget of {steps} steps is spent"))
        } else if let Some(seconds) = self.max_seconds.filter(|&most| run.total_elapsed() >= most) {
            run.stop(&format!("the budget of {seconds} seconds is spent"))
        } else {
            Ok(())
        }
    }

    fn report(&self, rule: &str, finding: &str, findings: &mut Findings, run: &Run) -> Result {
        let is_new = !findings.broken.iter().any(|other| other == rule);
        findings.broken.extend(is_new.then(|| rule.into()));
        if self.action == Action::Stop {
            return run.stop(finding);
        }
        if is_new {
            run.warn(&format!("epoch {}: {finding}", run.epoch));
        }
        Ok(())
    }
}

impl Findings {
    /// The losses of `non_finite` and `spike` in an evaluation. One that also comes with iterations is
    /// an epoch's mean here: it is on another scale, and still holds what a rollback has mended.
    fn read_evaluation(&mut self, guard: &Guard, run: &Run) -> [Option<f64>; 2] {
        let finite = guard.non_finite.as_ref().and_then(|metric| self.read(metric, run));
        let spiking = guard.spike.as_ref().and_then(|metric| self.read(metric, run));
        [
            finite.filter(|_| !guard.heals() || self.finite_in_iterations.is_none()),
            spiking.filter(|_| self.spike_in_iterations.is_none()),
        ]
    }

    /// The same in an iteration.
    #[inline]
    fn read_iteration(&mut self, guard: &Guard, run: &Run) -> [Option<f64>; 2] {
        let read = |metric: &Option<String>, noted: &mut Option<String>| {
            let value = run.metric(metric.as_ref()?)?;
            if noted.is_none() {
                noted.clone_from(metric);
            }
            Some(value)
        };
        [
            read(&guard.non_finite, &mut self.finite_in_iterations),
            read(&guard.spike, &mut self.spike_in_iterations),
        ]
    }

    fn read(&mut self, metric: &String, run: &Run) -> Option<f64> {
        let value = run.metric(metric)?;
        if !self.seen.contains(metric) {
            self.seen.push(metric.clone());
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use callbox_plugin::testing::{Harness, Request};
    use callbox_plugin::{Form, Value};

    use super::Guard;

    fn healer(rule: &str) -> Harness<Guard> {
        let action = ("action", "rollback".into());
        Harness::new(&[(rule, "loss".into()), action, ("max_rollbacks", 1.into())]).unwrap()
    }

    fn step(guard: &mut Harness<Guard>, loss: f64) -> Vec<Request> {
        let requests = guard.iteration_end(&[("loss", loss)]).unwrap();
        guard.resume().unwrap();
        requests
    }

    #[test]
    fn goes_back_past_a_model_that_no_loss_has_vouched_for_and_then_gives_up() {
        let guard = &mut healer("non_finite");
        assert_eq!(step(guard, 1.0), [Request::SaveModel("step-1".into(), Form::Resumable)]);
        step(guard, 1.0);
        guard.event("callbox.checkpoint", Value::Null).unwrap();
        let back = [Request::RemoveModel("step-2".into()), Request::RollBack("step-1".into())];
        assert_eq!(step(guard, f64::NAN), back);
        assert_eq!(guard.epoch_end(&[("loss", f64::NAN)]).unwrap(), []);
        let spent = "loss is inf, and `max_rollbacks` (1) is spent";
        assert_eq!(step(guard, f64::INFINITY), [Request::Abort(spent.into())]);
    }

    #[test]
    fn a_spike_is_judged_against_the_highest_recent_loss() {
        for (usual, within, spike) in [(1.0, 1.9, 3.9), (-4.0, -2.0, 1.0)] {
            let guard = &mut healer("spike");
            (0..10).for_each(|_| drop(step(guard, usual)));
            assert_eq!(step(guard, within), []);
            assert_eq!(step(guard, spike), [Request::RollBack("step-1".into())]);
        }
    }
}
