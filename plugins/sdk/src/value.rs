//! Values as they cross the sandbox's wall.

use std::fmt;

use crate::bindings::callbox::plugin::types::Part;

/// A setting, a hyperparameter or a piece of state.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Null,
    Bool(bool),
    /// Anything that fits an `i64` or a `u64`.
    Integer(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
}

impl Value {
    /// Strict JSON on one line. A float that JSON lacks becomes `"NaN"`, `"Infinity"` or
    /// `"-Infinity"`, and bytes become a list of numbers.
    pub fn to_json(&self) -> String {
        fn join(parts: impl Iterator<Item = String>) -> String {
            parts.collect::<Vec<_>>().join(", ")
        }
        match self {
            Self::Null => "null".into(),
            Self::Bool(_) | Self::Integer(_) => self.to_string(),
            Self::Float(number) if number.is_finite() => format!("{number:?}"),
            Self::Float(number) => quote(&number.to_string().replace("inf", "Infinity")),
            Self::Text(text) => quote(text),
            Self::Bytes(bytes) => format!("[{}]", join(bytes.iter().map(u8::to_string))),
            Self::List(items) => format!("[{}]", join(items.iter().map(Self::to_json))),
            Self::Map(entries) => {
                let entry =
                    |(key, value): &(String, Self)| format!("{}: {}", quote(key), value.to_json());
                format!("{{{}}}", join(entries.iter().map(entry)))
            }
        }
    }

    /// An entry of a table.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    pub(crate) fn flatten(&self) -> Vec<Part> {
        let mut parts = Vec::new();
        self.push_parts(&mut parts);
        parts
    }

    fn push_parts(&self, parts: &mut Vec<Part>) {
        match self {
            Self::Null => parts.push(Part::Null),
            Self::Bool(flag) => parts.push(Part::Boolean(*flag)),
            Self::Integer(number) => parts.push(match i64::try_from(*number) {
                Ok(number) => Part::Integer(number),
                Err(_) => Part::Unsigned(u64::try_from(*number).expect("integers fit 64 bits")),
            }),
            Self::Float(number) => parts.push(Part::Real(*number)),
            Self::Text(text) => parts.push(Part::Text(text.clone())),
            Self::Bytes(bytes) => parts.push(Part::Bytes(bytes.clone())),
            Self::List(items) => {
                parts.push(Part::Sequence(items.len() as u32));
                items.iter().for_each(|item| item.push_parts(parts));
            }
            Self::Map(entries) => {
                parts.push(Part::Mapping(entries.len() as u32));
                for (key, value) in entries {
                    parts.push(Part::Text(key.clone()));
                    value.push_parts(parts);
                }
            }
        }
    }

    pub(crate) fn assemble(parts: Vec<Part>) -> Self {
        Self::take(&mut parts.into_iter())
    }

    fn take(parts: &mut std::vec::IntoIter<Part>) -> Self {
        match parts.next() {
            None | Some(Part::Null) => Self::Null,
            Some(Part::Boolean(flag)) => Self::Bool(flag),
            Some(Part::Integer(number)) => Self::Integer(number.into()),
            Some(Part::Unsigned(number)) => Self::Integer(number.into()),
            Some(Part::Real(number)) => Self::Float(number),
            Some(Part::Text(text)) => Self::Text(text),
            Some(Part::Bytes(bytes)) => Self::Bytes(bytes),
            Some(Part::Sequence(count)) => {
                Self::List((0..count).map(|_| Self::take(parts)).collect())
            }
            Some(Part::Mapping(count)) => {
                let entry = |_| match parts.next() {
                    Some(Part::Text(key)) => (key, Self::take(parts)),
                    _ => unreachable!("the host sends text keys"),
                };
                Self::Map((0..count).map(entry).collect())
            }
        }
    }
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\0'..' ' => quoted.push_str(&format!("\\u{:04x}", character as u32)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Short enough for a message.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("none"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Text(text) => write!(f, "\"{text}\""),
            Self::Bytes(_) => f.write_str("bytes"),
            Self::List(_) => f.write_str("this list"),
            Self::Map(_) => f.write_str("this table"),
        }
    }
}

macro_rules! values_from {
    ($($variant:ident: $($source:ty),+;)*) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)*};
}

values_from! {
    Bool: bool;
    Integer: i32, i64, u32, u64;
    Float: f64;
    Text: &str, String;
}
