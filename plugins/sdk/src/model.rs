//! The model that is being trained, and the script's functions. The trainer answers at once.

use crate::{Data, Result, Value, bail, host};

/// An array of any shape.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Array {
    /// The length along each axis.
    pub shape: Vec<u64>,
    /// The elements, row-major. Whole numbers are exact up to 2^53.
    pub values: Vec<f64>,
}

impl Data for Array {
    fn expects() -> String {
        "an array".into()
    }

    fn to_value(&self) -> Value {
        let data = self.values.iter().flat_map(|number| number.to_le_bytes()).collect();
        Value::Map(vec![
            ("$array".into(), "float64".into()),
            ("shape".into(), self.shape.to_value()),
            ("data".into(), Value::Bytes(data)),
        ])
    }

    fn from_value(value: &Value) -> Option<Self> {
        fn read<const N: usize>(data: &[u8], decode: fn([u8; N]) -> f64) -> Vec<f64> {
            data.as_chunks().0.iter().copied().map(decode).collect()
        }
        let Value::Bytes(data) = value.get("data")? else { return None };
        let values = match String::from_value(value.get("$array")?)?.as_str() {
            "bool" | "uint8" => read(data, |bytes| u8::from_le_bytes(bytes).into()),
            "int8" => read(data, |bytes| i8::from_le_bytes(bytes).into()),
            "int16" => read(data, |bytes| i16::from_le_bytes(bytes).into()),
            "uint16" => read(data, |bytes| u16::from_le_bytes(bytes).into()),
            "int32" => read(data, |bytes| i32::from_le_bytes(bytes).into()),
            "uint32" => read(data, |bytes| u32::from_le_bytes(bytes).into()),
            "int64" => read(data, |bytes| i64::from_le_bytes(bytes) as f64),
            "uint64" => read(data, |bytes| u64::from_le_bytes(bytes) as f64),
            "float16" => read(data, |bytes| half_to_f64(u16::from_le_bytes(bytes))),
            "float32" => read(data, |bytes| f32::from_le_bytes(bytes).into()),
            "float64" => read(data, f64::from_le_bytes),
            _ => return None,
        };
        Some(Self { shape: Data::from_value(value.get("shape")?)?, values })
    }
}

/// A half has a sign bit, 5 bits of exponent with a bias of 15, and 10 bits of fraction.
fn half_to_f64(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023) / 1024.0);
    let size = match exponent {
        0 => fraction * 2_f64.powi(-14),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1.0 + fraction) * 2_f64.powi(exponent - 15),
    };
    if bits >> 15 == 1 { -size } else { size }
}

/// What is known of one weight, without its values.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Weight {
    pub name: String,
    pub shape: Vec<u64>,
    pub dtype: String,
    pub device: String,
    pub trainable: bool,
}

/// The model that is being trained. Changes to it are requests.
#[non_exhaustive]
pub struct Model;

impl Model {
    /// The outputs for an [`Array`], or for a list or table of them. Needs [`crate::Grant::Predict`].
    pub fn predict<T: Data>(&self, inputs: &impl Data) -> Result<T> {
        let outputs = Value::assemble(host::predictions::predict(&inputs.to_value().flatten())?);
        crate::driver::convert("the prediction", &outputs)
    }

    /// The predictions and labels for the validation data, or for its first `rows` examples.
    /// Needs [`crate::Grant::Samples`].
    pub fn validation<T: Data>(&self, rows: Option<u64>) -> Result<(T, T)> {
        let answer = Value::assemble(host::predictions::validation(rows)?);
        Ok((field(&answer, "predictions")?, field(&answer, "labels")?))
    }

    /// Needs [`crate::Grant::Data`] or [`crate::Grant::Weights`].
    pub fn weights(&self) -> Result<Vec<Weight>> {
        let listed = Value::assemble(host::weights::describe()?);
        let weight = |entry: &Value| {
            Ok(Weight {
                name: field(entry, "name")?,
                shape: field(entry, "shape")?,
                dtype: field(entry, "dtype")?,
                device: field(entry, "device")?,
                trainable: field(entry, "trainable")?,
            })
        };
        crate::driver::convert::<Vec<Value>>("the weights", &listed)?.iter().map(weight).collect()
    }

    /// The values of one weight. Needs [`crate::Grant::Data`].
    pub fn get_weight(&self, name: &str) -> Result<Array> {
        field(&Value::assemble(host::weights::get(&[name.into()])?), name)
    }

    /// The L2 norm of each weight's gradient at the last step. Needs [`crate::Grant::Data`].
    pub fn gradient_norms(&self) -> Result<Vec<(String, f64)>> {
        let Value::Map(norms) = Value::assemble(host::weights::gradient_norms()?) else {
            bail!("the trainer's gradient norms are not a table");
        };
        let entry = |(name, norm): (String, Value)| {
            crate::driver::convert(&name, &norm).map(|norm| (name, norm))
        };
        norms.into_iter().map(entry).collect()
    }

    /// Sets weights to arrays of their own shapes. Needs [`crate::Grant::Weights`].
    pub fn set_weights<'a>(
        &self,
        arrays: impl IntoIterator<Item = (&'a str, &'a Array)>,
    ) -> Result {
        let entry = |(name, array): (&str, &Array)| (name.into(), array.to_value());
        Ok(host::weights::set(&Value::Map(arrays.into_iter().map(entry).collect()).flatten())?)
    }

    /// Freezes or unfreezes weights, also across a resume. Needs [`crate::Grant::Weights`].
    pub fn set_trainable(&self, names: &[String], is_trainable: bool) -> Result {
        Ok(host::weights::set_trainable(names, is_trainable)?)
    }
}

fn field<T: Data>(table: &Value, name: &str) -> Result<T> {
    crate::driver::convert(name, table.get(name).unwrap_or(&Value::Null))
}

/// A setting that is a function of the training script. Only a hook can call it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Function(String);

impl Function {
    /// An exception in the script comes back as an error.
    pub fn call(&self, arguments: &[Value], keywords: &[(&str, Value)]) -> Result<Value> {
        let keywords = keywords.iter().map(|(name, value)| ((*name).into(), value.clone()));
        let (arguments, keywords) = (Value::List(arguments.into()), Value::Map(keywords.collect()));
        Ok(Value::assemble(host::calls::call(&self.0, &arguments.flatten(), &keywords.flatten())?))
    }
}

impl Data for Function {
    fn expects() -> String {
        "a function of the script".into()
    }

    fn to_value(&self) -> Value {
        Value::Map(vec![("$function".into(), self.0.to_value())])
    }

    fn from_value(value: &Value) -> Option<Self> {
        String::from_value(value.get("$function")?).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::{Array, Data, half_to_f64};

    #[test]
    fn an_array_comes_back_from_its_value() {
        let array = Array { shape: vec![2, 1], values: vec![0.1, -7.0] };
        assert_eq!(Array::from_value(&array.to_value()), Some(array));
    }

    #[test]
    fn halves_are_read_exactly() {
        let halves = [0x3c00, 0xc000, 0x7bff, 0x0001, 0xfc00].map(half_to_f64);
        assert_eq!(halves, [1.0, -2.0, 65504.0, 2_f64.powi(-24), f64::NEG_INFINITY]);
    }
}
