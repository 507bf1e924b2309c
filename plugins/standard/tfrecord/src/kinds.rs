//! Which kind of list a column becomes, and whether the schema agrees.

use std::borrow::Cow;
use std::ops::Range;

use callbox_plugin::{Column, Result, Values, bail};

use crate::schema::Schema;

/// The three kinds of list, numbered as their fields are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Bytes = 1,
    Float = 2,
    Int = 3,
}

impl Kind {
    fn of(values: &Values) -> Option<Self> {
        match values {
            Values::Untyped => None,
            Values::Integers(_) => Some(Self::Int),
            Values::Floats(_) | Values::Doubles(_) => Some(Self::Float),
            Values::Text(_) | Values::Binary(_) | Values::Tensors(_) => Some(Self::Bytes),
        }
    }
}

/// The column as it is to be written, and its kind, unless neither it nor a schema gives one.
pub fn resolve<'a>(
    column: &'a Column,
    schema: Option<&Schema>,
) -> Result<(Cow<'a, Column>, Option<Kind>)> {
    let (name, actual) = (&column.name, Kind::of(&column.values));
    let Some(schema) = schema else {
        refuse_rounded_integers(column)?;
        return Ok((Cow::Borrowed(column), actual));
    };
    let Some(declared) = schema.feature(name) else {
        bail!("column `{name}` is not in the schema; add it there, or drop the column");
    };
    let column = match (actual, declared.kind()) {
        (_, None) => {
            bail!("column `{name}` is {declared} in the schema, which must say BYTES, INT or FLOAT")
        }
        (Some(Kind::Float), Some(Kind::Int)) => Cow::Owned(as_integers(column)?),
        (Some(actual), Some(kind)) if actual != kind => {
            let holds = ["bytes", "floats", "integers"][actual as usize - 1];
            bail!("column `{name}` holds {holds}, but the schema says {declared}")
        }
        _ => Cow::Borrowed(column),
    };
    Ok((column, declared.kind()))
}

/// Refuses a column of whole numbers, such as ids that pandas has made floats, if a feature's 32
/// bits would change one. A column with a fraction in it holds measurements, which may be rounded.
fn refuse_rounded_integers(column: &Column) -> Result {
    let Values::Doubles(values) = &column.values else { return Ok(()) };
    let rows = (0..row_count(column, values)).filter(|&row| column.present.get(row) != Some(&0));
    let mut rounded = None;
    for &value in rows.flat_map(|row| &values[span(column, row)]) {
        // No integer type holds NaN, an infinity or a number of more than 64 bits.
        if value.abs() <= u64::MAX as f64 {
            if value.fract() != 0.0 {
                return Ok(());
            }
            rounded = rounded.or((f64::from(value as f32) != value).then_some(value));
        }
    }
    let Some(value) = rounded else { return Ok(()) };
    bail!(
        "column `{}` holds whole numbers as floats, and a 32-bit float would turn {value} into {}; \
         load it as integers, such as pandas' Int64, or give it INT in a schema. \
         To have it rounded, cast it to float32",
        column.name,
        f64::from(value as f32)
    )
}

fn row_count(column: &Column, values: &[f64]) -> usize {
    column.offsets.len().checked_sub(1).unwrap_or(values.len())
}

/// Which of a column's values belong to a row.
#[inline]
pub fn span(column: &Column, row: usize) -> Range<usize> {
    match column.offsets.get(row..row + 2) {
        Some(ends) => ends[0] as usize..ends[1] as usize,
        None => row..row + 1,
    }
}

/// pandas and NumPy turn integers with gaps into floats, with NaN for each gap. This undoes that.
fn as_integers(column: &Column) -> Result<Column> {
    let (floats, digits): (Cow<[f64]>, _) = match &column.values {
        Values::Doubles(values) => (values.into(), f64::MANTISSA_DIGITS),
        Values::Floats(values) => {
            (values.iter().map(|&value| f64::from(value)).collect(), f32::MANTISSA_DIGITS)
        }
        _ => return Ok(column.clone()),
    };
    let (name, offsets) = (column.name.clone(), column.offsets.clone());
    let mut present = column.present.clone();
    present.resize(row_count(column, &floats), 1);
    for (row, present) in present.iter_mut().enumerate().filter(|(_, present)| **present != 0) {
        for &value in &floats[span(column, row)] {
            if value.is_nan() && offsets.is_empty() {
                *present = 0;
            } else if value.fract() != 0.0 {
                bail!("column `{name}` holds {value:?}, but the schema says INT");
            } else if value.abs() >= (1_u64 << digits) as f64 {
                bail!(
                    "column `{name}` holds {value:?}, which is too large to be an exact integer as \
                     a float; load the column as integers, such as pandas' Int64"
                );
            }
        }
    }
    let values = Values::Integers(floats.iter().map(|&value| value as i64).collect());
    Ok(Column { name, present, offsets, values })
}
