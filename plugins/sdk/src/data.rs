//! The Rust types that settings and state may have.

use std::collections::{BTreeMap, VecDeque};

use crate::{Form, Value, Values};

/// A type that can be a setting or a piece of state.
pub trait Data: Sized {
    /// What a valid value is, for people: "a whole number".
    fn expects() -> String;

    /// The value to store.
    fn to_value(&self) -> Value;

    /// `None` if the value is of another type or out of range.
    fn from_value(value: &Value) -> Option<Self>;

    /// What a setting without a default is when the config leaves it out.
    fn absent() -> Option<Self> {
        None
    }
}

/// Bytes that are stored as such, where a `Vec<u8>` would be a list of numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

macro_rules! data {
    ($($ty:ty),+: $expects:literal, |$this:ident| $to:expr, $from:tt) => {$(
        impl Data for $ty {
            fn expects() -> String {
                $expects.into()
            }

            fn to_value(&self) -> Value {
                let $this = self;
                $to
            }

            fn from_value(value: &Value) -> Option<Self> {
                match value $from
            }
        }
    )+};
}

/// People write a large count as `1e6`, which is a float.
fn whole(value: &Value) -> Option<i128> {
    match *value {
        Value::Integer(number) => Some(number),
        Value::Float(number) if number.fract() == 0.0 => Some(number as i128),
        _ => None,
    }
}

data!(i8, i16, i32, i64: "a whole number", |n| Value::Integer(*n as i128), {
    value => whole(value)?.try_into().ok(),
});
data!(u8, u16, u32, u64, usize: "a whole number, 0 or more", |n| Value::Integer(*n as i128), {
    value => whole(value)?.try_into().ok(),
});
data!(std::num::NonZeroU64: "a whole number, 1 or more", |n| n.get().into(), {
    value => Self::new(u64::from_value(value)?),
});
data!(f32, f64: "a number", |n| Value::Float(*n as _), {
    Value::Float(number) => Some(*number as Self),
    Value::Integer(number) => Some(*number as Self),
    _ => None,
});
data!(bool: "true or false", |flag| Value::Bool(*flag), {
    Value::Bool(flag) => Some(*flag),
    _ => None,
});
data!(String: "text", |text| Value::Text(text.clone()), {
    Value::Text(text) => Some(text.clone()),
    _ => None,
});
data!(Bytes: "bytes", |bytes| Value::Bytes(bytes.0.clone()), {
    Value::Bytes(bytes) => Some(Self(bytes.clone())),
    _ => None,
});
data!(Form: "\"resumable\" or \"serving\"", |form| match form {
    Form::Resumable => "resumable".into(),
    Form::Serving => "serving".into(),
}, {
    Value::Text(text) if text == "resumable" => Some(Self::Resumable),
    Value::Text(text) if text == "serving" => Some(Self::Serving),
    _ => None,
});
data!(Value: "any value", |value| value.clone(), {
    value => Some(value.clone()),
});

impl<T: Data> Data for Option<T> {
    fn expects() -> String {
        T::expects()
    }

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

macro_rules! lists {
    ($($list:ident),+) => {$(
        impl<T: Data> Data for $list<T> {
            fn expects() -> String {
                format!("a list, each item {}", T::expects())
            }

            fn to_value(&self) -> Value {
                Value::List(self.iter().map(T::to_value).collect())
            }

            fn from_value(value: &Value) -> Option<Self> {
                let Value::List(items) = value else { return None };
                items.iter().map(T::from_value).collect()
            }
        }
    )+};
}

lists!(Vec, VecDeque);

impl<T: Data> Data for BTreeMap<String, T> {
    fn expects() -> String {
        format!("a table, each value {}", T::expects())
    }

    fn to_value(&self) -> Value {
        Value::Map(self.iter().map(|(key, value)| (key.clone(), value.to_value())).collect())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Map(entries) = value else { return None };
        entries.iter().map(|(key, value)| Some((key.clone(), T::from_value(value)?))).collect()
    }
}

impl Values {
    /// Integers and floats as doubles. Other values give none.
    pub fn numbers(&self) -> Box<dyn Iterator<Item = f64> + '_> {
        match self {
            Self::Integers(values) => Box::new(values.iter().map(|&value| value as f64)),
            Self::Floats(values) => Box::new(values.iter().map(|&value| value.into())),
            Self::Doubles(values) => Box::new(values.iter().copied()),
            _ => Box::new(std::iter::empty()),
        }
    }
}
