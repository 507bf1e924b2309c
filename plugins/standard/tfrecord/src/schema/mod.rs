//! The names and types of the features in a tensorflow-metadata Schema.

mod binary;
mod text;

use std::collections::BTreeMap;
use std::fmt;

use callbox_plugin::{Result, bail};

use crate::feature::Kind;

/// The values of FeatureType, in the order of their numbers.
const TYPE_NAMES: [&str; 5] = ["TYPE_UNKNOWN", "BYTES", "INT", "FLOAT", "STRUCT"];

#[derive(Debug, PartialEq)]
pub struct Schema(BTreeMap<String, FeatureType>);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FeatureType(u64);

impl Schema {
    /// Reads the text or the binary form. `source` names it in an error.
    pub fn parse(bytes: &[u8], source: &str) -> Result<Self> {
        let as_text =
            str::from_utf8(bytes).map(|text| text::features(text.trim_start_matches('\u{feff}')));
        // Text can pass for binary with unknown fields only, but not the other way round.
        let features = match (as_text, binary::features(bytes)) {
            (Ok(Ok(features)), _) => features,
            (_, Some(features)) if !features.is_empty() => features,
            (Ok(Err(problem)), _) => bail!("{source} is not a Schema: {problem}"),
            (Err(_), _) => bail!("{source} is not a Schema, in binary or as UTF-8 text"),
        };
        Ok(Self(features.into_iter().collect()))
    }

    pub fn feature(&self, name: &str) -> Option<FeatureType> {
        self.0.get(name).copied()
    }
}

impl FeatureType {
    pub fn kind(self) -> Option<Kind> {
        match self.0 {
            1 => Some(Kind::Bytes),
            2 => Some(Kind::Int),
            3 => Some(Kind::Float),
            _ => None,
        }
    }
}

impl fmt::Display for FeatureType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TYPE_NAMES.get(self.0 as usize).unwrap_or(&TYPE_NAMES[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::{FeatureType, Schema};

    #[test]
    fn reads_every_spelling_of_one_schema() {
        let expected = Schema([("é".into(), FeatureType(2)), ("b".into(), FeatureType(1))].into());
        let spellings: [&[u8]; 5] = [
            "feature { name: \"é\" type: INT }\nfeature { name: \"b\" type: BYTES }".as_bytes(),
            b"# note\r\nfeature: < name: '\\303' \"\\xa9\", type: 2; shape { dim { size: -1 } } >\r\n\
              feature { type: BYTES name: 'b' struct_domain { feature { name: 'inner' } } }",
            "\u{feff}feature: [{name: '\\u00e9' type: INT}, {name: 'b' type: BYTES}]".as_bytes(),
            "string_domain { name: 'd' value: ['}', \"{\"] [a.b/c.D] { x: 1e-3 } }\
             feature { name: 'é' type: INT } feature { name: 'b' type: BYTES }".as_bytes(),
            b"\x0a\x06\x0a\x02\xc3\xa9\x30\x02\x0a\x05\x0a\x01b\x30\x01",
        ];
        for spelling in spellings {
            assert_eq!(Schema::parse(spelling, "it").unwrap(), expected);
        }
    }

    #[test]
    fn names_the_line_of_a_mistake() {
        for (text, expected) in [
            ("feature {\n name: 'a'\n type: INTEGER }", "line 3: INTEGER is not a feature type"),
            ("feature {\n name: 'a'", "line 2: the text ends inside a message"),
            ("{\"feature\": []}", "line 1: expected a field's name"),
        ] {
            let error = Schema::parse(text.as_bytes(), "s.pbtxt").unwrap_err();
            assert_eq!(error.to_string(), format!("s.pbtxt is not a Schema: {expected}"));
        }
    }
}
