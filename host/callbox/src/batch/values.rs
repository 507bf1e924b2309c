//! A flat Arrow array in one of a few forms, without a copy where it already has that form.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, GenericByteArray, OffsetSizeTrait, UInt64Array, downcast_run_array,
};
use arrow_buffer::ScalarBuffer;
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;
use callbox_core::data::{Shared, Strings, Values};

/// `None` for a type that has no such form. A uint64 above `i64::MAX` wraps.
pub fn of(array: &dyn Array) -> Option<Values> {
    Some(match array.data_type() {
        DataType::Null => Values::Untyped,
        DataType::Boolean => {
            Values::Integers(array.as_boolean().values().iter().map(i64::from).collect())
        }
        DataType::Int8 => widen::<Int8Type>(array),
        DataType::Int16 => widen::<Int16Type>(array),
        DataType::Int32 => widen::<Int32Type>(array),
        DataType::UInt8 => widen::<UInt8Type>(array),
        DataType::UInt16 => widen::<UInt16Type>(array),
        DataType::UInt32 => widen::<UInt32Type>(array),
        DataType::Int64 => {
            Values::Integers(Shared::new(array.as_primitive::<Int64Type>().values().clone()))
        }
        DataType::UInt64 => Values::Integers(Shared::new(ScalarBuffer::<i64>::from(
            array.as_primitive::<UInt64Type>().values().inner().clone(),
        ))),
        DataType::Float16 => Values::Floats(
            array.as_primitive::<Float16Type>().values().iter().map(|half| half.to_f32()).collect(),
        ),
        DataType::Float32 => {
            Values::Floats(Shared::new(array.as_primitive::<Float32Type>().values().clone()))
        }
        DataType::Float64 => {
            Values::Doubles(Shared::new(array.as_primitive::<Float64Type>().values().clone()))
        }
        DataType::Utf8 => Values::Text(share(array.as_string::<i32>())),
        DataType::LargeUtf8 => Values::Text(share(array.as_string::<i64>())),
        DataType::Utf8View => Values::Text(copy(array.as_string_view().iter())),
        DataType::Binary => Values::Binary(share(array.as_binary::<i32>())),
        DataType::LargeBinary => Values::Binary(share(array.as_binary::<i64>())),
        DataType::BinaryView => Values::Binary(copy(array.as_binary_view().iter())),
        DataType::FixedSizeBinary(_) => Values::Binary(copy(array.as_fixed_size_binary().iter())),
        _ => return None,
    })
}

fn widen<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Values {
    Values::Integers(array.as_primitive::<T>().values().iter().map(|&value| value.into()).collect())
}

fn share<T: ByteArrayType>(array: &GenericByteArray<T>) -> Strings {
    let (start, offsets) = rebase(array.value_offsets());
    let len = offsets.last().map_or(0, |&end| end as usize);
    Strings { offsets, data: Shared::new(array.values().slice_with_length(start, len)) }
}

/// A null becomes an empty string.
fn copy<'a, S: AsRef<[u8]> + ?Sized + 'a>(items: impl Iterator<Item = Option<&'a S>>) -> Strings {
    items.map(|item| item.map_or(&[][..], AsRef::as_ref)).collect()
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
