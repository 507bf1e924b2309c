//! A resume that checks itself. Where an earlier attempt trained past the checkpoint, this one
//! repeats that work, so it should report the same first loss and the same evaluations.

use std::collections::BTreeMap;

use callbox_core::text::printable;
use callbox_core::{Likeness, Position, Result, Verdict};
use callbox_store::folder::{Audit, AuditLine, Evaluation, Layout, RunFolder};

/// The relative differences that two runs on a GPU may show. The first loss comes from the very
/// same weights and batch, while evaluations come after rounding errors have added up.
const CLOSE_LOSS: f64 = 1e-3;
const CLOSE_EVALUATION: f64 = 1e-2;
/// A metric with one of these words in its name measures the machine, and not the model.
const MACHINE_WORDS: &str = "runtime time timestamp duration elapsed eta second seconds sec secs \
    ms throughput speed fps mfu flops tflops mem memory gpu cpu";

/// Records the first loss after each checkpoint, and compares a resume with the attempt before.
#[derive(Default)]
pub struct ResumeCheck {
    /// Rank 0's, until it has its verdict.
    comparison: Option<Comparison>,
    /// What the latest resume that could check itself found.
    verdict: Option<Verdict>,
    /// The number of the checkpoint whose first loss has been noted.
    first_loss_of: u64,
}

impl ResumeCheck {
    pub fn new(earlier: Option<Verdict>) -> Self {
        Self { verdict: earlier, ..Self::default() }
    }

    /// Begins to compare with what earlier attempts recorded after a checkpoint.
    pub fn compare_from(&mut self, layout: &Layout, checkpoint: u64, position: Position) -> Result {
        Comparison::read(layout, checkpoint, position).map(|read| self.comparison = read)
    }

    /// Whether no iteration has come since the newest checkpoint, or the resume from it.
    #[inline]
    pub fn wants_loss(&self, checkpoint: u64) -> bool {
        self.first_loss_of != checkpoint
    }

    #[cold]
    pub fn note_first_loss(
        &mut self,
        metrics: &[(&str, f64)],
        checkpoint: u64,
        position: Position,
        folder: &mut RunFolder,
    ) -> Result {
        self.first_loss_of = checkpoint;
        let loss = metrics.iter().find(|(name, _)| *name == "loss").map(|&(_, loss)| loss);
        self.note(folder, |comparison| comparison.note_first_loss(loss));
        if let Some(loss) = loss.filter(|_| folder.reporter.is_leader) {
            folder.audit(position, Audit::FirstLoss { checkpoint, loss: loss.into() })?;
        }
        Ok(())
    }

    pub fn note_evaluation(
        &mut self,
        metrics: &[(&str, f64)],
        position: Position,
        folder: &mut RunFolder,
    ) {
        self.note(folder, |comparison| comparison.note_evaluation(position, metrics));
    }

    /// Gives the verdict on what has been compared, if anything has.
    pub fn conclude(&mut self, folder: &mut RunFolder) {
        let Some(verdict) = self.comparison.take().and_then(Comparison::verdict) else { return };
        match verdict.likeness {
            Likeness::Diverged => folder.reporter.warn(&verdict.to_string()),
            _ => folder.reporter.progress(&verdict.to_string()),
        }
        folder.note_summary_stale();
        self.verdict = Some(verdict);
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    fn note(&mut self, folder: &mut RunFolder, note: impl FnOnce(&mut Comparison)) {
        let Some(comparison) = &mut self.comparison else { return };
        note(comparison);
        if comparison.is_done() {
            self.conclude(folder);
        }
    }
}

#[derive(Default)]
struct Comparison {
    first_loss: Option<f64>,
    /// The values still to be repeated, by epoch and step and then by metric.
    evaluations: BTreeMap<(u64, u64), BTreeMap<String, Vec<f64>>>,
    has_compared_loss: bool,
    compared_evaluations: u64,
    worst: Option<Difference>,
}

struct Difference {
    likeness: Likeness,
    relative: f64,
    text: String,
}

impl Comparison {
    /// What earlier attempts recorded after a checkpoint. `None` if there is nothing to compare.
    fn read(layout: &Layout, number: u64, position: Position) -> Result<Option<Self>> {
        let mut first_loss = None;
        for line in AuditLine::read_since(layout, number)? {
            match line.event {
                // After going back, a user means to change something.
                Audit::Rewind { .. } | Audit::Fork { .. } => first_loss = None,
                Audit::FirstLoss { checkpoint, loss } if checkpoint == number => {
                    first_loss = loss.as_f64()
                }
                _ => {}
            }
        }
        Ok(Self::new(first_loss, Evaluation::read_after(layout, position)?, position))
    }

    fn new(
        first_loss: Option<f64>,
        evaluations: Vec<Evaluation>,
        position: Position,
    ) -> Option<Self> {
        let mut check = Self { first_loss, ..Self::default() };
        for evaluation in evaluations.into_iter().filter(|evaluation| evaluation.is_after(position))
        {
            let at = evaluation.at();
            for (name, value) in
                evaluation.metrics.into_iter().filter(|(name, _)| !measures_the_machine(name))
            {
                check
                    .evaluations
                    .entry(at)
                    .or_default()
                    .entry(name)
                    .or_default()
                    .extend(value.as_f64());
            }
        }
        Some(check).filter(|check| !check.is_done())
    }

    /// For the first iteration, with its loss if it reports one.
    fn note_first_loss(&mut self, loss: Option<f64>) {
        if let (Some(then), Some(now)) = (self.first_loss.take(), loss) {
            self.has_compared_loss = true;
            self.compare("the first loss", &[then], now, CLOSE_LOSS);
        }
    }

    fn note_evaluation(&mut self, Position { epoch, step, .. }: Position, metrics: &[(&str, f64)]) {
        self.evaluations = self.evaluations.split_off(&(epoch, step));
        let Some(mut recorded) = self.evaluations.remove(&(epoch, step)) else { return };
        let count = recorded.len();
        for &(name, now) in metrics {
            if let Some(then) = recorded.remove(name) {
                let what = format!("{} in epoch {epoch} at step {step}", printable(name));
                self.compare(&what, &then, now, CLOSE_EVALUATION);
            }
        }
        self.compared_evaluations += u64::from(recorded.len() < count);
        // The rest may come in another evaluation at this step.
        if !recorded.is_empty() {
            self.evaluations.insert((epoch, step), recorded);
        }
    }

    /// Whether nothing more could change the verdict.
    fn is_done(&self) -> bool {
        let has_diverged =
            self.worst.as_ref().is_some_and(|worst| worst.likeness == Likeness::Diverged);
        has_diverged || (self.first_loss.is_none() && self.evaluations.is_empty())
    }

    /// `None` if nothing was repeated after all.
    fn verdict(self) -> Option<Verdict> {
        let Difference { likeness, text, .. } = self.worst?;
        let evaluations = match self.compared_evaluations {
            1 => "1 evaluation".into(),
            count => format!("{count} evaluations"),
        };
        let detail = match (likeness, self.has_compared_loss, self.compared_evaluations) {
            (Likeness::Identical, true, 0) => "it repeated the first loss".into(),
            (Likeness::Identical, true, _) => {
                format!("it repeated the first loss and {evaluations}")
            }
            (Likeness::Identical, false, _) => format!("it repeated {evaluations}"),
            _ => text,
        };
        Some(Verdict::new(likeness, detail))
    }

    /// A metric may have been reported twice at one step, so the nearest of `recorded` counts.
    fn compare(&mut self, what: &str, recorded: &[f64], now: f64, close: f64) {
        let distances = recorded.iter().map(|&then| (relative_difference(then, now), then));
        let Some((relative, then)) = distances.min_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        let likeness = match relative {
            0.0 => Likeness::Identical,
            _ if relative <= close => Likeness::Close,
            _ => Likeness::Diverged,
        };
        if self
            .worst
            .as_ref()
            .is_none_or(|worst| (likeness, relative) > (worst.likeness, worst.relative))
        {
            self.worst = Some(Difference {
                likeness,
                relative,
                text: format!("{what} was {then}, and is now {now}"),
            });
        }
    }
}

fn relative_difference(then: f64, now: f64) -> f64 {
    if then == now || (then.is_nan() && now.is_nan()) {
        return 0.0;
    }
    let relative = (then - now).abs() / then.abs().max(now.abs());
    if relative.is_nan() { f64::INFINITY } else { relative }
}

fn measures_the_machine(metric: &str) -> bool {
    let is_known =
        |word: &str| MACHINE_WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    metric.split(|c: char| !c.is_alphanumeric()).any(is_known)
}

#[cfg(test)]
mod tests {
    use super::Comparison;
    use callbox_core::{Likeness, Position, Verdict};
    use callbox_store::folder::Evaluation;

    fn at(step: u64) -> Position {
        let mut position = Position::default();
        (position.step, position.batch) = (step, step);
        position
    }

    /// Resumes at step 10 of an attempt that got to step 30.
    fn verdict(first_loss: f64, last: f64) -> Verdict {
        let evaluation = |step| Evaluation::new(at(step), &[("loss", 0.5), ("eval_runtime", 3.0)]);
        let mut check =
            Comparison::new(Some(2.0), [10, 20, 30].map(evaluation).into(), at(10)).unwrap();
        check.note_first_loss(Some(first_loss));
        for (step, loss) in [(20, 0.5), (30, last)] {
            if !check.is_done() {
                check.note_evaluation(at(step), &[("loss", loss), ("eval_runtime", 9.0)]);
            }
        }
        assert!(check.is_done());
        check.verdict().unwrap()
    }

    #[test]
    fn the_same_values_are_identical_whatever_the_clock_said() {
        let Verdict { likeness, detail, .. } = verdict(2.0, 0.5);
        assert_eq!(
            (likeness, &*detail),
            (Likeness::Identical, "it repeated the first loss and 2 evaluations")
        );
    }

    #[test]
    fn the_first_loss_is_held_to_a_tighter_bound() {
        assert_eq!(verdict(2.0001, 0.502).likeness, Likeness::Close);
        assert_eq!(verdict(2.008, 0.5).detail, "the first loss was 2, and is now 2.008");
        assert_eq!(verdict(2.008, 0.5).likeness, Likeness::Diverged);
        assert_eq!(verdict(2.0, f64::NAN).likeness, Likeness::Diverged);
    }

    #[test]
    fn an_attempt_that_ended_at_its_checkpoint_leaves_nothing_to_compare() {
        assert!(
            Comparison::new(None, vec![Evaluation::new(at(10), &[("loss", 1.0)])], at(10))
                .is_none()
        );
    }
}
