//! The `log_history` in the `trainer_state.json` of a Transformers checkpoint.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::jsonl::{numbers, quote_bare_words};
use super::positions::epoch_in_progress;
use super::{Place, Row};

pub const FILE: &str = "trainer_state.json";

/// These differ from run to run, and the adapter does not pass them to plugins either.
const TIMINGS: [&str; 4] = ["_runtime", "_per_second", "_preparation_time", "_compilation_time"];

pub fn rows(text: &str, warn: &mut dyn FnMut(String)) -> Result<Vec<Row>> {
    #[derive(Deserialize)]
    struct State {
        log_history: Vec<Map<String, Value>>,
    }
    let state: State = serde_json::from_str(&quote_bare_words(text))
        .with_context(|| format!("it is not a whole {FILE}"))?;
    let (mut rows, mut skipped, mut ended_at) = (Vec::new(), Vec::new(), None);
    for (number, entry) in (1..).zip(state.log_history) {
        // Training ends with a summary. An evaluation after it may be of the best model.
        let step = entry.get("step").cloned();
        if entry.contains_key("train_runtime") {
            ended_at = Some(step);
        } else if ended_at != Some(step) {
            let place = Place("entry", number);
            let mut row = Row { place, values: numbers(entry, place, &mut skipped, warn)? };
            adapt(&mut row);
            rows.push(row);
        }
    }
    Ok(rows)
}

/// Makes a row of the Trainer's what plugins get under it.
pub fn adapt(row: &mut Row) {
    row.values.retain(|(name, _)| !TIMINGS.iter().any(|timing| name.ends_with(timing)));
    for (_, epoch) in row.values.iter_mut().filter(|(name, _)| name == "epoch") {
        *epoch = epoch_in_progress(*epoch);
    }
}
