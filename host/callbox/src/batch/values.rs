//! A flat Arrow array in one of a few forms, without a copy where it already has that form.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, GenericByteArray, OffsetSizeTrait, UInt64Array, downcast_run_array,
};
use arrow_buffer::{Buffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Values {
    Untyped,
    Integers(#[serde(with = "super::wire")] ScalarBuffer<i64>),
    Floats(#[serde(with = "super::wire")] ScalarBuffer<f32>),
    Doubles(#[serde(with = "super::wire")] ScalarBuffer<f64>),
    Text(Strings),
    Binary(Strings),
    Tensors {
        element: String,
        shape: Vec<u64>,
        #[serde(with = "super::wire")]
        data: Buffer,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Strings {
    pub offsets: Vec<u32>,
    #[serde(with = "super::wire")]
    pub data: Buffer,
}

impl Values {
    /// `None` for a type that has no such form. A uint64 above `i64::MAX` wraps.
    pub fn of(array: &dyn Array) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Null => Self::Untyped,
            DataType::Boolean => {
                Self::Integers(array.as_boolean().values().iter().map(i64::from).collect())
            }
            DataType::Int8 => widen::<Int8Type>(array),
            DataType::Int16 => widen::<Int16Type>(array),
            DataType::Int32 => widen::<Int32Type>(array),
            DataType::UInt8 => widen::<UInt8Type>(array),
            DataType::UInt16 => widen::<UInt16Type>(array),
            DataType::UInt32 => widen::<UInt32Type>(array),
            DataType::Int64 => Self::Integers(array.as_primitive::<Int64Type>().values().clone()),
            DataType::UInt64 => {
                Self::Integers(array.as_primitive::<UInt64Type>().values().inner().clone().into())
            }
            DataType::Float16 => Self::Floats(
                array
                    .as_primitive::<Float16Type>()
                    .values()
                    .iter()
                    .map(|half| half.to_f32())
                    .collect(),
            ),
            DataType::Float32 => Self::Floats(array.as_primitive::<Float32Type>().values().clone()),
            DataType::Float64 => {
                Self::Doubles(array.as_primitive::<Float64Type>().values().clone())
            }
            DataType::Utf8 => Self::Text(Strings::share(array.as_string::<i32>())),
            DataType::LargeUtf8 => Self::Text(Strings::share(array.as_string::<i64>())),
            DataType::Utf8View => Self::Text(Strings::gather(array.as_string_view().iter())),
            DataType::Binary => Self::Binary(Strings::share(array.as_binary::<i32>())),
            DataType::LargeBinary => Self::Binary(Strings::share(array.as_binary::<i64>())),
            DataType::BinaryView => Self::Binary(Strings::gather(array.as_binary_view().iter())),
            DataType::FixedSizeBinary(_) => {
                Self::Binary(Strings::gather(array.as_fixed_size_binary().iter()))
            }
            _ => return None,
        })
    }

    /// The bytes of strings or tensors. Numbers have none.
    pub fn data(&self) -> Buffer {
        match self {
            Self::Text(strings) | Self::Binary(strings) => strings.data.clone(),
            Self::Tensors { data, .. } => data.clone(),
            _ => Buffer::default(),
        }
    }
}

fn widen<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Values {
    Values::Integers(array.as_primitive::<T>().values().iter().map(|&value| value.into()).collect())
}

impl Strings {
    fn share<T: ByteArrayType>(array: &GenericByteArray<T>) -> Self {
        let (start, offsets) = rebase(array.value_offsets());
        let len = offsets.last().map_or(0, |&end| end as usize);
        Self { offsets, data: array.values().slice_with_length(start, len) }
    }

    fn gather(items: impl Iterator<Item = Option<impl AsRef<[u8]>>>) -> Self {
        let (mut offsets, mut data) = (vec![0], Vec::new());
        for item in items {
            data.extend_from_slice(item.as_ref().map_or(&[], AsRef::as_ref));
            offsets.push(data.len() as u32);
        }
        Self { offsets, data: data.into() }
    }
}

/// Where the offsets start, and the offsets counted from there.
pub fn rebase<O: OffsetSizeTrait>(offsets: &[O]) -> (usize, Vec<u32>) {
    let start = offsets[0].as_usize();
    (start, offsets.iter().map(|offset| (offset.as_usize() - start) as u32).collect())
}

/// Undoes dictionary and run-end encoding.
pub fn decode(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        return decode(take(dictionary.values(), dictionary.keys(), None)?);
    }
    let runs = array.as_ref();
    downcast_run_array! {
        runs => decode(gather(runs.values(), (0..runs.len()).map(|row| runs.get_physical_index(row)))?),
        _ => Ok(array),
    }
}

pub fn gather(
    array: &dyn Array,
    indices: impl Iterator<Item = usize>,
) -> Result<ArrayRef, ArrowError> {
    take(array, &UInt64Array::from_iter_values(indices.map(|index| index as u64)), None)
}
