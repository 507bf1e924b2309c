//! A plugin's state as its author thinks of it, without what callbox adds to store it.

use callbox::{Map, PluginStatus, Value, printable};

use crate::text::{cut, number};

/// All else that the standard plugins keep is their bookkeeping.
const STANDARD_KEYS: [&str; 6] =
    ["best", "best_epoch", "best_step", "wait", "cooldown_left", "broken"];
/// What the Rust SDK's monitor and cadence keep in a plugin's state. The first key of each group
/// shows that the group is the SDK's, and not the author's.
const SDK_KEYS: [&[&str]; 2] = [
    &["seen_instead", "seen_epoch", "seen_step", "metric", "direction", "is_default"],
    &["due_step"],
];
const MAX_VALUE_CHARS: usize = 120;

/// `best = 0.5, recent = [1, 2]`
pub fn shown_state(PluginStatus { source, state, .. }: &PluginStatus) -> String {
    let is_standard = !source.contains(['.', '/']);
    let is_for_people = |(name, value): &(&String, &Value)| {
        if is_standard {
            let is_unset = *value == &Value::Null || *value == &Value::List(Vec::new());
            return STANDARD_KEYS.contains(&name.as_str()) && !is_unset;
        }
        let mut groups = SDK_KEYS.iter().filter(|keys| state.contains_key(keys[0]));
        !name.starts_with("__")
            && !matches!(tagged(value), Some(("deleted", _)))
            && !groups.any(|keys| keys.contains(&name.as_str()))
    };
    let entry = |(name, value): (&String, &Value)| {
        format!("{} = {}", printable(name), cut(&shown_value(value), MAX_VALUE_CHARS))
    };
    state.iter().filter(is_for_people).map(entry).collect::<Vec<_>>().join(", ")
}

pub fn shown_value(value: &Value) -> String {
    if let Some((tag, inner)) = tagged(value) {
        return shown_tagged(tag, inner);
    }
    match value {
        Value::Float(float) => number(*float),
        Value::Bytes(bytes) => format!("<{} bytes>", bytes.len()),
        Value::List(items) => format!("[{}]", joined(items.iter().map(shown_value))),
        Value::Map(entries) => {
            let entry = |(name, value): (&String, _)| {
                format!("{}: {}", printable(name), shown_value(value))
            };
            format!("{{{}}}", joined(entries.iter().map(entry)))
        }
        value => value.to_string(),
    }
}

/// A Python plugin stores what JSON has no form for as, say, `{"__tuple__": [1, 2]}`.
fn tagged(value: &Value) -> Option<(&str, &Value)> {
    let Value::Map(entries) = value else { return None };
    let (key, inner) = entries.first().filter(|_| entries.len() == 1)?;
    Some((key.strip_prefix("__")?.strip_suffix("__")?, inner))
}

fn shown_tagged(tag: &str, inner: &Value) -> String {
    let pair = |pair: &Value| match pair {
        Value::List(sides) => sides.iter().map(shown_value).collect::<Vec<_>>().join(": "),
        other => shown_value(other),
    };
    match (tag, inner) {
        ("tuple", Value::List(items)) => format!("({})", joined(items.iter().map(shown_value))),
        ("set" | "frozenset", Value::List(items)) => {
            format!("{{{}}}", joined(items.iter().map(shown_value)))
        }
        ("dict" | "OrderedDict" | "Counter", Value::List(pairs)) => {
            format!("{{{}}}", joined(pairs.iter().map(pair)))
        }
        ("deque", Value::List(parts)) if parts.len() == 2 => shown_value(&parts[0]),
        ("defaultdict", Value::List(parts)) if parts.len() == 2 => shown_value(&parts[1]),
        ("int", Value::Text(digits)) => printable(digits),
        ("same", Value::Text(name)) => format!("<also in {}>", printable(name)),
        ("name" | "global", Value::Text(name)) => {
            format!("<{}>", printable(name.split([':', '#']).nth(1).unwrap_or(name)))
        }
        ("ndarray" | "view", Value::Map(parts)) => {
            let shape = parts.get("shape").map(shown_value).unwrap_or_default();
            format!("<{} array {shape}>", text(parts, "dtype"))
        }
        ("file", Value::Map(parts)) => {
            let path = text(parts, "path") + &text(parts, "stream");
            format!("<file {}>", path.strip_prefix("/output/").unwrap_or(&path))
        }
        ("object", Value::Map(parts)) => shown_object(parts),
        _ => format!("<{}>", printable(tag)),
    }
}

/// `Meter(sum = 1.5, count = 3)`
fn shown_object(parts: &Map) -> String {
    if parts.contains_key("text") {
        return text(parts, "text");
    }
    // An object with slots has a pair of mappings for its state.
    let states = match parts.get("state").map(|state| (tagged(state), state)) {
        Some((Some(("tuple", Value::List(pair))), _)) => pair.iter().collect(),
        other => Vec::from_iter(other.map(|(_, state)| state)),
    };
    let fields = states.into_iter().filter(|state| tagged(state).is_none());
    let fields =
        fields.filter_map(|state| if let Value::Map(map) = state { Some(map) } else { None });
    let field =
        |(name, value): (&String, _)| format!("{} = {}", printable(name), shown_value(value));
    let contents = ["arguments", "items", "entries"].into_iter().filter_map(|key| parts.get(key));
    let contents =
        contents.flat_map(|list| if let Value::List(all) = list { &all[..] } else { &[] });
    let all = contents.map(shown_value).chain(fields.flatten().map(field));
    format!("{}({})", text(parts, "type"), joined(all))
}

fn text(parts: &Map, key: &str) -> String {
    if let Some(Value::Text(text)) = parts.get(key) { printable(text) } else { String::new() }
}

/// No more than will be shown, however long the list is.
fn joined(items: impl Iterator<Item = String>) -> String {
    items.take(MAX_VALUE_CHARS).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::shown_value;

    #[test]
    fn values_read_as_their_author_wrote_them() {
        let stored = r#"[{"__deque__": [[{"__tuple__": [1, {"$float": "Infinity"}]}], 5]},
            {"__defaultdict__": ["int", {"__dict__": [[1, "a"]]}]}, {"__Random__": []}, {"$bytes": "00"}]"#;
        let shown = shown_value(&serde_json::from_str(stored).unwrap());
        assert_eq!(shown, r#"[[(1, inf)], {1: "a"}, <Random>, <1 bytes>]"#);
    }
}
