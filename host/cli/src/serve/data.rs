//! Numbers, records and tensors as JSON.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder,
};
use arrow_array::{ArrayRef, RecordBatch};
use callbox::{Error, Result, Value};
use indexmap::IndexMap;
use serde::Deserialize;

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
pub enum Column {
    Integers(Vec<Option<i64>>),
    Floats(Vec<Option<Number>>),
    Text(Vec<Option<String>>),
    IntegerLists(Vec<Option<Vec<i64>>>),
    FloatLists(Vec<Option<Vec<Number>>>),
    TextLists(Vec<Option<Vec<String>>>),
}

#[derive(Deserialize)]
pub struct Tensor {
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

pub fn batch(columns: IndexMap<String, Column>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(
        columns.into_iter().map(|(name, column)| (name, column.into_array())),
    )
    .map_err(|error| Error::Data(format!("cannot read the columns: {error}")))
}

pub fn tensors(tensors: IndexMap<String, Tensor>) -> Result<Vec<callbox::Tensor>> {
    let convert = |(name, Tensor { shape, values }): (String, Tensor)| {
        callbox::tensor_from_arrow(name, shape, values.into_array().as_ref())
    };
    tensors.into_iter().map(convert).collect()
}
