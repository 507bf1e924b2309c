//! Fits a polynomial to noisy points by gradient descent: `curve CONFIG [EPOCH_TO_DIE_IN]`

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch};
use callbox::{Config, Options, Run, Trainer, TrainerError, Value};

struct Model {
    weights: [f64; 6],
    learning_rate: f64,
}

impl Model {
    fn predict(&self, x: f64) -> f64 {
        self.weights.iter().rev().fold(0.0, |sum, weight| sum * x + weight)
    }

    /// One step of descent. Returns the squared error before it.
    fn learn(&mut self, (x, y): (f64, f64)) -> f64 {
        let (error, mut power) = (self.predict(x) - y, 1.0);
        for weight in &mut self.weights {
            *weight -= self.learning_rate * error * power;
            power *= x;
        }
        error * error
    }
}

impl Trainer for Model {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        Ok(fs::write(folder.join("weights"), self.weights.map(f64::to_ne_bytes).as_flattened())?)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        let bytes = fs::read(folder.join("weights"))?;
        self.weights = <[_; 6]>::try_from(bytes.as_chunks().0)?.map(f64::from_ne_bytes);
        Ok(())
    }

    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        (name == "learning_rate")
            .then(|| self.learning_rate.into())
            .ok_or(TrainerError::Unsupported)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        let rate = value.as_f64().filter(|_| name == "learning_rate");
        self.learning_rate = rate.ok_or(TrainerError::Unsupported)?;
        Ok(())
    }
}

fn points() -> [(f64, f64); 64] {
    let mut seed = 1_u32;
    let mut random = || {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        f64::from(seed) / 2_147_483_648.0 - 1.0
    };
    std::array::from_fn(|_| {
        let x = random();
        (x, 3.0 * x * x * x - 2.0 * x + 0.2 * random())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = Config::from_file(arguments.next().ok_or("give a config file")?)?;
    let die_in = arguments.next().map(|epoch| epoch.parse()).transpose()?;
    let points = points();
    let (train, validation) = points.split_at(32);

    let model = &mut Model { weights: [0.0; 6], learning_rate: 0.2 };
    let mut run = Run::open(config, Options::default(), model)?;
    while run.position().epoch < 200 && !run.should_stop() {
        run.epoch_begin(model)?;
        for &point in train {
            let loss = model.learn(point);
            run.iteration_end(model, &[("loss", loss)])?;
        }
        let errors: Vec<_> = validation.iter().map(|&(x, y)| model.predict(x) - y).collect();
        let loss = errors.iter().map(|error| error * error).sum::<f64>() / 32.0;
        let errors: ArrayRef = Arc::new(Float64Array::from(errors));
        run.write_records(model, &RecordBatch::try_from_iter([("error", errors)])?)?;
        if die_in == Some(run.position().epoch) {
            std::process::abort();
        }
        run.epoch_end(model, &[("val_loss", loss)])?;
    }
    run.train_end(model)?;
    println!("best epoch: {}", run.state()?["stop"]["best_epoch"]);
    Ok(())
}
