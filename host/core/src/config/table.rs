//! Reads keys out of a config, with messages that say where a mistake is.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;

use super::{Place, json};
use crate::paths::read_bounded;
use crate::text::{self, printable, suggest};
use crate::{Error, IoContext, Map, Result, Value};

const MAX_FILE_BYTES: u64 = 16 << 20;

type Read<T> = Result<Option<T>, String>;

pub struct Table {
    entries: Map,
    /// The dotted path to this table, ending in a dot.
    prefix: String,
    /// What paths are relative to.
    pub base: PathBuf,
    /// The keys that have been asked for, which are the valid ones.
    known: Vec<&'static str>,
}

impl Table {
    pub fn read_file<T>(path: &Path, read: fn(&mut Self) -> Result<T, String>) -> Result<T> {
        let in_file = |problem: String| Error::Config(format!("{}: {problem}", path.display()));
        // If the file is missing, the error then shows in which folder it was looked for.
        let mut base = std::path::absolute(path).to("find", path)?;
        let bytes = read_bounded(&base, MAX_FILE_BYTES)?;
        let bytes = bytes.ok_or_else(|| in_file("a config is at most 16 MiB".into()))?;
        let text = text::decode(&bytes).map_err(in_file)?;
        // Classic Mac line ends are an error to TOML.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let is_json =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let parse =
            if is_json || text.trim_start().starts_with('{') { json::parse } else { parse_toml };
        base.pop();
        Self::root(parse(&text).map_err(in_file)?, base).read_all(read).map_err(in_file)
    }

    pub fn read_map<T>(
        entries: Map,
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T> {
        let base = std::env::current_dir().to("find", Path::new("the working directory"))?;
        Self::root(entries, base).read_all(read).map_err(Error::Config)
    }

    /// Whether `read` looks for this key in a table.
    pub fn asks_for<T>(key: &str, read: fn(&mut Self) -> Result<T, String>) -> bool {
        let mut empty = Self::root(Map::new(), PathBuf::new());
        read(&mut empty).is_ok() && empty.known.contains(&key)
    }

    fn root(entries: Map, base: PathBuf) -> Self {
        Self { entries, prefix: String::new(), base, known: Vec::new() }
    }

    /// Reads the table, and refuses any key that is left.
    pub fn read_all<T>(
        mut self,
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        let value = read(&mut self)?;
        match self.entries.keys().next() {
            Some(key) => Err(format!(
                "there is no key {}; {}",
                self.quote(key),
                suggest(key, self.known.clone())
            )),
            None => Ok(value),
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// The keys that nothing has taken.
    pub fn rest(&mut self) -> Result<Map, String> {
        match self.entries.iter().find(|(_, value)| nests_deeper(value, Value::MAX_DEPTH)) {
            Some((key, _)) => {
                Err(format!("{} nests more than {} deep", self.quote(key), Value::MAX_DEPTH))
            }
            None => Ok(std::mem::take(&mut self.entries)),
        }
    }

    pub fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.entries.shift_remove(key).filter(|value| *value != Value::Null)
    }

    pub fn table(&mut self, key: &'static str) -> Result<Self, String> {
        self.known.push(key);
        self.named_table(key)
    }

    /// A table whose key the user chose.
    pub fn named_table(&mut self, key: &str) -> Result<Self, String> {
        let entries = match self.entries.shift_remove(key).unwrap_or_default() {
            Value::Null => Map::new(),
            Value::Map(entries) => entries,
            other => return Err(self.wrong(key, "a table", &other)),
        };
        Ok(Self {
            prefix: format!("{}{key}.", self.prefix),
            ..Self::root(entries, self.base.clone())
        })
    }

    pub fn text(&mut self, key: &'static str) -> Read<String> {
        self.convert(key, "text that is not empty", |value| match value {
            Value::Text(text) if !text.is_empty() => Some(text.clone()),
            _ => None,
        })
    }

    pub fn path(&mut self, key: &'static str) -> Read<PathBuf> {
        let Some(path) = self.text(key)? else { return Ok(None) };
        resolve(&self.base, &path)
            .map(Some)
            .map_err(|problem| format!("{}: {problem}", self.quote(key)))
    }

    pub fn place(&mut self, key: &'static str) -> Read<Place> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let place = Place::parse(&self.base, &text);
        place.map(Some).map_err(|problem| format!("{}: {problem}", self.quote(key)))
    }

    pub fn flag(&mut self, key: &'static str) -> Read<bool> {
        self.convert(key, "true or false", |value| match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        })
    }

    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Read<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.convert(key, &format!("one of \"{}\"", words.join("\", \"")), |value| {
            choices.iter().find(|(word, _)| *value == Value::from(*word)).map(|(_, choice)| *choice)
        })
    }

    pub fn count(&mut self, key: &'static str) -> Read<u64> {
        self.convert(key, "a whole number, 0 or more", whole)
    }

    pub fn size(&mut self, key: &'static str) -> Read<u64> {
        self.convert(key, "a size, such as \"256MiB\"", |value| match value {
            Value::Text(text) => text.trim().parse().ok().map(|ByteSize(bytes)| bytes),
            number => whole(number),
        })
    }

    pub fn duration(&mut self, key: &'static str) -> Read<Duration> {
        self.convert(key, "a time from 1 ms to a year, such as \"2s\"", |value| {
            let duration = match value {
                Value::Text(text) => humantime::parse_duration(text).ok(),
                seconds => Duration::try_from_secs_f64(seconds.as_f64()?).ok(),
            };
            duration.filter(|duration| (1..=366 * 86_400_000).contains(&duration.as_millis()))
        })
    }

    /// A list of text. One item may stand alone.
    pub fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Read<Vec<T>> {
        let items = match self.take(key) {
            None => return Ok(None),
            Some(Value::List(items)) => items,
            Some(item) => vec![item],
        };
        let parse = |item: Value| match item {
            Value::Text(text) => {
                parse(&text).map_err(|problem| format!("{}: {problem}", self.quote(key)))
            }
            other => Err(self.wrong(key, "a list of text", &other)),
        };
        items.into_iter().map(parse).collect::<Result<_, _>>().map(Some)
    }

    pub fn quote(&self, key: &str) -> String {
        printable(&format!("`{}{key}`", self.prefix))
    }

    fn convert<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Read<T> {
        let Some(value) = self.take(key) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| self.wrong(key, expected, &value))
    }

    fn wrong(&self, key: &str, expected: &str, value: &Value) -> String {
        format!("{} must be {expected}, not {value}", self.quote(key))
    }
}

fn whole(value: &Value) -> Option<u64> {
    match *value {
        Value::Int(number) => number.try_into().ok(),
        Value::Unsigned(number) => Some(number),
        Value::Float(number) if number.fract() == 0.0 => (number as i128).try_into().ok(),
        _ => None,
    }
}

fn nests_deeper(value: &Value, most: usize) -> bool {
    match value {
        Value::List(items) => most == 0 || items.iter().any(|item| nests_deeper(item, most - 1)),
        Value::Map(entries) => {
            most == 0 || entries.values().any(|item| nests_deeper(item, most - 1))
        }
        _ => false,
    }
}

/// A path as the user typed it, made absolute.
pub fn resolve(base: &Path, path: &str) -> Result<PathBuf, String> {
    if path.contains("://") {
        return Err(format!("{} is a URL; give a local path", printable(path)));
    }
    let path = match Path::new(path).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().ok_or("there is no home folder for `~`")?.join(rest),
        Err(_) => base.join(path),
    };
    Ok(path.components().filter(|part| *part != Component::CurDir).collect())
}

pub fn parse_toml(text: &str) -> Result<Map, String> {
    text.parse().map(from_toml_table).map_err(|error: toml::de::Error| {
        let before = &text[..text.floor_char_boundary(error.span().map_or(0, |span| span.start))];
        printable(&format!(
            "invalid TOML on line {}: {}",
            before.split('\n').count(),
            error.message()
        ))
    })
}

fn from_toml_table(table: toml::Table) -> Map {
    table.into_iter().map(|(key, value)| (key, from_toml(value))).collect()
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => Value::List(items.into_iter().map(from_toml).collect()),
        toml::Value::Table(table) => from_toml_table(table).into(),
    }
}
