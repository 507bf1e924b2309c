//! Tables and tensors on their way to a plugin, and records on their way back, as flat buffers.
//!
//! The buffers are shared with whoever made them, so that the data is copied once: into the guest.

mod frames;
mod shared;

use serde::{Deserialize, Serialize};

pub use frames::{Compression, Frames, Splice};
pub use shared::Shared;

use crate::text::printable;
use crate::{Error, Result};

/// Some rows of a table.
#[derive(Serialize, Deserialize)]
pub struct Chunk {
    pub rows: usize,
    pub columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// A byte a row, or empty if no row is null.
    #[serde(with = "crate::bytes")]
    pub present: Vec<u8>,
    /// Empty unless the rows are lists.
    pub offsets: Vec<u32>,
    pub values: Values,
}

/// Numbers or strings, laid end to end.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Values {
    /// A column of nulls, which has no type.
    Untyped,
    Integers(Shared<i64>),
    Floats(Shared<f32>),
    Doubles(Shared<f64>),
    Text(Strings),
    Binary(Strings),
    /// A column of tensors of one shape. `element` is NumPy's name for their type.
    Tensors {
        element: String,
        shape: Vec<u64>,
        data: Shared<u8>,
    },
}

/// String `i` is `data[offsets[i]..offsets[i + 1]]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Strings {
    pub offsets: Vec<u32>,
    pub data: Shared<u8>,
}

/// A named array of any shape, such as a layer's weights.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tensor {
    /// What plugins know it by.
    pub name: String,
    /// The length of each side. Empty for a scalar.
    pub shape: Vec<u64>,
    /// Its numbers or strings, row-major.
    pub values: Values,
}

impl Values {
    /// How many numbers or strings there are.
    #[doc(hidden)]
    pub fn count(&self) -> Option<usize> {
        match self {
            Self::Integers(numbers) => Some(numbers.len()),
            Self::Floats(numbers) => Some(numbers.len()),
            Self::Doubles(numbers) => Some(numbers.len()),
            Self::Text(strings) | Self::Binary(strings) => strings.offsets.len().checked_sub(1),
            Self::Untyped | Self::Tensors { .. } => None,
        }
    }

    /// The bytes of strings or tensors. Numbers have none.
    #[doc(hidden)]
    pub fn bytes(&self) -> bytes::Bytes {
        match self {
            Self::Text(Strings { data, .. })
            | Self::Binary(Strings { data, .. })
            | Self::Tensors { data, .. } => bytes::Bytes::from_owner(data.clone()),
            _ => bytes::Bytes::new(),
        }
    }
}

impl<S: AsRef<[u8]>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let (mut offsets, mut data) = (vec![0], Vec::new());
        for string in strings {
            data.extend_from_slice(string.as_ref());
            offsets.push(data.len() as u32);
        }
        Self { offsets, data: data.into() }
    }
}

impl Tensor {
    /// Refuses a tensor whose values do not fill its shape.
    #[doc(hidden)]
    pub fn check(&self) -> Result {
        let size = self.shape.iter().try_fold(1_u64, |size, &side| size.checked_mul(side));
        if size.is_some() && size == self.values.count().map(|count| count as u64) {
            return Ok(());
        }
        let name = printable(&self.name);
        Err(Error::Data(format!("tensor `{name}` must be numbers or strings that fill its shape")))
    }
}
