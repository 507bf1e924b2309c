//! Decodes a tf.train.Example for display.

use callbox::Value;
use serde_json::{Map, Value as Json, json};

/// Each feature's values by its name. `None` if the record is some other message.
pub fn decode(record: &[u8]) -> Option<Json> {
    let mut features = Map::new();
    for entry in repeated(record)?.into_iter().map(repeated).collect::<Option<Vec<_>>>()?.concat() {
        let (mut name, mut values) = ("", Vec::new());
        for field in fields(entry)? {
            match field {
                (1, Field::Sized(text)) => name = str::from_utf8(text).ok()?,
                (2, Field::Sized(feature)) => values = feature_values(feature)?,
                _ => return None,
            }
        }
        features.insert(name.into(), values.into());
    }
    Some(features.into())
}

/// Text if a terminal can show it, or else hex.
pub fn bytes(bytes: &[u8]) -> Json {
    // JSON escapes the ASCII control characters itself.
    let is_safe = |text: &&str| {
        text.chars().all(|c| {
            c.is_ascii_whitespace() || !callbox::printable(c.encode_utf8(&mut [0; 4])).is_empty()
        })
    };
    str::from_utf8(bytes)
        .ok()
        .filter(is_safe)
        .map_or_else(|| json!(Value::Bytes(bytes.into())), Json::from)
}

fn feature_values(feature: &[u8]) -> Option<Vec<Json>> {
    let float = |bytes: [u8; 4]| {
        // By way of text, so that 0.1 is not shown as 0.10000000149.
        json!(Value::Float(f32::from_le_bytes(bytes).to_string().parse().unwrap_or(f64::NAN)))
    };
    let mut values = Vec::new();
    for (kind, list) in fields(feature)? {
        let Field::Sized(list) = list else { return None };
        for field in fields(list)? {
            match (kind, field) {
                (1, (1, Field::Sized(item))) => values.push(bytes(item)),
                (2, (1, Field::Fixed(item))) => values.push(float(item)),
                (2, (1, Field::Sized(packed))) if packed.len() % 4 == 0 => {
                    values.extend(packed.as_chunks().0.iter().copied().map(float));
                }
                (3, (1, Field::Varint(item))) => values.push((item as i64).into()),
                (3, (1, Field::Sized(mut packed))) => {
                    while !packed.is_empty() {
                        values.push((varint(&mut packed)? as i64).into());
                    }
                }
                _ => return None,
            }
        }
    }
    Some(values)
}

enum Field<'a> {
    Varint(u64),
    Fixed([u8; 4]),
    Sized(&'a [u8]),
}

/// The items of a message that has nothing but a repeated field 1.
fn repeated(message: &[u8]) -> Option<Vec<&[u8]>> {
    let item = |field| if let (1, Field::Sized(item)) = field { Some(item) } else { None };
    fields(message)?.into_iter().map(item).collect()
}

fn fields(mut message: &[u8]) -> Option<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let field = match tag & 7 {
            0 => Field::Varint(varint(&mut message)?),
            2 => {
                let len = varint(&mut message)?.try_into().ok()?;
                Field::Sized(message.split_off(..len)?)
            }
            5 => Field::Fixed(message.split_off(..4)?.try_into().ok()?),
            _ => return None,
        };
        fields.push((tag >> 3, field));
    }
    Some(fields)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let len = bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
    Some(
        bytes
            .split_off(..len)?
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)),
    )
}
