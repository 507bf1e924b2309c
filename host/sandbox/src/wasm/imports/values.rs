//! Between a [`Value`] and its flattened form in the WIT.

use callbox_core::{Failure, Map, Value};

use super::wit::types::Part;

pub fn flatten(value: &Value) -> Vec<Part> {
    let mut parts = Vec::new();
    push(value, &mut parts);
    parts
}

fn push(value: &Value, parts: &mut Vec<Part>) {
    match value {
        Value::Null => parts.push(Part::Null),
        Value::Bool(flag) => parts.push(Part::Boolean(*flag)),
        Value::Int(number) => parts.push(Part::Integer(*number)),
        Value::Unsigned(number) => parts.push(Part::Unsigned(*number)),
        Value::Float(number) => parts.push(Part::Real(*number)),
        Value::Text(text) => parts.push(Part::Text(text.clone())),
        Value::Bytes(bytes) => parts.push(Part::Bytes(bytes.to_vec())),
        Value::List(items) => {
            parts.push(Part::Sequence(items.len() as u32));
            items.iter().for_each(|item| push(item, parts));
        }
        Value::Map(entries) => {
            parts.push(Part::Mapping(entries.len() as u32));
            for (key, value) in entries {
                parts.push(Part::Text(key.clone()));
                push(value, parts);
            }
        }
    }
}

/// The size that a value counts for against a limit.
pub fn size(parts: &[Part]) -> usize {
    let extra = |part: &Part| match part {
        Part::Text(text) => text.len(),
        Part::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    parts.iter().map(|part| 32 + extra(part)).sum()
}

pub fn assemble(parts: Vec<Part>) -> Result<Value, Failure> {
    let mut parts = parts.into_iter();
    take(&mut parts, Value::MAX_DEPTH).filter(|_| parts.len() == 0).ok_or_else(malformed)
}

pub fn malformed() -> Failure {
    let most = Value::MAX_DEPTH;
    Failure::Fault(format!("it gave a value that is malformed or nests more than {most} deep"))
}

/// Nothing is reserved for a count, which the guest may have made up.
fn take(parts: &mut std::vec::IntoIter<Part>, depth: usize) -> Option<Value> {
    Some(match parts.next()? {
        Part::Null => Value::Null,
        Part::Boolean(flag) => flag.into(),
        Part::Integer(number) => number.into(),
        Part::Unsigned(number) => number.into(),
        Part::Real(number) => number.into(),
        Part::Text(text) => text.into(),
        Part::Bytes(bytes) => Value::Bytes(bytes.into()),
        Part::Sequence(count) => {
            let depth = depth.checked_sub(1)?;
            Value::List((0..count).map(|_| take(parts, depth)).collect::<Option<_>>()?)
        }
        Part::Mapping(count) => {
            let (depth, mut entries) = (depth.checked_sub(1)?, Map::new());
            for _ in 0..count {
                let Part::Text(key) = parts.next()? else { return None };
                entries.insert(key, take(parts, depth)?);
            }
            entries.into()
        }
    })
}
