//! Reads SageMaker Debugger's `debughookconfig.json`.

use std::num::NonZeroU64;

use regex_lite::Regex;
use serde_json::Value as Json;

use crate::schedule::{INTERVAL, Schedule, all_collections};

type Parsed<T> = Result<T, String>;

/// The collections that hold the user's data. A pattern reaches them only by naming them.
const SAMPLES: [&str; 3] = ["predictions", "labels", "full_shap"];

#[derive(Default)]
pub struct Plan {
    pub schedules: Vec<Schedule>,
    /// The collections that the file names, and that have nothing in them here.
    pub empty: Vec<String>,
}

pub fn parse(bytes: &[u8]) -> Parsed<Plan> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let config: Json = serde_json::from_slice(bytes)
        .map_err(|error| format!("it is not JSON in UTF-8: {error}"))?;
    if !config.is_object() {
        return Err("it must hold a JSON object".into());
    }
    let hook = &config["HookParameters"];
    let base = with(Schedule::new(String::new(), INTERVAL), hook)?;
    let entries = match &config["CollectionConfigurations"] {
        Json::Null => &[][..],
        Json::Array(entries) => entries,
        _ => return Err("`CollectionConfigurations` must be a list".into()),
    };
    let mut plan = Plan::default();
    for entry in entries {
        let name =
            entry["CollectionName"].as_str().ok_or("a collection has no `CollectionName`")?;
        plan.add(name, with(base.clone(), &entry["CollectionParameters"])?);
    }
    for name in words(&hook["include_collections"]) {
        plan.add(&name, base.clone());
    }
    if words(&hook["save_all"]).iter().any(|flag| flag.eq_ignore_ascii_case("true")) {
        plan.add("all", base.clone());
    }
    if plan.schedules.is_empty() && plan.empty.is_empty() {
        plan.add("metrics", Schedule { patterns: Vec::new(), ..base.clone() });
        plan.add("default", base);
    }
    Ok(plan)
}

impl Plan {
    /// Any name that is not built in is the user's own, and holds what its patterns match.
    fn add(&mut self, name: &str, schedule: Schedule) {
        let is_named = |collection: &str| {
            schedule.patterns.iter().any(|pattern| pattern.as_str().contains(collection))
        };
        let collections: Vec<_> = match name {
            "all" => all_collections().collect(),
            "losses" => vec!["metrics"],
            "default" if schedule.patterns.is_empty() => vec!["metrics"],
            "weights" | "biases" => vec!["weight_statistics"],
            _ if all_collections().any(|known| known == name) => vec![name],
            _ if schedule.patterns.is_empty() => return self.empty.push(name.into()),
            _ => {
                all_collections().filter(|each| !SAMPLES.contains(each) || is_named(each)).collect()
            }
        };
        let scheduled = |each: &str| Schedule {
            collection: each.into(),
            is_named: each == name,
            ..schedule.clone()
        };
        self.schedules.extend(collections.into_iter().map(scheduled));
    }
}

fn with(mut schedule: Schedule, parameters: &Json) -> Parsed<Schedule> {
    if !parameters.is_object() && !parameters.is_null() {
        return Err(format!("parameters must be an object, not {parameters}"));
    }
    let number = |key| Ok::<_, String>(numbers(parameters, key)?.pop());
    let steps = numbers(parameters, "save_steps")?;
    if !steps.is_empty() {
        (schedule.steps, schedule.interval) = (steps, None);
    }
    if let Some(interval) = number("save_interval")? {
        schedule.interval = Some(NonZeroU64::new(interval).ok_or("`save_interval` cannot be 0")?);
    }
    schedule.span = number("start_step")?.unwrap_or(schedule.span.start)
        ..number("end_step")?.unwrap_or(schedule.span.end);
    let patterns = words(&parameters["include_regex"]);
    if !patterns.is_empty() {
        let compile = |pattern: &String| {
            Regex::new(pattern).map_err(|error| format!("`include_regex` {pattern}: {error}"))
        };
        schedule.patterns = patterns.iter().map(compile).collect::<Parsed<_>>()?;
    }
    Ok(schedule)
}

fn numbers(parameters: &Json, key: &str) -> Parsed<Vec<u64>> {
    let parse = |word: &String| {
        word.parse().map_err(|_| format!("`{key}` must be a whole number, not {word}"))
    };
    words(&parameters[key]).iter().map(parse).collect()
}

/// SageMaker gives every parameter as text, and a list as text with commas.
fn words(value: &Json) -> Vec<String> {
    match value {
        Json::Null => Vec::new(),
        Json::Array(items) => {
            items.iter().map(|item| item.as_str().map_or(item.to_string(), String::from)).collect()
        }
        Json::String(text) => text
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect(),
        other => vec![other.to_string()],
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_collection_overrides_the_hook() {
        let config = br#"{
            "HookParameters": {"save_interval": "4", "end_step": 9},
            "CollectionConfigurations": [
                {"CollectionName": "losses", "CollectionParameters": null},
                {"CollectionName": "trees", "CollectionParameters": {"save_steps": "1, 11"}}
            ]}"#;
        let schedules = parse(config).unwrap().schedules;
        let due = |index: usize| {
            (0..20).filter(|&step| schedules[index].is_due(step)).collect::<Vec<_>>()
        };
        assert_eq!((due(0), due(1)), (vec![0, 4, 8], vec![1, 11]));
    }
}
