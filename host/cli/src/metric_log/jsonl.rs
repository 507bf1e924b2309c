//! JSON Lines: an object a line.

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::Row;
use super::cell::Cell;

pub fn rows(text: &str, warn: &mut dyn FnMut(String)) -> Result<Vec<Row>> {
    let (mut rows, mut skipped) = (Vec::new(), Vec::<String>::new());
    for (line, source) in (1..).zip(text.split_inclusive('\n')) {
        let trimmed = source.trim();
        // A title may stand above the first row.
        if trimmed.is_empty() || (rows.is_empty() && !trimmed.starts_with(['{', '['])) {
            continue;
        }
        let object: Map<String, Value> = match serde_json::from_str(&quote_bare_words(trimmed)) {
            Ok(object) => object,
            Err(_) if !source.ends_with('\n') => {
                warn(format!("line {line} is cut short, and is skipped"));
                break;
            }
            Err(error) => {
                let problem = error.to_string();
                bail!(
                    "line {line} is not one JSON object: {}",
                    problem.split(" at line").next().unwrap_or_default()
                );
            }
        };
        let mut values = Vec::new();
        for (name, value) in object {
            let cell = match &value {
                Value::Number(number) => Cell::Number(number.as_f64().unwrap_or(f64::NAN), None),
                Value::Null => Cell::Missing,
                Value::String(text) => Cell::parse(text),
                _ => Cell::Text,
            };
            match cell {
                Cell::Number(_, Some(',')) => {
                    bail!("line {line}: `{name}` is {value}; write it as a JSON number")
                }
                Cell::Number(number, _) => values.push((name.trim().into(), number)),
                Cell::Text if !skipped.contains(&name) => {
                    warn(format!(
                        "line {line}: `{name}` is not a number, and is skipped wherever it is not"
                    ));
                    skipped.push(name);
                }
                _ => {}
            }
        }
        rows.push(Row { line, values });
    }
    Ok(rows)
}

/// Python writes `NaN` and `Infinity` bare, which is not JSON.
fn quote_bare_words(line: &str) -> String {
    let (mut quoted, mut rest) = (String::new(), line);
    while let Some(first) = rest.chars().next() {
        let len = if first == '"' {
            let mut is_escaped = false;
            let end = rest[1..].find(|c| {
                let was_escaped = is_escaped;
                is_escaped = c == '\\' && !was_escaped;
                c == '"' && !was_escaped
            });
            end.map_or(rest.len(), |end| end + 2)
        } else {
            rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c))
                .unwrap_or(rest.len())
        };
        let token;
        (token, rest) = rest.split_at(len.max(first.len_utf8()));
        match token.parse::<f64>() {
            Ok(number) if !number.is_finite() => quoted.extend(["\"", token, "\""]),
            _ => quoted.push_str(token),
        }
    }
    quoted
}
