//! One column's entry in an Example's feature map.
//!
//! ```text
//! entry   { 1: name, 2: feature }
//! feature { 1: bytes list | 2: float list | 3: int64 list }
//! list    { 1: packed numbers, or one field for each byte string }
//! ```

use std::ops::Range;

use callbox_plugin::{Column, Result, Strings, TensorValues, Values, bail};

use crate::wire::{Buffer, SLACK, field_len, sized, varint_len};

/// The three kinds of list, numbered as their fields are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Bytes = 1,
    Float = 2,
    Int = 3,
}

impl Kind {
    pub fn of(values: &Values) -> Option<Self> {
        match values {
            Values::Untyped => None,
            Values::Integers(_) => Some(Self::Int),
            Values::Floats(_) | Values::Doubles(_) => Some(Self::Float),
            Values::Text(_) | Values::Binary(_) | Values::Tensors(_) => Some(Self::Bytes),
        }
    }
}

/// Writes the entries of one column.
pub struct Feature<'a> {
    column: &'a Column,
    kind: Kind,
    /// For a column of single numbers: all that precedes one, by its encoded length.
    prefixes: Vec<([u8; SLACK], usize)>,
    /// For a column of tensors: the start of each TensorProto.
    tensor_header: Buffer,
}

impl<'a> Feature<'a> {
    pub fn new(column: &'a Column, kind: Kind, rows: usize) -> Result<Self> {
        let mut feature =
            Self { column, kind, prefixes: Vec::new(), tensor_header: Buffer::default() };
        // An entry has 12 bytes of tags and lengths.
        let fits = column.name.len() + 12 <= SLACK;
        if let Values::Tensors(tensors) = &column.values {
            feature.tensor_header = tensor_header(&column.name, tensors)?;
        } else if fits && column.offsets.is_empty() && kind != Kind::Bytes && rows > 16 {
            let mut buffer = Buffer::default();
            for len in 1..=10 {
                buffer.len = 0;
                feature.begin_packed(&mut buffer, len);
                let mut padded = [0; SLACK];
                padded[..buffer.len].copy_from_slice(buffer.as_slice());
                feature.prefixes.push((padded, buffer.len));
            }
        }
        Ok(feature)
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.column.present.get(row) == Some(&0)
    }

    pub fn write_null(&self, out: &mut Buffer) {
        self.begin(out, 0);
    }

    #[inline]
    pub fn write(&self, out: &mut Buffer, row: usize) {
        match &self.column.values {
            Values::Integers(values) if !self.prefixes.is_empty() => {
                let value = values[row] as u64;
                self.put_prefix(out, varint_len(value));
                out.varint(value);
            }
            Values::Floats(values) if !self.prefixes.is_empty() => {
                self.put_prefix(out, 4);
                out.put(&values[row].to_le_bytes());
            }
            Values::Doubles(values) if !self.prefixes.is_empty() => {
                self.put_prefix(out, 4);
                out.put(&(values[row] as f32).to_le_bytes());
            }
            _ => self.write_list(out, row),
        }
    }

    #[inline]
    fn put_prefix(&self, out: &mut Buffer, len: usize) {
        let (padded, prefix_len) = &self.prefixes[len - 1];
        out.reserve(SLACK);
        out.put_padded(padded, *prefix_len);
    }

    #[inline(never)]
    fn write_list(&self, out: &mut Buffer, row: usize) {
        let span = match self.column.offsets.get(row..row + 2) {
            Some(ends) => ends[0] as usize..ends[1] as usize,
            None => row..row + 1,
        };
        match &self.column.values {
            Values::Untyped => self.write_null(out),
            Values::Integers(values) => {
                let values = &values[span];
                self.begin_packed(out, values.iter().map(|&value| varint_len(value as u64)).sum());
                out.varints(values);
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
                self.begin(out, field_len(len));
                out.header(sized(1), len);
                out.put(self.tensor_header.as_slice());
                out.put(&tensors.data[row * size..][..size]);
            }
        }
    }

    fn write_strings(&self, out: &mut Buffer, strings: &Strings, span: Range<usize>) {
        let ends = strings.offsets[span.start..=span.end].windows(2);
        let items = ends.map(|ends| &strings.data[ends[0] as usize..ends[1] as usize]);
        self.begin(out, items.clone().map(|item| field_len(item.len())).sum());
        for item in items {
            out.header(sized(1), item.len());
            out.put(item);
        }
    }

    /// Writes all that precedes `len` bytes of packed numbers.
    fn begin_packed(&self, out: &mut Buffer, len: usize) {
        if len == 0 {
            return self.begin(out, 0);
        }
        self.begin(out, field_len(len));
        out.header(sized(1), len);
    }

    /// Writes all that precedes a list of `len` bytes, and makes room for the list.
    fn begin(&self, out: &mut Buffer, len: usize) {
        let name = self.column.name.as_bytes();
        let entry_len = field_len(name.len()) + field_len(field_len(len));
        out.reserve(field_len(entry_len));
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
