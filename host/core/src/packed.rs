//! Opens up the long lists and dicts of a Python plugin's state, for those who read it.
//!
//! The plugin stores one as `{"__packed__": {"data": bytes, "others": list, "classes": list}}`,
//! which a checkpoint writes as it is. `data` is CBOR, with the additions that
//! `plugins/speedups/long.c` describes.

use crate::cbor::{Item, Reader, Unreadable};
use crate::{Map, Value};

const TUPLE: u64 = 6;
const FIRST_CLASS: u64 = 16;

/// Gives each packed container the form that a short one has, and says whether all have it now.
/// They may take `room` bytes together, counted as [`Value::footprint`] does.
pub fn unpack(value: &mut Value, room: &mut u64) -> bool {
    match value {
        Value::List(items) => items.iter_mut().all(|item| unpack(item, room)),
        Value::Map(entries) => {
            entries.values_mut().all(|item| unpack(item, room))
                && match entries.get("__packed__") {
                    Some(parts) => open(parts, room).map(|opened| *value = opened).is_ok(),
                    None => true,
                }
        }
        _ => true,
    }
}

fn open(parts: &Value, room: &mut u64) -> Result<Value, Unreadable> {
    let (Some(Value::Bytes(data)), Some(Value::List(others)), Some(Value::List(classes))) =
        (parts.get("data"), parts.get("others"), parts.get("classes"))
    else {
        return Err(Unreadable::Malformed);
    };
    let reader = Reader::new(vec![data.clone()], *room);
    let mut unpacker = Unpacker { reader, others: others.iter(), classes };
    let value = unpacker.value(Value::MAX_DEPTH);
    // A failure has cost its time too, so that many of them cannot add up.
    *room = unpacker.reader.room();
    value
}

struct Unpacker<'a> {
    reader: Reader,
    others: std::slice::Iter<'a, Value>,
    classes: &'a [Value],
}

impl Unpacker<'_> {
    fn value(&mut self, depth: usize) -> Result<Value, Unreadable> {
        let depth = depth.checked_sub(1).ok_or(Unreadable::Malformed)?;
        match self.reader.item()? {
            Item::Scalar(value) => Ok(value),
            Item::Undefined => self.others.next().cloned().ok_or(Unreadable::Malformed),
            Item::Tag(TUPLE) => Ok(tagged("__tuple__", self.value(depth)?)),
            Item::Tag(tag @ FIRST_CLASS..) => self.object(tag - FIRST_CLASS, depth),
            // The other tags give the types of NumPy's scalars.
            Item::Tag(_) => self.value(depth),
            Item::List(count) => {
                (0..count).map(|_| self.value(depth)).collect::<Result<_, _>>().map(Value::List)
            }
            Item::Map(count) => {
                let pair = |_| Ok([self.value(depth)?, self.value(depth)?]);
                (0..count).map(pair).collect::<Result<_, _>>().map(dict)
            }
        }
    }

    fn object(&mut self, class: u64, depth: usize) -> Result<Value, Unreadable> {
        let class = usize::try_from(class).ok().and_then(|at| self.classes.get(at));
        let Some(class @ Value::Map(names)) = class else { return Err(Unreadable::Malformed) };
        self.reader.charge(class.footprint() as u64)?;
        let mut parts = names.clone();
        match self.value(depth)? {
            items @ Value::List(_) => parts.extend([("arguments".into(), items)]),
            state => {
                parts.extend([("arguments".into(), Value::List(vec![])), ("state".into(), state)])
            }
        }
        Ok(tagged("__object__", parts.into()))
    }
}

fn dict(pairs: Vec<[Value; 2]>) -> Value {
    if !pairs.iter().all(|[key, _]| key.as_str().is_some_and(|key| !key.starts_with("__"))) {
        let pairs = pairs.into_iter().map(|pair| Value::List(pair.into()));
        return tagged("__dict__", Value::List(pairs.collect()));
    }
    let entry = |[key, value]: [Value; 2]| (key.as_str().unwrap_or_default().into(), value);
    Value::Map(pairs.into_iter().map(entry).collect())
}

fn tagged(tag: &str, value: Value) -> Value {
    Map::from([(tag.into(), value)]).into()
}

#[cfg(test)]
mod tests {
    use super::{Value, unpack};

    fn json(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn a_packed_list_reads_as_a_short_one_does_unless_it_is_too_long() {
        // [{"a": (1,)}, {2: <an other>}, <a NumPy scalar>]
        let packed = json(
            r#"[{"__packed__": {"data": {"$bytes": "83a16161c68101a102f7c703"}, "others": ["x"],
            "classes": []}}]"#,
        );
        let (mut roomy, mut tight) = (packed.clone(), packed.clone());
        assert!(unpack(&mut roomy, &mut 1000) && !unpack(&mut tight, &mut 100));
        assert_eq!(roomy, json(r#"[[{"a": {"__tuple__": [1]}}, {"__dict__": [[2, "x"]]}, 3]]"#));
        assert_eq!(tight, packed);
    }
}
