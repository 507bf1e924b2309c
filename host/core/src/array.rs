//! An array of numbers, and its form as a [`Value`].

use super::{Map, Value};

const TAG: &str = "$array";

/// NumPy's name for each element type, with its size.
const ELEMENTS: [(&str, u64); 12] = [
    ("bool", 1),
    ("int8", 1),
    ("uint8", 1),
    ("int16", 2),
    ("uint16", 2),
    ("float16", 2),
    ("int32", 4),
    ("uint32", 4),
    ("float32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float64", 8),
];

/// An array in a question, an answer or a change of weights.
///
/// As a [`Value`] it is a map of `$array`, which holds the `dtype`, and `shape` and `data`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Array {
    /// NumPy's name for the element type, such as `float32`.
    pub dtype: String,
    /// The length along each axis.
    pub shape: Vec<u64>,
    /// The elements, row-major and little-endian.
    pub data: Vec<u8>,
}

impl Array {
    /// An array of `float64`.
    pub fn of_f64(shape: &[u64], numbers: &[f64]) -> Self {
        let data = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        Self { dtype: "float64".into(), shape: shape.into(), data }
    }

    /// The elements, if they are `float32` or `float64`.
    pub fn to_f64(&self) -> Option<Vec<f64>> {
        let single = |bytes: &[u8; 4]| f64::from(f32::from_le_bytes(*bytes));
        let double = |bytes: &[u8; 8]| f64::from_le_bytes(*bytes);
        match self.dtype.as_str() {
            "float32" => Some(self.data.as_chunks().0.iter().map(single).collect()),
            "float64" => Some(self.data.as_chunks().0.iter().map(double).collect()),
            _ => None,
        }
    }

    /// `None` unless the value is an array whose data has the length that its shape calls for.
    pub fn from_value(value: &Value) -> Option<Self> {
        let (dtype, shape, data) = parts(value)?;
        Some(Self { dtype: dtype.into(), shape, data: data.to_vec() })
    }

    #[doc(hidden)]
    pub fn shape_of(value: &Value) -> Option<Vec<u64>> {
        parts(value).map(|(_, shape, _)| shape)
    }

    /// Whether each map in a value that claims to be an array is one.
    #[doc(hidden)]
    pub fn are_all_whole(value: &Value) -> bool {
        match value {
            Value::Map(entries) if entries.contains_key(TAG) => parts(value).is_some(),
            Value::Map(entries) => entries.values().all(Self::are_all_whole),
            Value::List(items) => items.iter().all(Self::are_all_whole),
            _ => true,
        }
    }
}

fn parts(value: &Value) -> Option<(&str, Vec<u64>, &[u8])> {
    let (dtype, shape) = (value.get(TAG)?.as_str()?, value.get("shape")?.as_lengths()?);
    let Value::Bytes(data) = value.get("data")? else { return None };
    let (_, size) = ELEMENTS.iter().find(|(name, _)| *name == dtype)?;
    let bytes = shape.iter().try_fold(*size, |bytes, length| bytes.checked_mul(*length))?;
    (bytes == data.len() as u64).then_some((dtype, shape, data))
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Map(Map::from([
            (TAG.into(), array.dtype.into()),
            ("shape".into(), Self::List(array.shape.into_iter().map(Self::from).collect())),
            ("data".into(), Self::Bytes(array.data.into())),
        ]))
    }
}

#[cfg(test)]
mod tests {
    use super::{Array, Value};

    #[test]
    fn an_array_comes_back_from_its_value() {
        let value = Value::from(Array::of_f64(&[1, 2], &[0.5, -3.0]));
        let array = Array::from_value(&value).unwrap();
        assert_eq!((array.to_f64().unwrap(), array.shape), (vec![0.5, -3.0], vec![1, 2]));
    }

    #[test]
    fn an_array_must_have_the_data_that_it_claims() {
        let whole = Array::of_f64(&[2], &[1.0, 2.0]);
        for broken in [
            Array { shape: vec![3], ..whole.clone() },
            Array { shape: vec![1 << 62, 1 << 62], data: Vec::new(), ..whole.clone() },
            Array { dtype: "object".into(), ..whole.clone() },
        ] {
            assert!(!Array::are_all_whole(&Value::List(vec![broken.into()])));
        }
        assert!(Array::are_all_whole(&Value::List(vec![whole.into(), "text".into()])));
    }
}
