//! Reads a recorded metrics log, as frameworks write it and as people save it again.

mod cell;
mod csv;
mod event;
mod events;
mod jsonl;
mod positions;
mod spelling;
mod tensorboard;
mod transformers;

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use callbox::{Config, History, Options};

pub(crate) use events::is_validation;
pub use events::{Event, Kind};

/// The numbers on one line of a log.
struct Row {
    place: Place,
    values: Vec<(String, f64)>,
}

/// Where a row is, for a message: "line 4".
#[derive(Clone, Copy)]
struct Place(&'static str, usize);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

/// Reads a log that is to be played to the plugins of `config`.
pub fn read(path: &Path, config: &Config, options: &Options) -> Result<Vec<Event>> {
    let mut warn = |warning| crate::warn(options, &format!("{}: {warning}", path.display()));
    let mut events = read_any(path, &mut warn).with_context(|| path.display().to_string())?;
    spelling::follow(&mut events, config);
    Ok(events)
}

fn read_any(path: &Path, warn: &mut dyn FnMut(String)) -> Result<Vec<Event>> {
    if path.ends_with(".callbox/metrics.jsonl") {
        return of_run(&path.with_file_name(".."), warn);
    } else if path.to_string_lossy().contains("://") || callbox::find_runs(path)? == [path] {
        return of_run(path, warn);
    } else if path.join(transformers::FILE).is_file() {
        return read_any(&path.join(transformers::FILE), warn);
    }
    let event_files = tensorboard::files(path)?;
    if !event_files.is_empty() {
        return events::from_rows(tensorboard::rows(&event_files, warn)?, warn);
    }
    ensure!(
        !path.is_dir(),
        "it is not the folder of a run, and has no {} or TensorBoard events",
        transformers::FILE
    );
    parse(&std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?, warn)
}

fn of_run(dir: &Path, warn: &mut dyn FnMut(String)) -> Result<Vec<Event>> {
    let History { positions, metrics, .. } = History::read(dir)?;
    let row = |(number, (epoch, step)): (usize, (u64, u64))| Row {
        place: Place("evaluation", number),
        values: vec![("epoch".into(), epoch as f64), ("step".into(), step as f64)],
    };
    let mut rows: Vec<_> = (1..).zip(positions).map(row).collect();
    for (name, series) in metrics.iter().filter(|(name, _)| *name != "epoch" && *name != "step") {
        series.iter().for_each(|(row, value)| rows[row].values.push((name.clone(), value)));
    }
    ensure!(!rows.is_empty(), "it is not the folder of a run that has reported metrics");
    events::from_rows(rows, warn)
}

pub fn parse(bytes: &[u8], warn: &mut dyn FnMut(String)) -> Result<Vec<Event>> {
    if tensorboard::is_event_data(bytes) {
        return events::from_rows(tensorboard::rows_of_bytes(bytes, warn)?, warn);
    }
    // A kill can cut a character in two, and a power cut can leave zeros.
    let bytes = match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    };
    let text = callbox::decode_text(bytes).map_err(|problem| anyhow!(problem))?;
    let text = text.trim_end_matches(['\0', '\x1a']).replace("\r\n", "\n").replace('\r', "\n");
    ensure!(!text.trim().is_empty(), "it is empty");
    let is_json = text.lines().take(10).any(|line| line.trim_start().starts_with('{'));
    let mut rows = match is_json {
        true if text.contains("\"log_history\"") => transformers::rows(&text, warn)?,
        true => jsonl::rows(&text, warn)?,
        false => csv::rows(&text, warn)?,
    };
    ensure!(!rows.is_empty(), "there are no rows of numbers");
    spelling::undo_capitals(&mut rows);
    events::from_rows(rows, warn)
}
