//! A config in JSON, where a repeated key is an error as it is in TOML.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::Map;
use crate::text::printable;

pub fn parse(text: &str) -> Result<Map, String> {
    let parsed = serde_json::from_str(text).and_then(|UniqueKeys| serde_json::from_str(text));
    parsed.map_err(|error| printable(&format!("invalid JSON: {error}")))
}

/// Reads any JSON, and fails if an object has a key twice. Otherwise the second would silently
/// replace the first, which may be a whole plugin.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("the key `{key}` is given twice")));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_key_may_recur_in_other_objects_but_not_in_one() {
        assert!(parse(r#"{"a": [{"k": 1}, {"k": null}], "k": {"k": -1.5}}"#).is_ok());
        assert_eq!(
            parse("{\"a\": [{\"k\": 1,\n\"k\": 2}]}").unwrap_err(),
            "invalid JSON: the key `k` is given twice at line 2 column 3"
        );
    }
}
