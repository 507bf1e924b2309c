//! Settings, hyperparameters and state, and their form as JSON.

use std::cell::Cell;
use std::fmt;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value as Json, json};

use crate::text::hex;

/// Named values, in the order given.
pub type Map = IndexMap<String, Value>;

/// A setting, a hyperparameter or a piece of plugin state.
///
/// It serializes as strict JSON without loss. Bytes are `{"$bytes": "<hex>"}`, a float that JSON
/// lacks is `{"$float": "NaN"}` or the like, and a key that starts with `$`, other than
/// `$array`, gains another.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// Only for numbers above `i64::MAX`.
    Unsigned(u64),
    Float(f64),
    Text(String),
    /// Cloning them copies nothing.
    Bytes(Bytes),
    List(Vec<Value>),
    Map(Map),
}

impl Value {
    /// How deep lists and maps may nest.
    pub const MAX_DEPTH: usize = 32;

    /// Any number, as a float.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Unsigned(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Text, if it is that.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// An entry of a map.
    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Map(entries) = self { entries.get(key) } else { None }
    }

    /// A list of whole numbers that are not negative, such as a shape.
    #[doc(hidden)]
    pub fn as_lengths(&self) -> Option<Vec<u64>> {
        let Self::List(items) = self else { return None };
        let length = |item: &Self| if let Self::Int(n) = *item { n.try_into().ok() } else { None };
        items.iter().map(length).collect()
    }

    /// The size that it counts for against a limit.
    #[doc(hidden)]
    pub fn footprint(&self) -> usize {
        let entry = |(key, value): (&String, &Self)| 32 + key.len() + value.footprint();
        32 + match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(items) => items.iter().map(Self::footprint).sum(),
            Self::Map(entries) => entries.iter().map(entry).sum(),
            _ => 0,
        }
    }

    fn to_json(&self) -> Json {
        self.to_json_beside(&mut |_| None)
    }

    /// Its JSON, for a channel that can carry bytes beside that. `attach` gets each
    /// [`Value::Bytes`], and may give the number that stands for it in `{"$bytes": number}`.
    #[doc(hidden)]
    pub fn to_json_beside(&self, attach: &mut dyn FnMut(&Self) -> Option<usize>) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => json!(flag),
            Self::Int(number) => json!(number),
            Self::Unsigned(number) => json!(number),
            Self::Float(number) if number.is_finite() => json!(number),
            Self::Float(number) => json!({ "$float": spell(*number) }),
            Self::Text(text) => json!(text),
            Self::Bytes(bytes) => match attach(self) {
                Some(number) => json!({ "$bytes": number }),
                None => json!({ "$bytes": hex(bytes) }),
            },
            Self::List(items) => items.iter().map(|item| item.to_json_beside(attach)).collect(),
            Self::Map(entries) => {
                let escape = |key: &str| {
                    if key.starts_with('$') && key != "$array" {
                        format!("${key}")
                    } else {
                        key.into()
                    }
                };
                entries
                    .iter()
                    .map(|(key, value)| (escape(key), value.to_json_beside(attach)))
                    .collect()
            }
        }
    }

    fn from_json(json: Json) -> Self {
        Self::from_json_beside(json, &mut |_| None)
    }

    /// The reverse of [`Value::to_json_beside`]. `attached` gives the bytes that have a number.
    #[doc(hidden)]
    pub fn from_json_beside(json: Json, attached: &mut dyn FnMut(u64) -> Option<Self>) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(number), _) => Self::Int(number),
                (_, Some(number)) => Self::Unsigned(number),
                _ => Self::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => Self::Text(text),
            Json::Array(items) => Self::List(
                items.into_iter().map(|item| Self::from_json_beside(item, attached)).collect(),
            ),
            Json::Object(entries) => Self::tagged(&entries, attached).unwrap_or_else(|| {
                let unescape =
                    |key: String| if key.starts_with("$$") { key[1..].into() } else { key };
                Self::Map(
                    entries
                        .into_iter()
                        .map(|(key, json)| (unescape(key), Self::from_json_beside(json, attached)))
                        .collect(),
                )
            }),
        }
    }

    fn tagged(
        entries: &serde_json::Map<String, Json>,
        attached: &mut dyn FnMut(u64) -> Option<Self>,
    ) -> Option<Self> {
        let (tag, text) = entries.iter().next().filter(|_| entries.len() == 1)?;
        if let ("$bytes", Some(number)) = (tag.as_str(), text.as_u64()) {
            return attached(number);
        }
        let text = text.as_str()?;
        match tag.as_str() {
            "$float" => match text.strip_prefix("NaN:") {
                Some(bits) => u64::from_str_radix(bits, 16).map(f64::from_bits).ok(),
                None => text.parse().ok(),
            }
            .map(Self::Float),
            "$bytes" => {
                let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
                (0..text.len()).step_by(2).map(byte).collect::<Option<_>>().map(Self::Bytes)
            }
            _ => None,
        }
    }
}

fn spell(number: f64) -> String {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.to_bits() == f64::NAN.to_bits() => "NaN".into(),
        _ => format!("NaN:{:016x}", number.to_bits()),
    }
}

/// Floats are equal when their bits are, so a NaN equals itself.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Unsigned(a), Self::Unsigned(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            _ => false,
        }
    }
}

/// On one line, and safe for a terminal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(number) if !number.is_finite() => number.fmt(f),
            _ => f.write_str(&crate::text::printable(&self.to_json().to_string())),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.to_json().serialize(serializer)
        } else {
            Tagged::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return Json::deserialize(deserializer).map(Self::from_json);
        }
        // A binary format has no limit of its own on nesting, so its sender could overflow the
        // stack. The limit leaves room for the host to wrap a plugin's deepest value.
        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
        let depth = DEPTH.get();
        if depth > Self::MAX_DEPTH + 4 {
            return Err(D::Error::custom("a value nests too deep"));
        }
        DEPTH.set(depth + 1);
        let value = Tagged::deserialize(deserializer);
        DEPTH.set(depth);
        value
    }
}

/// A value in a binary format, which does not say of itself what type comes next.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Value")]
enum Tagged {
    Null,
    Bool(bool),
    Int(i64),
    Unsigned(u64),
    Float(f64),
    Text(String),
    Bytes(#[serde(with = "super::bytes::attached")] Bytes),
    List(Vec<Value>),
    Map(Map),
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        number.try_into().map_or(Self::Unsigned(number), Self::Int)
    }
}

macro_rules! values_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

values_from!(bool => Bool, i32 => Int, i64 => Int, f64 => Float, &str => Text, String => Text, Map => Map);

/// Readable JSON, ending in a newline.
pub fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    let mut json =
        serde_json::to_vec_pretty(value).expect("stored types have text keys and UTF-8 paths");
    json.push(b'\n');
    json
}

#[cfg(test)]
mod tests {
    use super::{Map, Value};

    #[test]
    fn json_keeps_every_value_bit_for_bit() {
        let floats =
            [1.0, -0.0, 0.1 + 0.2, 5e-324, f64::MAX, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
        let lookalike = Map::from([("$float".into(), "NaN".into())]);
        let mut items = vec![
            1.into(),
            u64::MAX.into(),
            true.into(),
            Value::Bytes(vec![0, 255].into()),
            lookalike.into(),
        ];
        items.extend(floats.map(Value::Float));
        let value = Value::List(items);
        let json = serde_json::to_string(&value).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value, "{json}");
    }
}
