//! A plugin's changes to weights, checked against what the trainer says that it has.

use std::collections::HashMap;

use callbox_core::text::{printable, suggest};
use callbox_core::{Array, Error, Map, Result, Topic, Trainer, TrainerResult, Value};

/// Each weight's shape, by its name.
pub struct Shapes(HashMap<String, Vec<u64>>);

impl Shapes {
    pub fn of(trainer: &mut dyn Trainer) -> Result<Self> {
        let listed = trainer.answer(Topic::Weights, &Value::Null).required("weights")?;
        let entry = |weight: &Value| {
            Some((weight.get("name")?.as_str()?.into(), weight.get("shape")?.as_lengths()?))
        };
        let shapes = match &listed {
            Value::List(weights) => weights.iter().map(entry).collect(),
            _ => None,
        };
        let source = "it must give a list, with each weight's `name` and `shape`".into();
        shapes.map(Self).ok_or(Error::Trainer { call: "weights", source })
    }

    pub fn check_names<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result {
        let Some(name) = names.into_iter().find(|name| !self.0.contains_key(*name)) else {
            return Ok(());
        };
        let name = &name[..name.floor_char_boundary(200)];
        let hint = suggest(name, self.0.keys().map(String::as_str));
        Err(Error::Usage(format!("there is no weight `{}`; {hint}", printable(name))))
    }

    pub fn check_arrays(&self, arrays: &Map) -> Result {
        self.check_names(arrays.keys())?;
        for (name, value) in arrays {
            let problem = match Array::shape_of(value) {
                Some(shape) if shape == self.0[name] => continue,
                Some(shape) => format!("has the shape {:?}, not {shape:?}", self.0[name]),
                None => "must be given an array".into(),
            };
            return Err(Error::Usage(format!("the weight `{}` {problem}", printable(name))));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Array, Map, Shapes, Value};

    #[test]
    fn an_array_must_fit_a_weight_that_exists() {
        let shapes = Shapes([("kernel".into(), vec![1, 2])].into());
        let check = |name: &str, value: Value| {
            shapes.check_arrays(&Map::from([(name.into(), value)])).map_err(|e| e.to_string())
        };
        let array = |shape| Value::from(Array::of_f64(shape, &[1.0, 2.0]));
        assert_eq!(check("kernel", array(&[1, 2])), Ok(()));
        assert!(check("kernel", array(&[2, 1])).unwrap_err().contains("[1, 2], not [2, 1]"));
        assert!(check("kernal", array(&[1, 2])).unwrap_err().contains("`kernel`"));
        assert!(check("kernel", 1.into()).unwrap_err().contains("an array"));
    }
}
