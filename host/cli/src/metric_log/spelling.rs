//! The letter case of a log's names, which people change when they tidy up a table.

use callbox::{Config, Value};

use super::{Event, Row};

/// Every trainer writes these in lower case.
const USUAL_NAMES: [&str; 6] = ["epoch", "step", "loss", "train_loss", "val_loss", "eval_loss"];

/// Puts the usual names back in lower case, and all names if the whole header is in capitals.
pub fn undo_capitals(rows: &mut [Row]) {
    let is_usual = |name: &str| USUAL_NAMES.iter().any(|usual| usual.eq_ignore_ascii_case(name));
    let names = || rows.iter().flat_map(|row| &row.values).map(|(name, _)| name);
    let is_retyped = names().any(|name| is_usual(name))
        && names().all(|name| name.starts_with(char::is_uppercase));
    for (name, _) in rows.iter_mut().flat_map(|row| &mut row.values) {
        if is_retyped || is_usual(name) {
            *name = name.to_lowercase();
        }
    }
}

/// Spells each metric as a config does, if the config names it only in another letter case.
pub fn follow(events: &mut [Event], config: &Config) {
    let settings = config.plugins.iter().flat_map(|plugin| plugin.settings.values());
    let named: Vec<_> = settings.flat_map(texts).collect();
    for (name, _) in events.iter_mut().flat_map(|event| &mut event.metrics) {
        let spelling = named.iter().find(|other| other.eq_ignore_ascii_case(name));
        if let Some(&spelling) = spelling.filter(|_| !named.contains(&name.as_str())) {
            *name = spelling.into();
        }
    }
}

fn texts(setting: &Value) -> Vec<&str> {
    match setting {
        Value::Text(text) => vec![text],
        Value::List(items) => items.iter().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}
