//! The bare bytes of an array, as C and stdio give them.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{ArrayRef, BooleanArray, PrimitiveArray};
use arrow_buffer::Buffer;
use callbox_core::text::printable;
use callbox_core::{Error, Result};

/// A flat Arrow array of little-endian elements. `dtype` is NumPy's name for their type, and `name`
/// is for an error.
#[doc(hidden)]
pub fn elements_to_arrow(name: &str, dtype: &str, data: &[u8]) -> Result<ArrayRef> {
    let array = match dtype {
        "bool" => Some(Arc::new(BooleanArray::from_iter(data.iter().map(|&byte| byte != 0))) as _),
        "int8" => numbers::<Int8Type>(data),
        "uint8" => numbers::<UInt8Type>(data),
        "int16" => numbers::<Int16Type>(data),
        "uint16" => numbers::<UInt16Type>(data),
        "float16" => numbers::<Float16Type>(data),
        "int32" => numbers::<Int32Type>(data),
        "uint32" => numbers::<UInt32Type>(data),
        "float32" => numbers::<Float32Type>(data),
        "int64" => numbers::<Int64Type>(data),
        "uint64" => numbers::<UInt64Type>(data),
        "float64" => numbers::<Float64Type>(data),
        _ => None,
    };
    array.ok_or_else(|| {
        Error::Data(printable(&format!(
            "`{name}` has {} bytes, which are no array of `{dtype}`; the types are `bool`, `int8` to \
             `int64`, `uint8` to `uint64`, and `float16` to `float64`",
            data.len()
        )))
    })
}

/// This copies the bytes, since they may not be aligned.
fn numbers<T: ArrowPrimitiveType>(data: &[u8]) -> Option<ArrayRef> {
    let is_whole = data.len().is_multiple_of(size_of::<T::Native>());
    is_whole.then(|| Arc::new(PrimitiveArray::<T>::new(Buffer::from(data).into(), None)) as _)
}
