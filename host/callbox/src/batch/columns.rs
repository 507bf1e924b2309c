//! Some rows of one Arrow column, as flat values with offsets and nulls.
//!
//! A struct becomes a column for each field, named `parent.field`. Lists of lists become a column of
//! all their items, and a column of row lengths for each inner level, as in a ragged tensor.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::{ArrowError, DataType, Field};
use callbox_core::data::{Column, Shared, Values};
use callbox_core::text::printable;
use callbox_core::{Error, Result};
use serde::Deserialize;

use super::lists::Lists;
use super::values::{self, decode};
use super::{numbers, weight};

/// Protobuf's own limit, and within a plugin's 32-bit offsets.
const MAX_CELL_BYTES: usize = 2 << 30;

/// Adds the flat columns of `array` to `columns`. Messages call its first row `first_row`.
pub fn flatten(
    field: &Field,
    array: ArrayRef,
    first_row: u64,
    columns: &mut Vec<Column>,
) -> Result {
    let path = Path { name: field.name().clone(), first_row, nulls: None, levels: Vec::new() };
    if array.len() == 1 && weight::of(&array, 0..1) > MAX_CELL_BYTES {
        return Err(path.in_row(0, "a value is at most 2 GiB"));
    }
    path.descend(field, array, columns)
}

/// The way from a column's rows down to an array nested in it.
#[derive(Clone)]
struct Path {
    name: String,
    first_row: u64,
    /// The rows that are null, or whose enclosing struct is.
    nulls: Option<NullBuffer>,
    /// The offsets of each enclosing list, outermost first.
    levels: Vec<Vec<u32>>,
}

impl Path {
    fn descend(mut self, field: &Field, array: ArrayRef, columns: &mut Vec<Column>) -> Result {
        let array = decode(array).map_err(|error| self.invalid(error))?;
        self.note_nulls(&array)?;
        if let Some(extension) = field.extension_type_name().filter(|name| name.contains("tensor"))
        {
            let values = self.tensors(extension, field, &array)?;
            self.finish(values, columns);
        } else if let Some(parent) = array.as_struct_opt() {
            for (field, child) in parent.fields().iter().zip(parent.columns()) {
                self.field(field.name()).descend(field, child.clone(), columns)?;
            }
        } else if let Some(lists) = Lists::of(&array).map_err(|error| self.invalid(error))? {
            self.levels.push(lists.offsets);
            if let DataType::Map(..) = array.data_type() {
                // Each writer has names of its own for the two halves of an entry.
                let (fields, halves, _) = lists.items.as_struct().clone().into_parts();
                for ((name, field), half) in ["key", "value"].iter().zip(&fields).zip(halves) {
                    self.field(name).descend(field, half, columns)?;
                }
            } else {
                self.descend(lists.item_field, lists.items, columns)?;
            }
        } else {
            let values = self.values(&array)?;
            self.finish(values, columns);
        }
        Ok(())
    }

    fn field(&self, name: &str) -> Self {
        Self { name: format!("{}.{name}", self.name), ..self.clone() }
    }

    /// Outside any list a null makes its row null. Inside one, a record has no way to hold it.
    fn note_nulls(&mut self, array: &dyn Array) -> Result {
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(());
        };
        if self.levels.is_empty() {
            self.nulls = NullBuffer::union(self.nulls.as_ref(), Some(&nulls));
            return Ok(());
        }
        self.refuse(nulls.iter().map(|valid| !valid), "a list holds a null, which a record cannot")
    }

    fn values(&self, array: &dyn Array) -> Result<Values> {
        let converted = numbers::convert(array);
        if let Some(nulls) = converted.as_ref().and_then(|numbers| numbers.nulls())
            && nulls.null_count() > array.null_count()
        {
            let problem = format!("a {} is too large for an int64", array.data_type());
            self.refuse(nulls.iter().map(|valid| !valid), &problem)?;
        }
        let values = values::of(converted.as_deref().unwrap_or(array)).ok_or_else(|| {
            self.error(&format!(
                " has the unsupported type {}; cast it to numbers, strings or binary",
                array.data_type()
            ))
        })?;
        if let (DataType::UInt64, Values::Integers(wrapped)) = (array.data_type(), &values) {
            let flags = wrapped.iter().map(|&value| value < 0);
            self.refuse(flags, "a uint64 is too large for an int64")?;
        }
        Ok(values)
    }

    fn tensors(&self, extension: &str, field: &Field, array: &dyn Array) -> Result<Values> {
        // Its storage is a plain list, which would silently lose the shape.
        if extension != "arrow.fixed_shape_tensor" {
            return Err(self.error(&format!(
                " holds `{extension}` tensors; convert it to Arrow's fixed_shape_tensor"
            )));
        }
        if !self.levels.is_empty() {
            return Err(self.error(" holds lists of tensors; stack each list into one tensor"));
        }
        let unfit = || self.error(" holds tensors that are permuted or not numeric");
        let lists = Lists::of(array).map_err(|error| self.invalid(error))?.ok_or_else(unfit)?;
        let items = decode(lists.items).map_err(|error| self.invalid(error))?;
        Self { levels: vec![lists.offsets], ..self.clone() }.note_nulls(&items)?;
        tensors(field, &items).ok_or_else(unfit)
    }

    /// Adds the column of the values, and those of the inner lists' lengths.
    fn finish(self, values: Values, columns: &mut Vec<Column>) {
        let present: Vec<_> = self.nulls.iter().flatten().map(u8::from).collect();
        let mut levels = self.levels.into_iter();
        let mut offsets = levels.next().unwrap_or_default();
        let mut row_lengths = Vec::new();
        for (depth, inner) in (1..).zip(levels) {
            let name = match depth {
                1 => format!("{}.row_lengths", self.name),
                _ => format!("{}.row_lengths_{depth}", self.name),
            };
            let lengths = inner.windows(2).map(|ends| i64::from(ends[1] - ends[0]));
            let values = Values::Integers(lengths.collect());
            let deeper = offsets.iter().map(|&list| inner[list as usize]).collect();
            row_lengths.push(Column { name, present: present.clone(), offsets, values });
            offsets = deeper;
        }
        columns.push(Column { name: self.name, present, offsets, values });
        columns.append(&mut row_lengths);
    }

    /// Fails at the first row that has a flagged item. What lies under a null row does not count.
    fn refuse(&self, flags: impl Iterator<Item = bool>, problem: &str) -> Result {
        let enclosing = |item: usize, offsets: &Vec<u32>| {
            offsets.partition_point(|&offset| offset as usize <= item) - 1
        };
        let flagged = flags.enumerate().filter(|(_, flag)| *flag);
        let mut rows = flagged.map(|(item, _)| self.levels.iter().rev().fold(item, enclosing));
        match rows.find(|&row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            Some(row) => Err(self.in_row(row, problem)),
            None => Ok(()),
        }
    }

    fn in_row(&self, row: usize, problem: &str) -> Error {
        self.error(&format!(", row {}: {problem}", self.first_row + row as u64))
    }

    fn invalid(&self, error: ArrowError) -> Error {
        self.error(&format!(": {error}"))
    }

    fn error(&self, problem: &str) -> Error {
        Error::Data(printable(&format!("column `{}`{problem}", self.name)))
    }
}

fn tensors(field: &Field, items: &dyn Array) -> Option<Values> {
    #[derive(Deserialize)]
    struct Metadata {
        shape: Vec<u64>,
        permutation: Option<Vec<u64>>,
    }
    let Metadata { shape, permutation } =
        serde_json::from_str(field.extension_type_metadata()?).ok()?;
    let size = shape.iter().try_fold(1_u64, |size, &side| size.checked_mul(side))?;
    let fits = matches!(field.data_type(), &DataType::FixedSizeList(_, len) if len as u64 == size);
    if !fits || permutation.is_some_and(|order| !order.is_sorted()) {
        return None;
    }
    let (element, data) = match items.data_type() {
        DataType::Boolean => {
            ("bool".into(), items.as_boolean().values().iter().map(u8::from).collect::<Buffer>())
        }
        numeric if numeric.is_integer() || numeric.is_floating() => {
            let (data, width) = (items.to_data(), numeric.primitive_width()?);
            let bytes =
                data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
            (numeric.to_string().to_lowercase(), bytes)
        }
        _ => return None,
    };
    Some(Values::Tensors { element, shape, data: Shared::new(data) })
}
