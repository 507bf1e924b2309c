//! An example of a Rust plugin that asks about the model and changes it.

use callbox_plugin::{Array, Data, Function, Grant, Plugin, Result, Run, Settings, plugin};

/// Shrinks the weights after each epoch, and reports the model's output for one input.
#[derive(Settings)]
pub struct Shrink {
    /// The features of one example.
    probe: Vec<f64>,
    /// A function of the script. It takes the output, and gives the factor to multiply weights by.
    factor: Function,
}

#[plugin]
impl Plugin for Shrink {
    type State = ();

    const NEEDS: &[Grant] = &[Grant::Predict, Grant::Metrics, Grant::Data, Grant::Weights];

    fn epoch_end(&self, _: &mut (), run: &Run) -> Result {
        let inputs = Array { shape: vec![1, self.probe.len() as u64], values: self.probe.clone() };
        let outputs: Array = run.model.predict(&inputs)?;
        let output: f64 = outputs.values.iter().sum();
        run.add_metric("output", output)?;

        let factor = self.factor.call(&[output.into()], &[])?;
        let factor = f64::from_value(&factor).ok_or("`factor` must return a number")?;
        for weight in run.model.weights()?.iter().filter(|weight| weight.trainable) {
            let mut array = run.model.get_weight(&weight.name)?;
            array.values.iter_mut().for_each(|value| *value *= factor);
            run.model.set_weights([(weight.name.as_str(), &array)])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use callbox_plugin::testing::{Harness, Request};
    use callbox_plugin::{Array, Data, Value};

    use super::Shrink;

    #[test]
    fn the_output_becomes_a_metric() {
        let factor = Value::Map(vec![("$function".into(), "factor".into())]);
        let settings = [("probe", vec![1.0].to_value()), ("factor", factor)];
        let mut run = Harness::<Shrink>::new(&settings).unwrap();
        run.answer_with(|topic, _| match topic {
            "predict" => Ok(Array { shape: vec![1], values: vec![4.0] }.to_value()),
            "call" => Ok(0.5.into()),
            _ => Ok(Value::List(Vec::new())),
        });
        assert_eq!(run.epoch_end(&[]).unwrap(), [Request::AddMetric("output".into(), 4.0)]);
    }
}
