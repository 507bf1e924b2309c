//! Numbers, records and tensors as JSON, spelt out or as arrays of bytes.

use std::fmt::Display;
use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder,
};
use arrow_array::{Array as _, ArrayRef, FixedSizeListArray, RecordBatch};
use arrow_schema::{Field, Schema};
use callbox::{Array, Error, Map, Result, Value};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::inbox::Attachments;

const BROKEN_ARRAY: &str = "an array needs a known type, and `data` that fills its `shape`";

/// Named parts of a message, which may refer to its attachments.
pub type Fields = IndexMap<String, Json>;

/// JSON has no NaN or infinity, so they come as text. JavaScript writes null for either.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Number(pub f64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let number = match &value {
            Value::Null => Some(f64::NAN),
            Value::Text(text) => text.parse().ok(),
            value => value.as_f64(),
        };
        number.map(Self).ok_or_else(|| format!("{value} is not a number"))
    }
}

/// The type is spelt out, since JSON cannot tell 1 from 1.0.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Column {
    Integers(Vec<Option<i64>>),
    Floats(Vec<Option<Number>>),
    Text(Vec<Option<String>>),
    IntegerLists(Vec<Option<Vec<i64>>>),
    FloatLists(Vec<Option<Vec<Number>>>),
    TextLists(Vec<Option<Vec<String>>>),
}

#[derive(Deserialize)]
struct Tensor {
    shape: Vec<u64>,
    #[serde(flatten)]
    values: Column,
}

impl Column {
    fn into_array(self) -> ArrayRef {
        fn flat<B: ArrayBuilder + Extend<T>, T>(
            mut builder: B,
            rows: impl IntoIterator<Item = T>,
        ) -> ArrayRef {
            builder.extend(rows);
            builder.finish()
        }
        fn lists<B: ArrayBuilder + Extend<Option<U>>, T, U>(
            builder: B,
            rows: Vec<Option<Vec<T>>>,
            item: fn(T) -> U,
        ) -> ArrayRef {
            let mut builder = ListBuilder::new(builder);
            builder.extend(rows.into_iter().map(|row| Some(row?.into_iter().map(item).map(Some))));
            Arc::new(builder.finish())
        }
        match self {
            Self::Integers(rows) => flat(Int64Builder::new(), rows),
            Self::Floats(rows) => {
                flat(Float64Builder::new(), rows.into_iter().map(|row| Some(row?.0)))
            }
            Self::Text(rows) => flat(StringBuilder::new(), rows),
            Self::IntegerLists(rows) => lists(Int64Builder::new(), rows, |item| item),
            Self::FloatLists(rows) => lists(Float64Builder::new(), rows, |item| item.0),
            Self::TextLists(rows) => lists(StringBuilder::new(), rows, |item| item),
        }
    }
}

pub fn batch(columns: Fields, mut attachments: Attachments) -> Result<RecordBatch> {
    let column = |(name, json): (String, Json)| {
        if is_array(&json) {
            let (shape, elements) = read_array(&name, json, &mut attachments)?;
            return rows_of(&name, &shape, elements);
        }
        let array = read_spelt_out::<Column>(&name, json)?.into_array();
        Ok((Field::new(name, array.data_type().clone(), array.null_count() > 0), array))
    };
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().map(column).collect::<Result<_>>()?;
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)
        .map_err(|error| Error::Data(format!("cannot read the columns: {error}")))
}

pub fn tensors(tensors: Fields, mut attachments: Attachments) -> Result<Vec<callbox::Tensor>> {
    let tensor = |(name, json): (String, Json)| {
        let (shape, elements) = if is_array(&json) {
            read_array(&name, json, &mut attachments)?
        } else {
            read_spelt_out(&name, json)
                .map(|Tensor { shape, values }| (shape, values.into_array()))?
        };
        callbox::tensor_from_arrow(name, shape, elements.as_ref())
    };
    tensors.into_iter().map(tensor).collect()
}

pub fn values(values: Fields, mut attachments: Attachments) -> Result<Map> {
    let value = |(name, json): (String, Json)| match attachments.resolve(json) {
        Ok(value) if Array::are_all_whole(&value) => Ok((name, value)),
        Ok(_) => Err(unreadable(&name, BROKEN_ARRAY)),
        Err(problem) => Err(unreadable(&name, problem)),
    };
    values.into_iter().map(value).collect()
}

fn is_array(json: &Json) -> bool {
    json.get("$array").is_some()
}

/// An array's shape and elements.
fn read_array(
    name: &str,
    json: Json,
    attachments: &mut Attachments,
) -> Result<(Vec<u64>, ArrayRef)> {
    let value = attachments.resolve(json).map_err(|problem| unreadable(name, problem))?;
    match (value.get("$array"), Array::shape_of(&value), value.get("data")) {
        (Some(Value::Text(dtype)), Some(shape), Some(Value::Bytes(data))) => {
            Ok((shape, callbox::elements_to_arrow(name, dtype, data)?))
        }
        _ => Err(unreadable(name, BROKEN_ARRAY)),
    }
}

fn read_spelt_out<T: DeserializeOwned>(name: &str, json: Json) -> Result<T> {
    serde_json::from_value(json).map_err(|error| unreadable(name, error))
}

/// An array as a column. As in Python, a matrix is a list a row, and more axes make a tensor a row.
fn rows_of(name: &str, shape: &[u64], elements: ArrayRef) -> Result<(Field, ArrayRef)> {
    let [rows, sides @ ..] = shape else { return Err(unreadable(name, "a column needs an axis")) };
    if sides.is_empty() {
        return Ok((Field::new(name, elements.data_type().clone(), false), elements));
    }
    let size = sides.iter().try_fold(1_i32, |size, &side| size.checked_mul(side.try_into().ok()?));
    let size = size.filter(|&size| size > 0);
    let size =
        size.ok_or_else(|| unreadable(name, "a row must have from 1 to 2^31 - 1 elements"))?;
    let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    let lists = FixedSizeListArray::try_new_with_length(item, size, elements, None, *rows as usize)
        .map_err(|error| unreadable(name, error))?;
    let mut field = Field::new(name, lists.data_type().clone(), false);
    if sides.len() > 1 {
        field = field.with_metadata([
            ("ARROW:extension:name", "arrow.fixed_shape_tensor".to_owned()),
            ("ARROW:extension:metadata", json!({ "shape": sides }).to_string()),
        ]);
    }
    Ok((field, Arc::new(lists)))
}

fn unreadable(name: &str, problem: impl Display) -> Error {
    Error::Data(format!("cannot read `{name}`: {problem}"))
}
