//! Gives each row of a log an epoch and a step that are whole numbers, and never go down.

use anyhow::{Result, ensure};

use super::{Place, Row};

/// The names that trainers give the step. A log's step is the first of these that it has.
const STEP_NAMES: [&str; 3] = ["step", "global_step", "current_steps"];

/// A row's metrics, with as much of its position as the log gives.
pub struct Placed {
    pub epoch: Option<u64>,
    pub step: Option<u64>,
    pub metrics: Vec<(String, f64)>,
}

pub fn of(rows: Vec<Row>, warn: &mut dyn FnMut(String)) -> Result<Vec<Placed>> {
    let (mut epochs, mut steps) = (Counter::default(), Counter::default());
    let (mut kept, mut has_just_turned) = (Vec::<Placed>::new(), false);
    for (place, mut row) in take_counts(rows)? {
        ensure!(
            row.epoch.or(row.step).is_some() || epochs.last.or(steps.last).is_none(),
            "{place} has no epoch or step"
        );
        // Some logs count the steps within each epoch.
        if epochs.last.is_some() && row.epoch > epochs.last && steps.turn(row.step).is_some() {
            steps.restart();
        }
        let (epoch_turn, step_turn) = (epochs.turn(row.epoch), steps.turn(row.step));
        let turn = step_turn.or(epoch_turn);
        ensure!(
            turn.is_none() || !has_just_turned,
            "{place} goes back, as does the row before it; the log must be in the order of training"
        );
        has_just_turned = turn.is_some();
        if turn == Some(Turn::Restart) {
            warn(format!(
                "{place} starts counting again, as a second `fit` does, so the rows from there on \
                 are played after the earlier ones"
            ));
            epochs.restart();
            if step_turn.is_some() {
                steps.restart();
            }
        }
        (row.epoch, row.step) = (epochs.count(row.epoch), steps.count(row.step));
        if turn == Some(Turn::Back) {
            warn(format!(
                "{place} goes back, as after a resume, so the rows from there on take the place of \
                 the earlier attempt's"
            ));
            let count = |row: &Placed| if step_turn.is_some() { row.step } else { row.epoch };
            let stays = kept.iter().rposition(|it| count(it).is_some() && count(it) < count(&row));
            kept.truncate(stays.map_or(0, |last| last + 1));
            // A row without an epoch leaves it open which one the log has gone back to.
            epochs.last = epochs.last.filter(|_| row.epoch.is_some()).or(epochs.first);
        }
        kept.push(row);
    }
    Ok(kept)
}

/// The Trainer counts the epochs done, so both 0.5 and 1.0 are in epoch 0.
pub fn epoch_in_progress(done: f64) -> f64 {
    // A sum of fractions may be a hair above the whole number that it stands for.
    ((done - 1e-9).ceil() - 1.0).max(0.0)
}

/// Separates each row's epoch and step from its metrics, as the log counts them.
fn take_counts(rows: Vec<Row>) -> Result<Vec<(Place, Placed)>> {
    let column = |name: &'static str| {
        let values = rows.iter().flat_map(|row| &row.values);
        values.filter(move |(other, _)| other.eq_ignore_ascii_case(name)).map(|&(_, value)| value)
    };
    let step_name = STEP_NAMES.into_iter().find(|name| column(name).next().is_some());
    let has_fractions = column("epoch").any(|epoch| epoch.fract() > 0.0);
    let mut points: Vec<_> = column("epoch").collect();
    points.sort_by(f64::total_cmp);
    points.dedup();
    let take_row = |mut row: Row| {
        let mut epoch = take(&mut row, "epoch")?;
        let mut step = step_name.map(|name| take(&mut row, name)).transpose()?.flatten();
        if has_fractions && let Some(done) = epoch {
            epoch = Some(epoch_in_progress(done));
            // Without steps, only the fractions tell the points of one epoch apart.
            if step_name.is_none() {
                step = Some(points.partition_point(|&point| point <= done) as f64);
            }
        }
        let Row { place, values: metrics } = row;
        if let Some(step) = step {
            ensure!(step.fract() == 0.0, "{place}: the step is {step}, and must be a whole number");
        }
        let [epoch, step] = [epoch, step].map(|count| count.map(|count| count as u64));
        Ok((place, Placed { epoch, step, metrics }))
    };
    rows.into_iter().map(take_row).collect()
}

fn take(row: &mut Row, name: &str) -> Result<Option<f64>> {
    let Some(at) = row.values.iter().position(|(other, _)| other.eq_ignore_ascii_case(name)) else {
        return Ok(None);
    };
    let (place, (_, value)) = (row.place, row.values.remove(at));
    ensure!((0.0..9e15).contains(&value), "{place}: the {name} is {value}, and must be 0 or more");
    Ok(Some(value))
}

/// Follows the log's epochs or its steps, and counts on where the log starts again.
#[derive(Default)]
struct Counter {
    /// The first and the latest number, as the log has them.
    first: Option<u64>,
    last: Option<u64>,
    /// What earlier passes add to the log's numbers.
    offset: u64,
}

/// How a number is lower than the one before it.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// To a point after the beginning.
    Back,
    /// To the beginning.
    Restart,
}

impl Counter {
    fn turn(&self, number: Option<u64>) -> Option<Turn> {
        let turn = if number <= self.first { Turn::Restart } else { Turn::Back };
        (number.is_some() && number < self.last).then_some(turn)
    }

    fn restart(&mut self) {
        if let (Some(first), Some(last)) = (self.first.take(), self.last.take()) {
            // A log that counts from 0 has not yet counted its last epoch or step.
            self.offset = self.offset.saturating_add(last + u64::from(first == 0));
        }
    }

    fn count(&mut self, number: Option<u64>) -> Option<u64> {
        (self.first, self.last) = (self.first.or(number), number.or(self.last));
        Some(self.offset.saturating_add(number?))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Place, Row};

    /// Each row that is kept, as its line, epoch and step. NaN is an empty cell.
    fn place(names: &[&str], lines: &[&[f64]]) -> anyhow::Result<(String, usize)> {
        let row = |(line, cells): (usize, &&[f64])| {
            let names = names.iter().map(|&name| name.to_owned());
            let cells = names.zip(cells.iter().copied()).filter(|(_, cell)| !cell.is_nan());
            let values = cells.chain([("line".into(), line as f64)]).collect();
            Row { place: Place("line", line), values }
        };
        let mut warnings = 0;
        let rows = super::of(lines.iter().enumerate().map(row).collect(), &mut |_| warnings += 1)?;
        let show = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
        let shown = rows
            .iter()
            .map(|row| format!("{}:{}/{}", row.metrics[0].1, show(row.epoch), show(row.step)));
        Ok((shown.collect::<Vec<_>>().join(" "), warnings))
    }

    #[track_caller]
    fn check(names: &[&str], lines: &[&[f64]], expected: &str, warnings: usize) {
        assert_eq!(place(names, lines).unwrap(), (expected.into(), warnings));
    }

    #[test]
    fn fractions_count_the_epochs_done() {
        let lines: &[&[f64]] = &[&[0.5, 10.], &[1., 20.], &[1.5, 30.], &[0.1 * 3. / 0.1, 60.]];
        check(&["epoch", "current_steps"], lines, "0:0/10 1:0/20 2:1/30 3:2/60", 0);
        check(&["epoch"], &[&[0.5], &[0.5], &[1.], &[1.5]], "0:0/1 1:0/1 2:0/2 3:1/3", 0);
    }

    #[test]
    fn a_second_fit_follows_the_first() {
        check(&["epoch"], &[&[0.], &[1.], &[0.], &[1.]], "0:0/- 1:1/- 2:2/- 3:3/-", 1);
        check(&["epoch"], &[&[1.], &[2.], &[1.], &[2.]], "0:1/- 1:2/- 2:3/- 3:4/-", 1);
        let names = &["epoch", "step"];
        check(names, &[&[0., 5.], &[1., 10.], &[0., 15.]], "0:0/5 1:1/10 2:2/15", 1);
        check(names, &[&[0., 5.], &[0., 10.], &[0., 5.]], "0:0/5 1:0/10 2:1/15", 1);
        let sparse: &[&[f64]] = &[&[0., 0.], &[1., 9.], &[f64::NAN, 0.], &[0., 0.]];
        check(names, sparse, "0:0/0 1:1/9 2:-/10 3:2/10", 1);
    }

    #[test]
    fn a_resume_replaces_what_it_repeats() {
        check(&["epoch"], &[&[0.], &[1.], &[2.], &[1.], &[2.]], "0:0/- 3:1/- 4:2/-", 1);
        let lines: &[&[f64]] = &[&[0., 5.], &[0., 10.], &[1., 15.], &[f64::NAN, 10.], &[0., 10.]];
        check(&["epoch", "step"], lines, "0:0/5 3:-/10 4:0/10", 1);
        check(&["epoch"], &[&[0.4], &[0.8], &[1.2], &[0.8]], "0:0/1 3:0/2", 1);
    }

    #[test]
    fn steps_may_count_within_the_epoch() {
        let lines: &[&[f64]] = &[&[0., 0.], &[0., 1.], &[1., 0.], &[1., 1.], &[2., 0.]];
        check(&["epoch", "step"], lines, "0:0/0 1:0/1 2:1/2 3:1/3 4:2/4", 0);
    }

    #[test]
    fn a_log_that_is_out_of_order_is_refused() {
        let error = place(&["epoch"], &[&[2.], &[1.], &[0.]]).unwrap_err();
        assert!(error.to_string().starts_with("line 2 goes back, as does the row before it"));
    }
}
