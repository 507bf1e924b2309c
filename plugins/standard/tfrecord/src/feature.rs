//! One column's entry in an Example's feature map.
//!
//! ```text
//! entry   { 1: name, 2: feature }
//! feature { 1: bytes list | 2: float list | 3: int64 list }
//! list    { 1: packed numbers, or one field for each byte string }
//! ```

use std::ops::Range;

use callbox_plugin::{Column, Result, Strings, TensorValues, Values, bail};

use crate::kinds::{Kind, span};
use crate::template::Template;
use crate::wire::{Buffer, field_len, sized, varint_len};

/// Writes the entries of one column.
pub struct Feature<'a> {
    pub column: &'a Column,
    /// The column's place in its batch.
    index: u32,
    kind: Kind,
    present: &'a [u8],
    /// For a column of tensors: the start of each TensorProto.
    tensor_header: Buffer,
    /// For a column of integers: one row's, whose length must be known before they are written.
    packed: Buffer,
}

impl<'a> Feature<'a> {
    pub fn new(column: &'a Column, index: u32, kind: Kind) -> Result<Self> {
        let mut feature = Self {
            column,
            index,
            kind,
            present: &column.present,
            tensor_header: Buffer::default(),
            packed: Buffer::default(),
        };
        if let Values::Tensors(tensors) = &column.values {
            feature.tensor_header = tensor_header(&column.name, tensors)?;
        }
        Ok(feature)
    }

    /// What precedes a single value. Packed numbers and one string are laid out alike.
    pub fn template(&self) -> Option<Template> {
        let mut buffer = Buffer::default();
        self.begin_packed(&mut buffer, 1);
        let one = buffer.len;
        self.begin_packed(&mut buffer, 2);
        let (one, two) = buffer.as_slice().split_at(one);
        Template::new(one, two)
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.present.get(row) == Some(&0)
    }

    pub fn write_null(&self, out: &mut Buffer) {
        self.begin(out, 0, 0);
    }

    pub fn write(&mut self, out: &mut Buffer, row: usize) {
        let span = span(self.column, row);
        match &self.column.values {
            Values::Untyped => self.write_null(out),
            Values::Integers(values) => {
                self.packed.len = 0;
                self.packed.varints(&values[span]);
                self.begin_packed(out, self.packed.len);
                out.put(self.packed.as_slice());
            }
            Values::Floats(values) => {
                self.begin_packed(out, 4 * span.len());
                out.floats(values[span].iter().copied());
            }
            Values::Doubles(values) => {
                self.begin_packed(out, 4 * span.len());
                out.floats(values[span].iter().map(|&value| value as f32));
            }
            Values::Text(strings) | Values::Binary(strings) => {
                self.write_strings(out, strings, span)
            }
            Values::Tensors(tensors) => {
                let size = tensor_size(tensors);
                let len = self.tensor_header.len + size;
                self.begin(out, field_len(len), field_len(len) - size);
                out.header(sized(1), len);
                out.put(self.tensor_header.as_slice());
                out.quote(self.index, &tensors.data, row * size..(row + 1) * size);
            }
        }
    }

    fn write_strings(&self, out: &mut Buffer, strings: &Strings, span: Range<usize>) {
        let ends = strings.offsets[span.start..=span.end].windows(2);
        let items = ends.map(|ends| ends[0] as usize..ends[1] as usize);
        self.begin(out, items.clone().map(|item| field_len(item.len())).sum(), 0);
        for item in items {
            out.reserve(field_len(item.len()) - item.len());
            out.header(sized(1), item.len());
            out.quote(self.index, &strings.data, item);
        }
    }

    /// Writes all that precedes `len` bytes of packed numbers.
    fn begin_packed(&self, out: &mut Buffer, len: usize) {
        if len == 0 {
            return self.begin(out, 0, 0);
        }
        self.begin(out, field_len(len), field_len(len));
        out.header(sized(1), len);
    }

    /// Writes all that precedes a list of `len` bytes, and makes `room` after that.
    fn begin(&self, out: &mut Buffer, len: usize, room: usize) {
        let name = self.column.name.as_bytes();
        let entry_len = field_len(name.len()) + field_len(field_len(len));
        out.reserve(field_len(entry_len) - len + room);
        out.header(sized(1), entry_len);
        out.header(sized(1), name.len());
        out.put(name);
        out.header(sized(2), field_len(len));
        out.header(sized(self.kind as u8), len);
    }
}

/// Each element type with its size and its number in TensorFlow's DataType.
const ELEMENTS: [(&str, usize, u8); 12] = [
    ("float32", 4, 1),
    ("float64", 8, 2),
    ("int32", 4, 3),
    ("uint8", 1, 4),
    ("int16", 2, 5),
    ("int8", 1, 6),
    ("int64", 8, 9),
    ("bool", 1, 10),
    ("uint16", 2, 17),
    ("float16", 2, 19),
    ("uint32", 4, 22),
    ("uint64", 8, 23),
];

fn element(tensors: &TensorValues) -> Option<(&'static str, usize, u8)> {
    ELEMENTS.into_iter().find(|element| element.0 == tensors.element)
}

fn tensor_size(tensors: &TensorValues) -> usize {
    element(tensors).map_or(0, |element| element.1) * tensors.shape.iter().product::<u64>() as usize
}

/// `TensorProto { 1: dtype, 2: shape { 2: dim { 1: size } }, 4: content }`, up to the content.
fn tensor_header(column: &str, tensors: &TensorValues) -> Result<Buffer> {
    let Some((_, _, dtype)) = element(tensors) else {
        bail!("column `{column}` holds tensors of {}, which TensorFlow lacks", tensors.element);
    };
    // Protobuf leaves out a zero and an empty string.
    let dim_len = |size: u64| if size == 0 { 0 } else { 1 + varint_len(size) };
    let shape_len = tensors.shape.iter().map(|&size| field_len(dim_len(size))).sum();
    let mut header = Buffer::default();
    header.reserve(2 + field_len(shape_len) + 11);
    header.put(&[1 << 3, dtype]);
    header.header(sized(2), shape_len);
    for &size in &tensors.shape {
        header.header(sized(2), dim_len(size));
        if size > 0 {
            header.put(&[1 << 3]);
            header.varint(size);
        }
    }
    if tensor_size(tensors) > 0 {
        header.header(sized(4), tensor_size(tensors));
    }
    Ok(header)
}
