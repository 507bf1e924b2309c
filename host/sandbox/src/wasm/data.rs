//! The types of `on-data`, borrowed, so that a buffer is copied once: into the guest.

use callbox_core::data;
use wasmtime::component::{ComponentType, Lower};

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Column<'a> {
    name: &'a str,
    present: &'a [u8],
    offsets: &'a [u32],
    values: Values<'a>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Tensor<'a> {
    name: &'a str,
    shape: &'a [u64],
    values: Values<'a>,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
pub enum Values<'a> {
    #[component(name = "untyped")]
    Untyped,
    #[component(name = "integers")]
    Integers(&'a [i64]),
    #[component(name = "floats")]
    Floats(&'a [f32]),
    #[component(name = "doubles")]
    Doubles(&'a [f64]),
    #[component(name = "text")]
    Text(Strings<'a>),
    #[component(name = "binary")]
    Binary(Strings<'a>),
    #[component(name = "tensors")]
    Tensors(TensorValues<'a>),
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Strings<'a> {
    offsets: &'a [u32],
    data: &'a [u8],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct TensorValues<'a> {
    element: &'a str,
    shape: &'a [u64],
    data: &'a [u8],
}

impl<'a> From<&'a data::Column> for Column<'a> {
    fn from(data::Column { name, present, offsets, values }: &'a data::Column) -> Self {
        Self { name, present, offsets, values: values.into() }
    }
}

impl<'a> From<&'a data::Tensor> for Tensor<'a> {
    fn from(tensor: &'a data::Tensor) -> Self {
        Self { name: &tensor.name, shape: &tensor.shape, values: (&tensor.values).into() }
    }
}

impl<'a> From<&'a data::Values> for Values<'a> {
    fn from(values: &'a data::Values) -> Self {
        let strings = |data::Strings { offsets, data }: &'a _| Strings { offsets, data };
        match values {
            data::Values::Untyped => Self::Untyped,
            data::Values::Integers(values) => Self::Integers(values),
            data::Values::Floats(values) => Self::Floats(values),
            data::Values::Doubles(values) => Self::Doubles(values),
            data::Values::Text(values) => Self::Text(strings(values)),
            data::Values::Binary(values) => Self::Binary(strings(values)),
            data::Values::Tensors { element, shape, data } => {
                Self::Tensors(TensorValues { element, shape, data })
            }
        }
    }
}
