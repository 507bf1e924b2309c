//! Reads a recorded metrics log, as frameworks write it and as people save it again.

mod cell;
mod csv;
mod events;
mod jsonl;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use callbox::{Level, Options};

pub use events::{Event, Kind};

/// The numbers on one line of a log.
struct Row {
    line: usize,
    values: Vec<(String, f64)>,
}

pub fn read(path: &Path, options: &Options) -> Result<Vec<Event>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut warn = |warning: String| {
        (options.report)(
            Level::Warning,
            &callbox::printable(&format!("{}: {warning}", path.display())),
        );
    };
    parse(&bytes, &mut warn).with_context(|| path.display().to_string())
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
