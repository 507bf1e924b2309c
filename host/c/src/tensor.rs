//! The caller's arrays, as the host's tensors.

use std::ffi::{c_char, c_void};

use callbox::{Error, Result, Tensor, Values, elements_to_arrow, tensor_from_arrow};

use crate::pointer::{items, text};

/// A named array of any shape.
#[repr(C)]
pub struct CallboxTensor {
    pub name: *const c_char,
    /// NumPy's name for the type of the elements, such as "float32". With "str", `data` is strings
    /// laid end to end, each with its NUL.
    pub dtype: *const c_char,
    /// The length along each axis. It may be null if there are none.
    pub shape: *const u64,
    pub axes: usize,
    /// The elements, row-major.
    pub data: *const c_void,
    /// The size of `data` in bytes.
    pub bytes: usize,
}

pub unsafe fn read_tensors(tensors: *const CallboxTensor, count: usize) -> Result<Vec<Tensor>> {
    // SAFETY: it has `count` items or is null, and each pointer in them is valid or null.
    unsafe { items(tensors, count, "tensors")?.iter().map(|tensor| read(tensor)).collect() }
}

unsafe fn read(tensor: &CallboxTensor) -> Result<Tensor> {
    // SAFETY: each is valid or null.
    let (name, dtype, shape, data) = unsafe {
        (
            text(tensor.name, "name")?,
            text(tensor.dtype, "dtype")?,
            items(tensor.shape, tensor.axes, "shape")?.to_vec(),
            items(tensor.data.cast::<u8>(), tensor.bytes, "data")?,
        )
    };
    if dtype != "str" {
        return tensor_from_arrow(name.into(), shape, &elements_to_arrow(name, dtype, data)?);
    }
    let strings =
        str::from_utf8(data).map_err(|_| Error::Data(format!("`{name}` is not UTF-8")))?;
    let values = Values::Text(strings.split_terminator('\0').collect());
    Ok(Tensor { name: name.into(), shape, values })
}
