use std::fs;

use callbox_core::Position;

use super::{Evaluation, Layout, MetricLog, MetricWriter};

/// Long enough that some hundred rows fill a stretch.
fn long_name() -> String {
    "é\"".repeat(700)
}

/// A log of attempts that repeat steps, stay at a step, and go back by a little or by a lot. Returns
/// the step and the loss of the rows that stand.
fn write_log(layout: &Layout, seed: u64, rows: usize) -> Vec<(u64, f64)> {
    let (mut random, mut writer) = (fastrand::Rng::with_seed(seed), MetricWriter::default());
    let (mut at, mut standing, name) = (Position::default(), Vec::new(), long_name());
    for _ in 0..rows {
        at.step += random.u64(0..2);
        if random.u32(0..400) == 0 {
            at.step -= random.u64(0..=at.step / 2);
            writer = MetricWriter::default();
        }
        let loss = if random.u8(0..50) == 0 { f64::NAN } else { random.f64() };
        writer.append(layout, &Evaluation::new(at, &[("loss", loss), (&name, 1.0)])).unwrap();
        standing.retain(|&(step, _)| step <= at.step);
        standing.push((at.step, loss));
    }
    standing
}

fn check(layout: &Layout, standing: &[(u64, f64)]) {
    let (log, mut read) = (MetricLog::open(layout, None).unwrap(), Vec::new());
    log.visit(|_| true, |row, _| read.push((row.step, row.metrics().next().unwrap().1))).unwrap();
    assert_eq!(format!("{read:?}"), format!("{standing:?}"));

    let last_at_each_step = standing.chunk_by(|a, b| a.0 == b.0).map(|same| same[same.len() - 1]);
    let mut sorted: Vec<_> = last_at_each_step.filter(|(_, loss)| !loss.is_nan()).collect();
    sorted.sort_by(|a, b| a.1.total_cmp(&b.1));
    let digest = log.digest().unwrap();
    let (lowest, highest) = (digest.metrics["loss"].lowest(), digest.metrics["loss"].highest());
    assert_eq!((lowest.step, lowest.value), sorted[0]);
    assert_eq!((highest.step, highest.value), sorted[sorted.len() - 1]);
    assert_eq!(digest.last.step, standing[standing.len() - 1].0);
    assert_eq!(digest.metrics[&long_name()].lowest().step, standing[0].0, "the first of equals");
}

#[test]
fn the_log_reads_the_same_with_its_index_and_without() {
    for seed in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::new(folder.path().into());
        let standing = write_log(&layout, seed, 1500);
        check(&layout, &standing);
        fs::remove_file(layout.metric_index()).unwrap();
        check(&layout, &standing);
    }
}

#[test]
fn the_index_of_another_log_is_passed_over_and_then_added_to() {
    let folder = tempfile::tempdir().unwrap();
    let layout = Layout::new(folder.path().into());
    write_log(&layout, 0, 1000);
    fs::remove_file(layout.metrics()).unwrap();
    let standing = write_log(&layout, 1, 1500);
    check(&layout, &standing);

    // A reader that trusts the index does not see a row that is damaged in the middle of a stretch.
    let digest = || format!("{:?}", MetricLog::open(&layout, None).unwrap().digest());
    let (before, text) = (digest(), fs::read_to_string(layout.metrics()).unwrap());
    fs::write(layout.metrics(), text.replacen("loss", "lost", 1)).unwrap();
    assert_eq!(digest(), before);
}
