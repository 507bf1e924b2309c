//! Decodes a tf.train.Example for display.

use callbox::Value;
use prost::{Message, Oneof};
use serde_json::{Value as Json, json};

use crate::text::widen;

/// Each feature's values by its name. `None` if the record is some other message.
pub fn decode(record: &[u8]) -> Option<Json> {
    let example = Example::decode(record).ok().filter(|it| it.feature_lists.is_none())?;
    // The decoder skips fields that it does not know, so another message may seem to be empty.
    let has_features = example.features.as_ref().is_some_and(|it| !it.entries.is_empty());
    if !has_features && example.encoded_len() != record.len() {
        return None;
    }
    let entries = example.features.unwrap_or_default().entries.into_iter();
    Some(entries.map(|entry| (entry.name, values(entry.feature))).collect())
}

/// Text if a terminal can show it, or else hex.
pub fn bytes(bytes: &[u8]) -> Json {
    // JSON escapes the ASCII control characters itself.
    let is_safe = |text: &&str| {
        text.chars().all(|c| {
            c.is_ascii_graphic()
                || c.is_ascii_whitespace()
                || !callbox::printable(c.encode_utf8(&mut [0; 4])).is_empty()
        })
    };
    str::from_utf8(bytes)
        .ok()
        .filter(is_safe)
        .map_or_else(|| json!(Value::Bytes(bytes.to_vec().into())), Json::from)
}

fn values(feature: Feature) -> Vec<Json> {
    match feature.kind {
        Some(Kind::Bytes(list)) => list.value.iter().map(|item| bytes(item)).collect(),
        Some(Kind::Floats(list)) => list.value.into_iter().map(|item| float(widen(item))).collect(),
        Some(Kind::Integers(list)) => list.value.into_iter().map(Json::from).collect(),
        None => Vec::new(),
    }
}

/// Spells NaN and the infinities as the rest of our JSON does.
fn float(number: f64) -> Json {
    if number.is_finite() { number.into() } else { json!(Value::Float(number)) }
}

#[derive(Message)]
struct Example {
    #[prost(message, optional, tag = "1")]
    features: Option<Features>,
    /// Only a `SequenceExample` has this.
    #[prost(bytes = "vec", optional, tag = "2")]
    feature_lists: Option<Vec<u8>>,
}

/// A map, read as its entries so that they keep their order.
#[derive(Message)]
struct Features {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    feature: Feature,
}

#[derive(Message)]
struct Feature {
    #[prost(oneof = "Kind", tags = "1, 2, 3")]
    kind: Option<Kind>,
}

#[derive(Oneof)]
enum Kind {
    #[prost(message, tag = "1")]
    Bytes(BytesList),
    #[prost(message, tag = "2")]
    Floats(FloatList),
    #[prost(message, tag = "3")]
    Integers(Int64List),
}

#[derive(Message)]
struct BytesList {
    #[prost(bytes = "vec", repeated, tag = "1")]
    value: Vec<Vec<u8>>,
}

#[derive(Message)]
struct FloatList {
    #[prost(float, repeated, tag = "1")]
    value: Vec<f32>,
}

#[derive(Message)]
struct Int64List {
    #[prost(int64, repeated, tag = "1")]
    value: Vec<i64>,
}
