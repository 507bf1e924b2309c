//! One line of the metric log, parsed without copying its names.

use std::borrow::Cow;
use std::fmt;
use std::time::SystemTime;

use callbox_core::Value;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Sample;

#[derive(Deserialize)]
pub struct Row<'a> {
    #[serde(deserialize_with = "crate::storage::parse_time")]
    pub time: SystemTime,
    pub epoch: u64,
    pub step: u64,
    #[serde(borrow, deserialize_with = "entries")]
    metrics: Vec<(Key<'a>, Number)>,
}

impl Row<'_> {
    pub fn at(&self) -> (u64, u64) {
        (self.epoch, self.step)
    }

    pub fn sample(&self) -> Sample {
        Sample { time: self.time, epoch: self.epoch, step: self.step }
    }

    pub fn metrics(&self) -> impl Iterator<Item = (&str, f64)> {
        self.metrics.iter().map(|(Key(name), Number(value))| (&**name, *value))
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

fn entries<'de: 'a, 'a, D: Deserializer<'de>>(from: D) -> Result<Vec<(Key<'a>, Number)>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(Key<'de>, Number)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("metrics by their names")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    from.deserialize_map(Entries)
}

/// A float as [`Value`] writes it, which spells out those that JSON lacks.
pub(super) struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Float;
        impl<'de> Visitor<'de> for Float {
            type Value = f64;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number")
            }

            fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
                Ok(number)
            }

            fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
                Ok(number as f64)
            }

            fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
                Ok(number as f64)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<f64, A::Error> {
                let spelled = Value::deserialize(MapAccessDeserializer::new(map))?;
                spelled.as_f64().ok_or_else(|| A::Error::custom("a metric is not a number"))
            }
        }
        from.deserialize_any(Float).map(Self)
    }
}
