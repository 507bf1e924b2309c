//! The `log` plugin.

use std::num::NonZeroU64;

use callbox_plugin::{Grant, Plugin, Result, Run, Settings, Setup, State, Value, bail, plugin};

/// Prints evaluation metrics, and can keep them in a file.
#[derive(Settings)]
pub struct Log {
    /// Epochs from one printed line to the next.
    #[default(NonZeroU64::MIN)]
    every: NonZeroU64,
    /// Whether to print at all.
    #[default(true)]
    print: bool,
    /// A .csv or .jsonl file that gets every evaluation.
    file: Option<String>,
}

#[derive(Default, State)]
pub struct Written {
    /// What has been logged at the latest position, which a trainer may report twice.
    at: Vec<u64>,
    names: Vec<String>,
    /// The metrics in the header of the CSV file.
    columns: Vec<String>,
}

#[plugin]
impl Plugin for Log {
    type State = Written;

    fn configure(&mut self, setup: &Setup) -> Result {
        match &self.file {
            Some(file) if file.ends_with(".csv") || file.ends_with(".jsonl") => {
                setup.need(Grant::Files)
            }
            Some(file) => bail!("`file` must end in .csv or .jsonl, not be `{file}`"),
            None => {}
        }
        Ok(())
    }

    fn evaluation_end(&self, written: &mut Written, run: &Run) -> Result {
        let prints =
            self.print && (run.epoch % self.every == 0 || Some(run.epoch + 1) == run.epochs());
        if !prints && self.file.is_none() {
            return Ok(());
        }
        if written.at != [run.epoch, run.step] {
            (written.at, written.names) =
                (vec![run.epoch, run.step], vec!["epoch".into(), "step".into()]);
        }
        let mut metrics = run.metrics();
        metrics.retain(|(name, _)| !written.names.contains(name));
        if metrics.is_empty() {
            return Ok(());
        }
        written.names.extend(metrics.iter().map(|(name, _)| name.clone()));

        if prints {
            let shown: String =
                metrics.iter().map(|(name, value)| format!("  {name} {}", short(*value))).collect();
            match run.boosting() {
                true => run.info(&format!("round {}{shown}", run.epoch)),
                false => run.info(&format!("epoch {}, step {}{shown}", run.epoch, run.step)),
            }
        }
        match &self.file {
            Some(file) if file.ends_with(".csv") => {
                append_csv(file, &mut written.columns, &metrics, run)
            }
            Some(file) => {
                let position =
                    [("epoch".into(), run.epoch.into()), ("step".into(), run.step.into())];
                let values = metrics.into_iter().map(|(name, value)| (name, value.into()));
                run.files.append(
                    file,
                    Value::Map(position.into_iter().chain(values).collect()).to_json() + "\n",
                )
            }
            None => Ok(()),
        }
    }
}

fn short(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        format!("{value:.5}")
    } else {
        format!("{value:.3e}")
    }
}

fn append_csv(
    file: &str,
    columns: &mut Vec<String>,
    metrics: &[(String, f64)],
    run: &Run,
) -> Result {
    // The file may have been renamed, or removed, since the last row.
    if columns.is_empty() || !run.files.exists(file)? {
        columns.clear();
    }
    let before = columns.len();
    for (name, _) in metrics {
        if !columns.contains(name) {
            columns.push(name.clone());
        }
    }
    if columns.len() > before {
        // A metric that comes late, as validation may, widens the rows that are there.
        let header: String = columns.iter().map(|name| format!(",{}", cell(name))).collect();
        let old = if before == 0 { Vec::new() } else { run.files.read(file)? };
        let padding = ",".repeat(columns.len() - before);
        let rows: String = String::from_utf8_lossy(&old)
            .lines()
            .skip(1)
            .map(|row| format!("{row}{padding}\n"))
            .collect();
        run.files.publish(file, format!("epoch,step{header}\n{rows}"))?;
    }
    let value = |column: &String| match metrics.iter().find(|(name, _)| name == column) {
        Some((_, value)) => format!(",{value:?}"),
        None => ",".into(),
    };
    run.files.append(
        file,
        format!("{},{}{}\n", run.epoch, run.step, columns.iter().map(value).collect::<String>()),
    )
}

/// A name as text, where a spreadsheet might take it for a formula.
fn cell(name: &str) -> String {
    let name = name.replace(char::is_control, " ");
    let guard = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if name.contains([',', ';', '"']) {
        format!("\"{guard}{}\"", name.replace('"', "\"\""))
    } else {
        format!("{guard}{name}")
    }
}
