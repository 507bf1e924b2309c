//! Reads a recorded metrics log, as frameworks write it and as people save it again.

mod cell;
mod csv;
mod events;
mod jsonl;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use callbox::{Evaluation, History, Level, Options};

pub use events::{Event, Kind};

/// The numbers on one line of a log.
struct Row {
    line: usize,
    values: Vec<(String, f64)>,
}

pub fn read(path: &Path, options: &Options) -> Result<Vec<Event>> {
    let mut warn = |warning: String| {
        (options.report)(
            Level::Warning,
            &callbox::printable(&format!("{}: {warning}", path.display())),
        );
    };
    let events = if path.is_dir() {
        of_run(path, &mut warn)
    } else if path.ends_with(".callbox/metrics.jsonl") {
        of_run(&path.with_file_name(".."), &mut warn)
    } else {
        let bytes = std::fs::read(path);
        parse(&bytes.with_context(|| format!("cannot read {}", path.display()))?, &mut warn)
    };
    events.with_context(|| path.display().to_string())
}

fn of_run(dir: &Path, warn: &mut dyn FnMut(String)) -> Result<Vec<Event>> {
    let row = |(line, Evaluation { epoch, step, metrics, .. })| {
        let position = [("epoch".into(), epoch as f64), ("step".into(), step as f64)];
        let metrics = metrics
            .into_iter()
            .filter(|(name, _)| name != "epoch" && name != "step")
            .filter_map(|(name, value)| Some((name, value.as_f64()?)));
        Row { line, values: position.into_iter().chain(metrics).collect() }
    };
    let rows: Vec<_> = (1..).zip(History::read(dir)?.evaluations).map(row).collect();
    ensure!(!rows.is_empty(), "it is not the folder of a run that has reported metrics");
    events::from_rows(rows, warn)
}

pub fn parse(bytes: &[u8], warn: &mut dyn FnMut(String)) -> Result<Vec<Event>> {
    // A kill can cut a character in two, and a power cut can leave zeros.
    let bytes = match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    };
    let text = callbox::decode_text(bytes).map_err(|problem| anyhow!(problem))?;
    let text = text.trim_end_matches(['\0', '\x1a']).replace("\r\n", "\n").replace('\r', "\n");
    ensure!(!text.trim().is_empty(), "it is empty");
    let is_json = text.lines().take(10).any(|line| line.trim_start().starts_with('{'));
    let rows = if is_json { jsonl::rows(&text, warn)? } else { csv::rows(&text, warn)? };
    ensure!(!rows.is_empty(), "there are no rows of numbers");
    events::from_rows(rows, warn)
}
